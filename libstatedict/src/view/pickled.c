/* The public getters that show how a value was pickled. */
#include "torch/composite.h"
#include "torch/tensor_calls.h"
#include "view/view.h"

const char *sd_value_type(const sd_value *value)
{
    static const char *const names[SD_NODE_PERSISTENT + 1] = {
        [SD_NODE_NONE] = "NoneType",  [SD_NODE_BOOL] = "bool",
        [SD_NODE_INT] = "int",        [SD_NODE_FLOAT] = "float",
        [SD_NODE_BIG_INT] = "int",    [SD_NODE_STRING] = "str",
        [SD_NODE_OLD_STRING] = "str", [SD_NODE_BYTES] = "bytes",
        [SD_NODE_STORED] = "bytes",   [SD_NODE_BYTEARRAY] = "bytearray",
        [SD_NODE_TUPLE] = "tuple",    [SD_NODE_LIST] = "list",
        [SD_NODE_SET] = "set",        [SD_NODE_FROZENSET] = "frozenset",
        [SD_NODE_DICT] = "dict"};
    int64_t number;
    return !value ? NULL : names[sd_key_number(value, &number) ? SD_NODE_INT : value->kind];
}

const void *sd_value_big_int(const sd_value *value, size_t *size)
{
    if (!sd_is(value, SD_NODE_BIG_INT))
        return NULL;
    *size = value->text.size;
    return value->text.data;
}

bool sd_value_global(const sd_value *value, const char **module, const char **name)
{
    if (sd_is(value, SD_NODE_PERSISTENT) && !value->storage_use)
        value = sd_item(value->persistent_id, 1);
    if (!sd_is(value, SD_NODE_GLOBAL))
        return false;
    *module = sd_python3_module(*value->module).data;
    *name = sd_python3_name(*value->module, *value->name).data;
    return true;
}

const sd_value *sd_value_part(const sd_value *value, sd_object_part part)
{
    if (!sd_is(value, SD_NODE_OBJECT))
        return NULL;
    const sd_object *object = value->object;
    bool is_rebuilt = value->tensor && sd_call_of(value).kind != SD_CALL_UNKNOWN;
    const sd_node *parts[] = {
        [SD_OBJECT_CLASS] = sd_class_of(value),
        [SD_OBJECT_CALLEE] = value->making == SD_BY_CALL ? object->callee : NULL,
        [SD_OBJECT_ARGUMENTS] = object->args,
        [SD_OBJECT_KEYWORDS] = object->kwargs,
        [SD_OBJECT_ITEMS] = object->items,
        [SD_OBJECT_ENTRIES] = object->entries,
        [SD_OBJECT_STATE] = is_rebuilt ? sd_tensor_attributes(value) : object->state,
        [SD_OBJECT_LATER_STATES] = object->later_states,
        [SD_OBJECT_EFFECTS] = object->effects};
    return (size_t)part < SD_COUNT_OF(parts) ? parts[part] : NULL;
}

const sd_value *sd_value_metadata(const sd_value *value)
{
    return sd_metadata_of(value);
}

const sd_tensor *sd_value_storage(const sd_value *value)
{
    return sd_is(value, SD_NODE_PERSISTENT) ? sd_comparable_tensor(value) : NULL;
}

bool sd_tensor_is_parameter(const sd_tensor *tensor)
{
    return tensor && sd_is_parameter_call(sd_call_of(tensor->node));
}

sd_status sd_value_array(sd_tensor **out, const sd_value *value, sd_error *err)
{
    *out = NULL;
    sd_checkpoint *scratch;
    sd_status status = sd_value_load(value, err);
    if (status == SD_OK)
        status = sd_checkpoint_create(&scratch, "numpy array", NULL, err);
    if (status != SD_OK)
        return status;
    /* The arrays of a model are tensors already. */
    const sd_tensor *adopted = sd_node_tensor(value);
    sd_tensor tensor = {0};
    bool ok = true;
    if (adopted && adopted->composite && adopted->composite->call == value &&
        sd_call_of(value).kind == SD_CALL_UNKNOWN)
        tensor = *adopted;
    else if (value && value->role == SD_ROLE_ARRAY)
        ok = sd_read_array(&tensor, scratch, value);
    if (ok && !tensor.composite)
        status = sd_fail(err, SD_ERR_UNSUPPORTED, "the value is no numpy array of plain numbers");
    else if (!ok || !(*out = sd_tensor_detach(&tensor)))
        status = sd_fail_memory(err);
    sd_checkpoint_free(scratch);
    return status;
}
