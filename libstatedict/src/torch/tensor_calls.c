#include "torch/tensor_calls.h"

#include "torch/recognize.h"
#include "view/view.h"

/* PyTorch's deepest is a Parameter around a sparse tensor around its values. */
enum { DEEPEST = 4 };

static const sd_node *rebuilder_of(const sd_node *node)
{
    return sd_is_subclass_call(node) ? sd_argument(node, 0) : node->object->callee;
}

static sd_node *arguments_of(const sd_node *node)
{
    return sd_is_subclass_call(node) ? sd_argument(node, 2) : node->object->args;
}

static bool is_rebuilt_by(const sd_node *node, const char *name)
{
    return sd_is_global(rebuilder_of(node), "torch._utils", name);
}

static bool is_jagged(const sd_node *node)
{
    return sd_is_global(rebuilder_of(node), "torch.nested._internal.nested_tensor",
                        "_rebuild_njt") &&
           sd_is(sd_item(arguments_of(node), 0), SD_NODE_DICT);
}

static bool is_sparse(const sd_node *node)
{
    return is_rebuilt_by(node, "_rebuild_sparse_tensor") ||
           is_rebuilt_by(node, "_rebuild_sparse_csr_tensor");
}

static bool is_parameter(const sd_node *node)
{
    return sd_is_object_of(node, "torch._utils", "_rebuild_parameter") ||
           sd_is_object_of(node, "torch._utils", "_rebuild_parameter_with_state") ||
           sd_is_object_of(node, "torch.nn.parameter", "Parameter") ||
           sd_is_object_of(node, "torch.autograd.variable", "Variable");
}

/* The oldest get their tensor through BUILD, as the first of five. */
static bool has_data_in_state(const sd_node *parameter)
{
    return sd_is(parameter->object->state, SD_NODE_TUPLE) && sd_item(parameter->object->state, 4);
}

sd_node *sd_parameter_data(const sd_node *node)
{
    if (!is_parameter(node))
        return NULL;
    return has_data_in_state(node) ? sd_item(node->object->state, 0) : sd_argument(node, 0);
}

/* A sparse tensor's parts are its indices, in one tensor or two, and then its values. */
static size_t place_of_values(const sd_node *parts)
{
    return sd_node_tensor(sd_item(parts, 2)) ? 2 : 1;
}

/* The next tensor inwards; NULL if there is none. */
static sd_node *inner_of(const sd_node *node)
{
    if (!sd_is(node, SD_NODE_OBJECT))
        return NULL;
    const sd_node *parts = sd_item(arguments_of(node), 1);
    if (is_sparse(node))
        return sd_item(parts, place_of_values(parts));
    if (is_rebuilt_by(node, "_rebuild_nested_tensor"))
        return sd_item(arguments_of(node), 0);
    if (is_jagged(node))
        return sd_entry_value(sd_item(arguments_of(node), 0), "values");
    return sd_parameter_data(node);
}

bool sd_is_strided(const sd_node *node)
{
    for (size_t depth = 0; depth < DEEPEST && sd_parameter_data(node); depth++)
        node = sd_parameter_data(node);
    const sd_tensor *tensor = sd_node_tensor(node);
    return tensor && !tensor->quantizer && sd_tensor_layout(tensor) == SD_STRIDED;
}

sd_node *sd_numbers_of(const sd_node *node)
{
    for (size_t depth = 0; depth < DEEPEST && inner_of(node); depth++)
        node = inner_of(node);
    return !inner_of(node) && sd_is_strided(node) ? (sd_node *)node : NULL;
}

static sd_node *with_item(sd_graph *graph, const sd_node *tuple, size_t index, sd_node *item)
{
    sd_node *copy = tuple && item ? sd_make_copy(graph, tuple) : NULL;
    if (copy)
        copy->items[index] = item;
    return copy;
}

/* A dict that lacks the key, and anything that is no dict, stays as it is. */
static sd_node *with_entry(sd_graph *graph, sd_node *dict, const char *key, sd_node *value)
{
    sd_node **slot = sd_is(dict, SD_NODE_DICT) ? sd_entry_slot(dict, key) : NULL;
    return slot ? with_item(graph, dict, (size_t)(slot - dict->items), value) : dict;
}

static sd_node *with_slot(sd_graph *graph, const sd_node *object, bool state, sd_node *value)
{
    sd_node *copy = value ? sd_make_copy(graph, object) : NULL;
    if (copy)
        *(state ? &copy->object->state : &copy->object->args) = value;
    return copy;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most DEEPEST levels, or there were no numbers */
sd_node *sd_rewrap(sd_graph *graph, const sd_node *node, sd_node *plain)
{
    const sd_object *object = node->object;
    bool subclass = sd_is_subclass_call(node);
    if (!inner_of(node)) {
        if (!subclass)
            return plain;
        sd_node *args = with_item(graph, object->args, 0, plain->object->callee);
        return with_slot(graph, node, false, with_item(graph, args, 2, plain->object->args));
    }
    sd_node *inner = sd_rewrap(graph, inner_of(node), plain);
    if (is_parameter(node) && has_data_in_state(node))
        return with_slot(graph, node, true, with_item(graph, object->state, 0, inner));
    sd_node *args = arguments_of(node);
    const sd_node *outer = object->args;
    if (is_sparse(node)) {
        const sd_node *parts = args->items[1];
        args = with_item(graph, args, 1, with_item(graph, parts, place_of_values(parts), inner));
    } else if (is_jagged(node)) {
        args = with_item(graph, args, 0, with_entry(graph, args->items[0], "values", inner));
        /* Its attributes, which are set last, name the values once more. */
        if (subclass && sd_item(outer, 3))
            outer =
                with_item(graph, outer, 3, with_entry(graph, outer->items[3], "_values", inner));
    } else {
        args = with_item(graph, args, 0, inner);
    }
    return with_slot(graph, node, false, subclass ? with_item(graph, outer, 2, args) : args);
}
