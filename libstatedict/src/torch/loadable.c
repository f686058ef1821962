#include "torch/loadable.h"

#include "torch/recognize.h"
#include "torch/synthesize.h"
#include "torch/tensor_calls.h"

/* A value that nests deeper is no part of any model's weights. */
enum { DEEPEST = 64 };

/* Strided tensors are spelled anew. A nested one has no other spelling, so it stays if refused. */
static bool may_be_called(const sd_node *callee)
{
    sd_call_kind kind = sd_callee_kind(callee);
    bool needed = kind == SD_CALL_QUANTIZED || kind == SD_CALL_SPARSE || kind == SD_CALL_LAYOUT ||
                  kind == SD_CALL_VALUE;
    return kind == SD_CALL_NESTED || (needed && sd_is_safe_global(callee));
}

static sd_node *checked(sd_loadable *maker, sd_node *made)
{
    maker->out_of_memory |= !made;
    return made;
}

/* NOLINTBEGIN(misc-no-recursion): at most DEEPEST levels */

static sd_node *copy_value(sd_loadable *maker, const sd_node *value, size_t depth);

static sd_node *copy_items(sd_loadable *maker, const sd_node *container, sd_node_kind kind,
                           size_t depth)
{
    sd_node *copy = checked(
        maker, sd_make_items(&maker->checkpoint->graph, kind, container->items, container->count));
    for (size_t i = 0; copy && i < container->count; i++) {
        sd_node *item = copy_value(maker, container->items[i], depth + 1);
        if (!item)
            return NULL;
        copy->items[i] = item;
    }
    return copy;
}

/* A subclass call names its rebuilder, which is then called directly. */
static sd_node *copy_call(sd_loadable *maker, const sd_node *node, size_t depth)
{
    const sd_object *object = node->object;
    sd_call call = sd_call_of(node);
    bool bare = !object->kwargs && !object->items && !object->entries && !object->state;
    if (!may_be_called(call.callee) || !bare || !sd_is(call.args, SD_NODE_TUPLE))
        return NULL;
    sd_node *copy = copy_items(maker, call.args, SD_NODE_TUPLE, depth);
    return copy ? checked(maker,
                          sd_make_object(&maker->checkpoint->graph, SD_BY_CALL, call.callee, copy))
                : NULL;
}

static sd_node *copy_object(sd_loadable *maker, const sd_node *node, size_t depth)
{
    if (sd_is_compact(node))
        return (sd_node *)node;
    if (sd_parameter_data(node))
        return copy_value(maker, sd_parameter_data(node), depth + 1);
    if (sd_is_object_of(node, "collections", "OrderedDict")) {
        sd_node none = {.kind = SD_NODE_DICT};
        sd_node *entries =
            copy_items(maker, sd_entries(node) ? sd_entries(node) : &none, SD_NODE_DICT, depth);
        return entries ? checked(maker, sd_make_state_dict(maker->checkpoint, entries, NULL))
                       : NULL;
    }
    /* A defaultdict and the like become the plain value that they are equal to. */
    if (!may_be_called(node->object->callee) && sd_plain(node) != node)
        return copy_value(maker, sd_plain(node), depth + 1);
    return copy_call(maker, node, depth);
}

static sd_node *copy_anew(sd_loadable *maker, const sd_node *value, size_t depth)
{
    sd_node *same = (sd_node *)value;
    switch (value->kind) {
    case SD_NODE_BIG_INT:
        return value->text.size <= UINT8_MAX ? same : NULL;
    case SD_NODE_OLD_STRING:
        return sd_utf8_valid(value->text)
                   ? checked(maker,
                             sd_make_text(&maker->checkpoint->graph, SD_NODE_STRING, value->text))
                   : NULL;
    case SD_NODE_TUPLE:
    case SD_NODE_LIST:
    case SD_NODE_SET:
    case SD_NODE_DICT:
        return copy_items(maker, value, value->kind, depth);
    case SD_NODE_GLOBAL:
        return sd_dtype_of_node(value) || sd_callee_kind(value) == SD_CALL_QSCHEME ? same : NULL;
    case SD_NODE_STORED:
        return same;
    case SD_NODE_OBJECT:
        return copy_object(maker, value, depth);
    case SD_NODE_PERSISTENT:
        return value->storage_use ? same : NULL;
    default:
        return value->kind <= SD_NODE_BYTES ? same : NULL;
    }
}

/* A value counts as refused while it is being copied, which refuses cycles too. */
static sd_node *copy_value(sd_loadable *maker, const sd_node *value, size_t depth)
{
    sd_node **copy = &maker->copies[value->id];
    if (*copy || maker->refused[value->id] || depth > DEEPEST)
        return *copy;
    maker->refused[value->id] = true;
    *copy = copy_anew(maker, value, depth);
    return *copy;
}

/* NOLINTEND(misc-no-recursion) */

sd_node *sd_make_loadable(sd_loadable *maker, const sd_node *value)
{
    return copy_value(maker, value, 0);
}
