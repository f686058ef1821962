#include "torch/module.h"

#include "torch/calls.h"

static const char COMPILED_CHILD[] = "_orig_mod";
static const char CHECKPOINTED_CHILD[] = "_checkpoint_wrapped_module";

static bool is_dict(const sd_node *node)
{
    return sd_entries(node) || sd_is_object_of(node, "collections", "OrderedDict");
}

static bool has_module_state(const sd_node *node)
{
    return is_dict(sd_attribute(node, "_modules")) && is_dict(sd_attribute(node, "_parameters")) &&
           is_dict(sd_attribute(node, "_buffers"));
}

/* torch.compile's wrapper is pickled as a call, OptimizedModule(model, context). */
static sd_node *compiled_model(const sd_node *node)
{
    bool compiled = sd_is_object_of(node, "torch._dynamo.eval_frame", "OptimizedModule");
    return compiled ? sd_argument(node, 0) : NULL;
}

bool sd_is_module(const sd_node *node)
{
    return compiled_model(node) || has_module_state(node);
}

static size_t item_count(const sd_node *module, const char *attribute)
{
    const sd_node *entries = sd_entries(sd_attribute(module, attribute));
    return entries ? entries->count : 0;
}

sd_node *sd_wrapped_model(const sd_node *node, const char **name)
{
    *name = COMPILED_CHILD;
    if (compiled_model(node))
        return compiled_model(node);
    if (!has_module_state(node) || item_count(node, "_modules") != 2 ||
        item_count(node, "_parameters") > 0 || item_count(node, "_buffers") > 0)
        return NULL;
    sd_node *const *child = sd_entries(sd_attribute(node, "_modules"))->items;
    const sd_node *class = sd_class_of(node);
    /* "module" is also a name for real children, so here the class decides. */
    if (sd_is(class, SD_NODE_GLOBAL) && sd_text_ends(*class->name, "DataParallel"))
        *name = "module";
    else if (sd_is_text(child[0], CHECKPOINTED_CHILD))
        *name = CHECKPOINTED_CHILD;
    return sd_is_text(child[0], *name) && sd_is(child[1], SD_NODE_OBJECT) ? child[1] : NULL;
}

typedef struct level {
    const sd_node *module;
    sd_text prefix;
    size_t next_child;
} level;

typedef struct deriver {
    sd_checkpoint *checkpoint;
    sd_node *result;
    SD_VECTOR(level) levels;
    sd_arena prefixes;
    uint64_t *paths_left;
} deriver;

/* A long key costs more, so that deep sharing cannot multiply the memory that keys take. */
static bool spend(deriver *d, size_t key_size)
{
    uint64_t cost = 1 + key_size / 128;
    if (*d->paths_left < cost)
        return false;
    *d->paths_left -= cost;
    return true;
}

static bool index_names(sd_map *index, const sd_node *names)
{
    if (sd_is(names, SD_NODE_OBJECT))
        names = sd_argument(names, 0);
    for (size_t i = 0; names && sd_has_items(names) && i < names->count; i++) {
        const sd_node *name = names->items[i];
        if (sd_is_string(name) && !sd_map_put(index, name->text, i))
            return false;
    }
    return true;
}

static sd_status add_tensors(deriver *d, sd_text prefix, const sd_node *dict, const sd_node *except,
                             sd_error *err)
{
    sd_graph *graph = &d->checkpoint->graph;
    const sd_node *entries = sd_entries(dict);
    sd_map left_out = {0};
    sd_status status = !entries || index_names(&left_out, except) ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; entries && i < entries->count && status == SD_OK; i += 2) {
        const sd_node *name = entries->items[i];
        sd_node *value = entries->items[i + 1];
        size_t size = prefix.size + (sd_is_string(name) ? name->text.size : 0);
        if (!spend(d, size)) {
            status = sd_fail_paths(err, d->checkpoint);
        } else if (sd_is_string(name) && value->kind != SD_NODE_NONE &&
                   sd_map_get(&left_out, name->text) == SD_ABSENT) {
            const char *key = sd_arena_join(&graph->arena, prefix, name->text);
            if (!sd_append_entry(graph, d->result, sd_adopt_text(graph, SD_NODE_STRING, key, size),
                                 value))
                status = sd_fail_memory(err);
        }
    }
    sd_map_free(&left_out);
    return status;
}

static sd_status enter(deriver *d, const sd_node *module, sd_text prefix, sd_error *err)
{
    for (size_t i = 0; i < d->levels.count; i++) {
        if (d->levels.items[i].module == module)
            return SD_OK;
    }
    if (d->levels.count >= d->checkpoint->options.max_depth)
        return sd_fail_depth(err, d->checkpoint);
    if (!SD_PUSH(&d->levels, (level){module, prefix, 0}))
        return sd_fail_memory(err);
    sd_status status = add_tensors(d, prefix, sd_attribute(module, "_parameters"), NULL, err);
    if (status != SD_OK)
        return status;
    return add_tensors(d, prefix, sd_attribute(module, "_buffers"),
                       sd_attribute(module, "_non_persistent_buffers_set"), err);
}

/* False when there are no more. */
static bool next_child(level *at, sd_text *name, const sd_node **child)
{
    size_t index = at->next_child++;
    if (compiled_model(at->module)) {
        *name = sd_text_of(COMPILED_CHILD);
        *child = compiled_model(at->module);
        return index == 0;
    }
    const sd_node *children = sd_entries(sd_attribute(at->module, "_modules"));
    if (!children || 2 * index >= children->count)
        return false;
    const sd_node *key = children->items[2 * index];
    *name = sd_is_string(key) ? key->text : sd_text_of("");
    *child = children->items[2 * index + 1];
    return true;
}

static sd_status descend(deriver *d, sd_error *err)
{
    level *at = &d->levels.items[d->levels.count - 1];
    sd_text prefix = at->prefix;
    sd_text name;
    const sd_node *child;
    if (!next_child(at, &name, &child)) {
        d->levels.count--;
        return SD_OK;
    }
    if (!spend(d, prefix.size + name.size))
        return sd_fail_paths(err, d->checkpoint);
    if (!sd_is_module(child))
        return SD_OK;
    /* Activation checkpointing has a hook that takes its name out of the keys. */
    if (!sd_text_is(name, CHECKPOINTED_CHILD)) {
        char *longer = sd_arena_join(&d->prefixes, prefix, name);
        if (!longer)
            return sd_fail_memory(err);
        prefix = (sd_text){longer, prefix.size + name.size + 1};
        longer[prefix.size - 1] = '.';
    }
    return enter(d, child, prefix, err);
}

sd_status sd_module_state_dict(sd_node **out, sd_checkpoint *checkpoint, const sd_node *module,
                               uint64_t *paths_left, sd_error *err)
{
    deriver d = {.checkpoint = checkpoint};
    d.paths_left = paths_left;
    *out = d.result = sd_make(&checkpoint->graph, SD_NODE_DICT);
    sd_status status = d.result ? enter(&d, module, sd_text_of(""), err) : sd_fail_memory(err);
    while (status == SD_OK && d.levels.count > 0)
        status = descend(&d, err);
    free(d.levels.items);
    sd_arena_free(&d.prefixes);
    return status;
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
