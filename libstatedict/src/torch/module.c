#include "torch/module.h"

#include "torch/calls.h"

static const char COMPILED_CHILD[] = "_orig_mod";

static bool is_dict(const sd_node *node)
{
    return sd_entries(node) || sd_is_dict_class(node);
}

static bool has_module_entries(const sd_node *dict)
{
    return is_dict(sd_entry_value(dict, "_modules")) &&
           is_dict(sd_entry_value(dict, "_parameters")) &&
           is_dict(sd_entry_value(dict, "_buffers"));
}

sd_node *sd_module_attributes(const sd_node *node)
{
    if (!sd_is(node, SD_NODE_OBJECT))
        return NULL;
    sd_node *state = node->object->state;
    sd_node *argument = state ? NULL : sd_argument(node, 0);
    sd_node *const places[] = {state, sd_item(state, 0), argument,
                               sd_entry_value(argument, "state")};
    for (size_t i = 0; i < SD_COUNT_OF(places); i++) {
        if (has_module_entries(places[i]))
            return sd_entries(places[i]);
    }
    return NULL;
}

/* torch.compile's wrapper is pickled as a call, OptimizedModule(model, context). */
static sd_node *compiled_model(const sd_node *node)
{
    bool compiled = sd_is_object_of(node, "torch._dynamo.eval_frame", "OptimizedModule");
    return compiled ? sd_argument(node, 0) : NULL;
}

bool sd_is_module(const sd_node *node)
{
    return compiled_model(node) || sd_module_attributes(node);
}

static const sd_node *group(const sd_node *module, const char *name)
{
    return sd_entries(sd_entry_value(sd_module_attributes(module), name));
}

static size_t item_count(const sd_node *module, const char *name)
{
    return group(module, name) ? group(module, name)->count : 0;
}

sd_node *sd_wrapped_model(const sd_node *node, const char **name)
{
    *name = COMPILED_CHILD;
    if (compiled_model(node))
        return compiled_model(node);
    if (item_count(node, "_modules") != 2 || item_count(node, "_parameters") > 0 ||
        item_count(node, "_buffers") > 0)
        return NULL;
    sd_node *const *child = group(node, "_modules")->items;
    const sd_node *class = sd_class_of(node);
    /* "module" is also a name for real children, so here the class decides. */
    if (sd_is(class, SD_NODE_GLOBAL) && sd_text_ends(*class->name, "DataParallel"))
        *name = "module";
    else if (sd_is_text(child[0], SD_CHECKPOINTED_CHILD))
        *name = SD_CHECKPOINTED_CHILD;
    return sd_is_text(child[0], *name) && sd_is(child[1], SD_NODE_OBJECT) ? child[1] : NULL;
}

bool sd_module_child(const sd_node *module, size_t index, sd_text *name, sd_node **child)
{
    if (compiled_model(module)) {
        *name = sd_text_of(COMPILED_CHILD);
        *child = compiled_model(module);
        return index == 0;
    }
    const sd_node *children = group(module, "_modules");
    if (!children || 2 * index >= children->count)
        return false;
    const sd_node *key = children->items[2 * index];
    *name = sd_is_string(key) ? key->text : sd_text_of("");
    *child = children->items[2 * index + 1];
    return true;
}

static sd_node *make_empty(sd_graph *graph, const char *module, const char *name)
{
    sd_node *class = sd_make_global(graph, module, name);
    if (class)
        class->old_names = strcmp(module, "__builtin__") == 0;
    return sd_make_object(graph, SD_BY_CALL, class, sd_make_items(graph, SD_NODE_TUPLE, NULL, 0));
}

static bool set(sd_graph *graph, sd_node *dict, const char *key, sd_node *value)
{
    return sd_append_entry(graph, dict, sd_make_string(graph, key), value);
}

/* Module.__setstate__ fills in the attributes that later versions of PyTorch added. */
sd_node *sd_make_data_parallel(sd_graph *graph, sd_node *model)
{
    static const char *const empty_dicts[] = {
        "_parameters",        "_buffers",          "_backward_hooks",           "_forward_hooks",
        "_forward_pre_hooks", "_state_dict_hooks", "_load_state_dict_pre_hooks"};
    sd_node *state = sd_make(graph, SD_NODE_DICT);
    sd_node *children = make_empty(graph, "collections", "OrderedDict");
    bool ok =
        children && set(graph, state, "training", sd_make_bool(graph, true)) &&
        set(graph, sd_ensure(graph, &children->object->entries, SD_NODE_DICT), "module", model);
    for (size_t i = 0; i < SD_COUNT_OF(empty_dicts); i++)
        ok = ok &&
             set(graph, state, empty_dicts[i], make_empty(graph, "collections", "OrderedDict"));
    ok =
        ok &&
        set(graph, state, "_non_persistent_buffers_set", make_empty(graph, "__builtin__", "set")) &&
        set(graph, state, "_modules", children) &&
        set(graph, state, "device_ids", sd_make(graph, SD_NODE_LIST));
    sd_node *class = sd_make_global(graph, "torch.nn.parallel.data_parallel", "DataParallel");
    sd_node *wrapper =
        sd_make_object(graph, SD_BY_NEW, class, sd_make_items(graph, SD_NODE_TUPLE, NULL, 0));
    if (!ok || !wrapper)
        return NULL;
    wrapper->object->state = state;
    return wrapper;
}
