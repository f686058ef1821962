/* The public builder: makers of nodes that remember their first failure. */
#include "pickle/pickle.h"
#include "torch/recognize.h"
#include "view/import.h"
#include "view/view.h"

#include <statedict/build.h>

struct sd_builder {
    sd_checkpoint *checkpoint; /* NULL once it is finished */
    sd_error failure;
};

sd_status sd_builder_new(sd_builder **out, sd_error *err)
{
    sd_builder *b = *out = calloc(1, sizeof *b);
    sd_status status =
        b ? sd_checkpoint_create(&b->checkpoint, "checkpoint", NULL, err) : sd_fail_memory(err);
    if (status != SD_OK) {
        free(b);
        *out = NULL;
    }
    return status;
}

void sd_builder_free(sd_builder *b)
{
    if (b)
        sd_checkpoint_free(b->checkpoint);
    free(b);
}

/* False after any failure. Unless holds, the complaint becomes one. */
static bool expect(sd_builder *b, bool holds, const char *complaint)
{
    if (b && !holds && b->failure.status == SD_OK)
        sd_error_fill(&b->failure, SD_ERR_ARGUMENT, "cannot build the checkpoint: %s", complaint);
    return b && holds && b->failure.status == SD_OK;
}

static bool is_sound(sd_builder *b)
{
    return expect(b, true, "");
}

static sd_graph *graph_of(sd_builder *b)
{
    return &b->checkpoint->graph;
}

static sd_node *made(sd_builder *b, sd_node *node)
{
    if (!node)
        sd_fail_memory(&b->failure);
    return node;
}

static bool is_utf8(sd_builder *b, const char *text)
{
    return expect(b, text && sd_utf8_valid(sd_text_of(text)), "a text is NULL or not UTF-8");
}

sd_status sd_builder_finish(sd_checkpoint **out, sd_builder *b, sd_value *root, sd_error *err)
{
    *out = NULL;
    if (!b)
        return sd_fail(err, SD_ERR_ARGUMENT, "the builder is NULL");
    if (expect(b, root != NULL, "its root is NULL")) {
        b->checkpoint->root = root;
        if (sd_recognize(b->checkpoint, NULL, &b->failure) == SD_OK)
            sd_make_views(b->checkpoint, root, 0, &b->failure);
    }
    if (!is_sound(b)) {
        if (err)
            *err = b->failure;
        return sd_never_ok(b->failure.status);
    }
    *out = b->checkpoint;
    b->checkpoint = NULL;
    expect(b, false, "it is finished already");
    return SD_OK;
}

sd_value *sd_build_none(sd_builder *b)
{
    return is_sound(b) ? made(b, sd_make_none(graph_of(b))) : NULL;
}

sd_value *sd_build_bool(sd_builder *b, bool value)
{
    return is_sound(b) ? made(b, sd_make_bool(graph_of(b), value)) : NULL;
}

sd_value *sd_build_int(sd_builder *b, int64_t value)
{
    return is_sound(b) ? made(b, sd_make_int(graph_of(b), value)) : NULL;
}

sd_value *sd_build_float(sd_builder *b, double value)
{
    return is_sound(b) ? made(b, sd_make_float(graph_of(b), value)) : NULL;
}

sd_value *sd_build_string(sd_builder *b, const char *utf8)
{
    return is_utf8(b, utf8) ? made(b, sd_make_string(graph_of(b), utf8)) : NULL;
}

sd_value *sd_build_bytes(sd_builder *b, const void *data, size_t size)
{
    if (!expect(b, data || size == 0, "bytes are NULL"))
        return NULL;
    return made(b, sd_make_text(graph_of(b), SD_NODE_BYTES, (sd_text){data ? data : "", size}));
}

sd_value *sd_build_global(sd_builder *b, const char *module, const char *name)
{
    return is_utf8(b, module) && is_utf8(b, name)
               ? made(b, sd_make_global(graph_of(b), module, name))
               : NULL;
}

sd_value *sd_build_tensor(sd_builder *b, const sd_tensor *tensor)
{
    sd_node *node;
    return is_sound(b) && sd_import_tensor(&node, b->checkpoint, tensor, &b->failure) == SD_OK
               ? node
               : NULL;
}

sd_value *sd_build_parameter(sd_builder *b, const sd_tensor *tensor)
{
    sd_node *data = sd_build_tensor(b, tensor);
    if (!data || sd_tensor_is_parameter(tensor))
        return data;
    sd_graph *graph = graph_of(b);
    sd_node *args = SD_MAKE_TUPLE(graph, data, sd_make_bool(graph, tensor->requires_grad),
                                  sd_make_ordered_dict(b->checkpoint));
    return made(b,
                sd_make_object(graph, SD_BY_CALL, sd_make_callee(graph, SD_CALL_PARAMETER), args));
}

