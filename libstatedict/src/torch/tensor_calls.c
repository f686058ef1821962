#include "torch/tensor_calls.h"

#include "torch/recognize.h"
#include "torch/synthesize.h"

/* PyTorch's deepest is a Parameter around a sparse tensor around its values. */
enum { DEEPEST = 4 };

static bool is_jagged(sd_call call)
{
    return call.kind == SD_CALL_JAGGED && sd_is(sd_item(call.args, 0), SD_NODE_DICT);
}

/* The oldest get their tensor through BUILD, as the first of five. */
static bool has_data_in_state(const sd_node *parameter)
{
    return sd_is(parameter->object->state, SD_NODE_TUPLE) && sd_item(parameter->object->state, 4);
}

sd_node *sd_parameter_data(const sd_node *node)
{
    if (!sd_is_parameter_call(sd_call_of(node)))
        return NULL;
    return has_data_in_state(node) ? sd_item(node->object->state, 0) : sd_argument(node, 0);
}

sd_node *sd_tensor_attributes(const sd_node *node)
{
    sd_call call = sd_call_of(node);
    if (call.in_subclass || call.kind == SD_CALL_PARAMETER_WITH_STATE)
        return sd_argument(node, 3);
    /* The oldest Parameters have their gradient next to their data. */
    return sd_is_parameter_call(call) && has_data_in_state(node) ? sd_item(node->object->state, 1)
                                                                 : NULL;
}

sd_node *sd_any_attribute(const sd_node *node, const char *name)
{
    if (!sd_is(node, SD_NODE_OBJECT))
        return NULL;
    const sd_node *state = sd_tensor_attributes(node);
    state = state ? state : node->object->state;
    sd_node *found = sd_entry_value(sd_item(state, 0) ? sd_item(state, 0) : state, name);
    return found ? found : sd_entry_value(sd_item(state, 1), name);
}

/* A sparse tensor's parts are its indices, in one tensor or two, and then its values. */
static size_t place_of_values(const sd_node *parts)
{
    return sd_node_tensor(sd_item(parts, 2)) ? 2 : 1;
}

/* The next tensor inwards; NULL if there is none. */
static sd_node *inner_of(const sd_node *node)
{
    sd_call call = sd_call_of(node);
    const sd_node *parts = sd_item(call.args, 1);
    if (call.kind == SD_CALL_SPARSE)
        return sd_item(parts, place_of_values(parts));
    if (call.kind == SD_CALL_NESTED)
        return sd_item(call.args, 0);
    if (is_jagged(call))
        return sd_entry_value(sd_item(call.args, 0), "values");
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

/* A dict that lacks the key, and anything that is no dict, stays as it is. */
static sd_node *with_entry(sd_graph *graph, sd_node *dict, const char *key, sd_node *value)
{
    sd_node **slot = sd_is(dict, SD_NODE_DICT) ? sd_entry_slot(dict, key) : NULL;
    return slot ? sd_make_with_item(graph, dict, (size_t)(slot - dict->items), value) : dict;
}

static sd_node *with_slot(sd_graph *graph, const sd_node *object, bool state, sd_node *value)
{
    sd_node *copy = value ? sd_make_copy(graph, object) : NULL;
    if (copy)
        *(state ? &copy->object->state : &copy->object->args) = value;
    return copy;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most DEEPEST levels, or there were no numbers */
sd_node *sd_rewrap(sd_checkpoint *checkpoint, const sd_node *node, sd_node *plain)
{
    sd_graph *graph = &checkpoint->graph;
    const sd_object *object = node->object;
    sd_call call = sd_call_of(node);
    if (!inner_of(node)) {
        if (!call.in_subclass)
            return plain;
        if (!sd_restore_call(checkpoint, plain))
            return NULL;
        sd_node *args = sd_make_with_item(graph, object->args, 0, plain->object->callee);
        return with_slot(graph, node, false,
                         sd_make_with_item(graph, args, 2, plain->object->args));
    }
    sd_node *inner = sd_rewrap(checkpoint, inner_of(node), plain);
    if (sd_is_parameter_call(call) && has_data_in_state(node))
        return with_slot(graph, node, true, sd_make_with_item(graph, object->state, 0, inner));
    sd_node *args = call.args;
    const sd_node *outer = object->args;
    if (call.kind == SD_CALL_SPARSE) {
        const sd_node *parts = args->items[1];
        args = sd_make_with_item(graph, args, 1,
                                 sd_make_with_item(graph, parts, place_of_values(parts), inner));
    } else if (is_jagged(call)) {
        args =
            sd_make_with_item(graph, args, 0, with_entry(graph, args->items[0], "values", inner));
        /* Its attributes, which are set last, name the values once more. */
        if (call.in_subclass && sd_item(outer, 3))
            outer = sd_make_with_item(graph, outer, 3,
                                      with_entry(graph, outer->items[3], "_values", inner));
    } else {
        args = sd_make_with_item(graph, args, 0, inner);
    }
    return with_slot(graph, node, false,
                     call.in_subclass ? sd_make_with_item(graph, outer, 2, args) : args);
}
