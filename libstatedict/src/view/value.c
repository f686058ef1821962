#include "pickle/stored.h"
#include "torch/distributed.h"
#include "view/view.h"

sd_kind sd_value_kind(const sd_value *value)
{
    static const sd_kind kinds[] = {
        [SD_NODE_NONE] = SD_KIND_NONE,         [SD_NODE_BOOL] = SD_KIND_BOOL,
        [SD_NODE_INT] = SD_KIND_INT,           [SD_NODE_FLOAT] = SD_KIND_FLOAT,
        [SD_NODE_BIG_INT] = SD_KIND_INT,       [SD_NODE_STRING] = SD_KIND_STRING,
        [SD_NODE_OLD_STRING] = SD_KIND_STRING, [SD_NODE_BYTES] = SD_KIND_BYTES,
        [SD_NODE_BYTEARRAY] = SD_KIND_BYTES,   [SD_NODE_TUPLE] = SD_KIND_TUPLE,
        [SD_NODE_LIST] = SD_KIND_LIST,         [SD_NODE_SET] = SD_KIND_SET,
        [SD_NODE_FROZENSET] = SD_KIND_SET,     [SD_NODE_DICT] = SD_KIND_DICT,
        [SD_NODE_GLOBAL] = SD_KIND_OBJECT,     [SD_NODE_EXTENSION] = SD_KIND_OBJECT,
        [SD_NODE_OBJECT] = SD_KIND_OBJECT,     [SD_NODE_PERSISTENT] = SD_KIND_OBJECT,
        [SD_NODE_STORED] = SD_KIND_BYTES,
    };
    if (!value)
        return SD_KIND_ABSENT;
    if (sd_node_tensor(value))
        return SD_KIND_TENSOR;
    return value->role == SD_ROLE_MODULE ? SD_KIND_MODULE : kinds[sd_plain(value)->kind];
}

bool sd_value_bool(const sd_value *value, bool *result)
{
    value = sd_plain(value);
    if (sd_is(value, SD_NODE_BOOL))
        *result = value->integer != 0;
    return sd_is(value, SD_NODE_BOOL);
}

bool sd_value_int(const sd_value *value, int64_t *result)
{
    value = sd_plain(value);
    int64_t number;
    bool is_int = value && sd_key_number(value, &number);
    if (is_int)
        *result = number;
    return is_int;
}

bool sd_value_float(const sd_value *value, double *result)
{
    value = sd_plain(value);
    if (!sd_is(value, SD_NODE_FLOAT) && !sd_is(value, SD_NODE_INT))
        return false;
    *result = value->kind == SD_NODE_FLOAT ? value->real : (double)value->integer;
    return true;
}

const char *sd_value_string(const sd_value *value, size_t *size)
{
    value = sd_plain(value);
    if (sd_is(value, SD_NODE_BIG_INT) || sd_load_stored(value, NULL) != SD_OK)
        return NULL;
    sd_text text = sd_content(value);
    if (text.data && size)
        *size = text.size;
    return text.data;
}

sd_status sd_value_load(const sd_value *value, sd_error *err)
{
    bool is_array = value && value->role == SD_ROLE_ARRAY;
    return sd_load_stored(is_array ? sd_view(value)->items[3] : sd_plain(value), err);
}

const sd_tensor *sd_value_tensor(const sd_value *value)
{
    return sd_node_tensor(value);
}

size_t sd_value_count(const sd_value *value)
{
    const sd_node *members = sd_members(value);
    return !members ? 0 : members->kind == SD_NODE_DICT ? members->count / 2 : members->count;
}

const sd_value *sd_value_at(const sd_value *value, size_t index)
{
    if (index >= sd_value_count(value))
        return NULL;
    const sd_node *members = sd_members(value);
    return members->items[members->kind == SD_NODE_DICT ? 2 * index + 1 : index];
}

const sd_value *sd_value_key(const sd_value *value, size_t index)
{
    const sd_node *members = sd_members(value);
    return sd_is(members, SD_NODE_DICT) && index < members->count / 2 ? members->items[2 * index]
                                                                      : NULL;
}

const sd_value *sd_value_find(const sd_value *value, const char *key)
{
    return key ? sd_entry_value(sd_members(value), key) : NULL;
}

const sd_subclass *sd_value_subclass(const sd_value *value)
{
    return sd_extra_of(value).subclass;
}

const sd_tensor *sd_value_local_tensor(const sd_value *value)
{
    return sd_node_tensor(sd_local_tensor(value));
}