sd_value *sd_build_storage(sd_builder *b, const sd_storage *storage, sd_dtype dtype)
{
    const sd_dtype_info *info = sd_dtype_describe(dtype);
    if (!expect(b, storage != NULL, "a storage is NULL") ||
        !expect(b, !dtype || (info->class_stem && storage->size % info->size == 0),
                "a storage's dtype has no class, or does not divide its size"))
        return NULL;
    sd_storage_use use = {(sd_storage *)storage, dtype, .size = storage->size};
    return made(b, sd_import_storage_use(b->checkpoint, &use));
}

sd_value *sd_build_copy(sd_builder *b, const sd_value *value)
{
    sd_node *node;
    return expect(b, value != NULL, "a value is NULL") &&
                   sd_import(&node, b->checkpoint, value, &b->failure) == SD_OK
               ? node
               : NULL;
}

sd_value *sd_build_tuple(sd_builder *b, sd_value *const *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        expect(b, items[i] != NULL, "an item is NULL");
    return is_sound(b) ? made(b, sd_make_items(graph_of(b), SD_NODE_TUPLE, items, count)) : NULL;
}

sd_value *sd_build_list(sd_builder *b)
{
    return is_sound(b) ? made(b, sd_make(graph_of(b), SD_NODE_LIST)) : NULL;
}

sd_value *sd_build_dict(sd_builder *b)
{
    return is_sound(b) ? made(b, sd_make(graph_of(b), SD_NODE_DICT)) : NULL;
}

sd_value *sd_build_state_dict(sd_builder *b, sd_value *metadata)
{
    if (!expect(b, !metadata || sd_entries(metadata), "_metadata is no dict"))
        return NULL;
    return made(b, sd_make_state_dict(b->checkpoint, &(sd_node){.kind = SD_NODE_DICT}, metadata));
}

void sd_build_append(sd_builder *b, sd_value *list, sd_value *item)
{
    if (expect(b, sd_is(list, SD_NODE_LIST) && item, "an item is NULL, or its list is none") &&
        !sd_append(graph_of(b), list, &item, 1))
        made(b, NULL);
}

static bool is_scalar(const sd_node *node)
{
    return node && node->kind <= SD_NODE_BYTES;
}

static bool is_hashable(const sd_node *key)
{
    for (size_t i = 0; sd_is(key, SD_NODE_TUPLE) && i < key->count; i++) {
        if (!is_scalar(key->items[i]))
            return false;
    }
    return sd_is(key, SD_NODE_TUPLE) || is_scalar(key);
}

void sd_build_entry(sd_builder *b, sd_value *dict, sd_value *key, sd_value *value)
{
    if (expect(b, sd_entries(dict) && value, "a value is NULL, or its dict is none") &&
        expect(b, is_hashable(key), "a key is NULL, or of a kind that cannot be one") &&
        !sd_append_entry(graph_of(b), sd_entries(dict), key, value))
        made(b, NULL);
}

void sd_build_field(sd_builder *b, sd_value *dict, const char *key, sd_value *value)
{
    sd_build_entry(b, dict, sd_build_string(b, key), value);
}

/* Python's pickler writes NEWOBJ only for a class that it has, and else a call of this function. */
static bool spell_as_new(sd_graph *graph, sd_node *node)
{
    if (!sd_is_object_of(node, "copyreg", "__newobj__") || !sd_argument(node, 0))
        return true;
    const sd_node *all = node->object->args;
    sd_node *args = sd_make_items(graph, SD_NODE_TUPLE, all->items + 1, all->count - 1);
    node->making = SD_BY_NEW;
    node->object->callee = all->items[0];
    node->object->args = args;
    return args != NULL;
}

sd_value *sd_build_pickled(sd_builder *b, const void *pickle, size_t size, sd_value *const *values,
                           size_t count)
{
    sd_source *source;
    if (!expect(b, pickle != NULL, "a pickle is NULL") ||
        sd_source_wrap(&source, "the pickle", pickle, size, &b->failure) != SD_OK)
        return NULL;
    sd_graph *graph = graph_of(b);
    sd_pickle read = {0};
    sd_pickle_read_with(&read, graph, source, &(sd_nodes){(sd_node **)values, count, count},
                        &b->failure);
    sd_source_release(source);
    for (size_t i = 0; i < graph->pending.count && is_sound(b); i++) {
        if (!spell_as_new(graph, graph->pending.items[i]))
            made(b, NULL);
    }
    const sd_tensor *faulty = NULL;
    if (is_sound(b) && sd_recognize(b->checkpoint, &faulty, &b->failure) == SD_OK && faulty)
        sd_error_fill(&b->failure, SD_ERR_ARGUMENT, "cannot build a tensor: %s", faulty->fault);
    if (!is_sound(b))
        return NULL;
    if (read.protocol > b->checkpoint->protocol)
        b->checkpoint->protocol = read.protocol;
    return read.root;
}
