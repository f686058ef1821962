#include "torch/module_contents.h"

#include "torch/calls.h"
#include "torch/module.h"

typedef struct level {
    const sd_node *module;
    sd_text prefix;
    size_t next_child;
} level;

typedef struct reader {
    sd_checkpoint *checkpoint;
    sd_graph *graph;
    sd_node *state_dict;
    sd_node *buffers;
    sd_node *attributes;
    sd_map known; /* the modules, parameters and buffers, by id */
    SD_VECTOR(level) levels;
    sd_arena prefixes;
    uint64_t *paths_left;
} reader;

static sd_text id_of(const sd_node *node)
{
    return (sd_text){(const char *)&node->id, sizeof node->id};
}

/* A long key costs more, so that deep sharing cannot multiply the memory that keys take. */
static sd_status spend(reader *r, size_t key_size, sd_error *err)
{
    uint64_t cost = 1 + key_size / 128;
    if (*r->paths_left < cost)
        return sd_fail_paths(err, r->checkpoint);
    *r->paths_left -= cost;
    return SD_OK;
}

static sd_status add(reader *r, sd_node *dict, sd_text prefix, sd_text name, const sd_node *value,
                     sd_error *err)
{
    sd_node *key =
        sd_adopt_text(r->graph, SD_NODE_STRING, sd_arena_join(&r->graph->arena, prefix, name),
                      prefix.size + name.size);
    return sd_append_entry(r->graph, dict, key, (sd_node *)value) ? SD_OK : sd_fail_memory(err);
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

static sd_status add_tensors(reader *r, sd_text prefix, const sd_node *dict,
                             const sd_node *non_persistent, sd_error *err)
{
    const sd_node *entries = sd_entries(dict);
    sd_map unsaved = {0};
    sd_status status =
        !entries || index_names(&unsaved, non_persistent) ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; entries && i < entries->count && status == SD_OK; i += 2) {
        const sd_node *name = entries->items[i];
        const sd_node *value = entries->items[i + 1];
        status = spend(r, prefix.size + (sd_is_string(name) ? name->text.size : 0), err);
        if (status != SD_OK || !sd_is_string(name) || value->kind == SD_NODE_NONE)
            continue;
        sd_node *into = sd_map_get(&unsaved, name->text) == SD_ABSENT ? r->state_dict : r->buffers;
        status = sd_map_put(&r->known, id_of(value), 0)
                     ? add(r, into, prefix, name->text, value, err)
                     : sd_fail_memory(err);
    }
    sd_map_free(&unsaved);
    return status;
}

/* What every Module has, and what tells only of the release of PyTorch that made it. */
static bool is_bookkeeping(sd_text name, const sd_node *value)
{
    static const char *const names[] = {"_parameters", "_buffers", "_modules", "_backend",
                                        "_non_persistent_buffers_set"};
    for (size_t i = 0; i < SD_COUNT_OF(names); i++) {
        if (sd_text_is(name, names[i]))
            return true;
    }
    return name.data[0] == '_' && value->kind == SD_NODE_NONE;
}

static bool names_hooks(sd_text name, const sd_node *value)
{
    return name.data[0] == '_' && strstr(name.data, "_hooks") &&
           (sd_entries(value) || sd_is_dict_class(value));
}

/* The keys of hooks come from a counter of the process, so only the hooks themselves count. */
static sd_status add_hooks(reader *r, sd_text prefix, sd_text name, const sd_node *hooks,
                           sd_error *err)
{
    if (!hooks || hooks->count == 0)
        return SD_OK;
    sd_node *list = sd_make(r->graph, SD_NODE_LIST);
    sd_status status = SD_OK;
    for (size_t i = 1; i < hooks->count && status == SD_OK; i += 2)
        status =
            sd_append(r->graph, list, &hooks->items[i], 1) ? spend(r, 0, err) : sd_fail_memory(err);
    return status == SD_OK ? add(r, r->attributes, prefix, name, list, err) : status;
}

/* Leaves out the entries of dict whose value is skipped, which may be NULL. */
static sd_status add_attributes(reader *r, sd_text prefix, const sd_node *dict,
                                const sd_node *skipped, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; dict && i < dict->count && status == SD_OK; i += 2) {
        const sd_node *name = dict->items[i];
        const sd_node *value = dict->items[i + 1];
        status = spend(r, prefix.size + (sd_is_string(name) ? name->text.size : 0), err);
        if (status != SD_OK || !sd_is_string(name) || value == skipped ||
            is_bookkeeping(name->text, value))
            continue;
        status = names_hooks(name->text, value)
                     ? add_hooks(r, prefix, name->text, sd_entries(value), err)
                     : add(r, r->attributes, prefix, name->text, value, err);
    }
    return status;
}

/* A Sequential runs its layers in the order in which it holds them, whatever their names. */
static sd_status add_order(reader *r, const sd_node *module, sd_text prefix, sd_error *err)
{
    sd_node *names = sd_make(r->graph, SD_NODE_TUPLE);
    sd_status status = names ? SD_OK : sd_fail_memory(err);
    bool is_numbered = true;
    sd_text name;
    sd_node *child;
    for (size_t i = 0; status == SD_OK && sd_module_child(module, i, &name, &child); i++) {
        uint64_t number;
        sd_node *text = sd_make_text(r->graph, SD_NODE_STRING, name);
        is_numbered &= sd_text_to_number(name, &number) && number == i;
        status =
            sd_append(r->graph, names, &text, 1) ? spend(r, name.size, err) : sd_fail_memory(err);
    }
    return status != SD_OK || is_numbered
               ? status
               : add(r, r->attributes, prefix, sd_text_of("__order__"), names, err);
}

/* A wrapper such as DataParallel has no settings but its devices, which never count. */
static sd_status add_settings(reader *r, const sd_node *module, sd_text prefix, sd_error *err)
{
    const sd_node *attributes = sd_module_attributes(module);
    const sd_node *class = sd_class_of(module);
    if (sd_wrapped_model(module, &(const char *){NULL}))
        return SD_OK;
    sd_status status =
        class ? add(r, r->attributes, prefix, sd_text_of("__class__"), class, err) : SD_OK;
    if (status == SD_OK && sd_is_global(class, "torch.nn.modules.container", "Sequential"))
        status = add_order(r, module, prefix, err);
    if (status == SD_OK)
        status = add_attributes(r, prefix, attributes, NULL, err);
    const sd_node *argument = sd_entries(sd_argument(module, 0));
    if (status == SD_OK && argument != attributes)
        status = add_attributes(r, prefix, argument, attributes, err);
    return status;
}

static sd_status enter(reader *r, const sd_node *module, sd_text prefix, sd_error *err)
{
    for (size_t i = 0; i < r->levels.count; i++) {
        if (r->levels.items[i].module == module)
            return SD_OK;
    }
    if (r->levels.count >= r->checkpoint->options.max_depth)
        return sd_fail_depth(err, r->checkpoint);
    if (!SD_PUSH(&r->levels, (level){module, prefix, 0}) ||
        !sd_map_put(&r->known, id_of(module), 0))
        return sd_fail_memory(err);
    const sd_node *own = sd_module_attributes(module);
    sd_status status = add_tensors(r, prefix, sd_entry_value(own, "_parameters"), NULL, err);
    if (status == SD_OK)
        status = add_tensors(r, prefix, sd_entry_value(own, "_buffers"),
                             sd_entry_value(own, "_non_persistent_buffers_set"), err);
    return status == SD_OK ? add_settings(r, module, prefix, err) : status;
}

static sd_status descend(reader *r, sd_error *err)
{
    level *at = &r->levels.items[r->levels.count - 1];
    sd_text prefix = at->prefix;
    sd_text name;
    sd_node *child;
    if (!sd_module_child(at->module, at->next_child++, &name, &child)) {
        r->levels.count--;
        return SD_OK;
    }
    sd_status status = spend(r, prefix.size + name.size, err);
    if (status != SD_OK || child->kind == SD_NODE_NONE)
        return status;
    /* A quantized convolution, for one, has a state of its own making. */
    if (!sd_is_module(child))
        return add(r, r->attributes, prefix, name, child, err);
    if (!sd_text_is(name, SD_CHECKPOINTED_CHILD)) {
        char *longer = sd_arena_join(&r->prefixes, prefix, name);
        if (!longer)
            return sd_fail_memory(err);
        prefix = (sd_text){longer, prefix.size + name.size + 1};
        longer[prefix.size - 1] = '.';
    }
    return enter(r, child, prefix, err);
}

/* An LSTM, for one, lists its parameters a second time. */
static bool only_repeats(const reader *r, const sd_node *value)
{
    size_t known = sd_map_get(&r->known, id_of(value)) != SD_ABSENT;
    for (size_t i = 0; sd_item(value, i); i++) {
        if (sd_map_get(&r->known, id_of(value->items[i])) != SD_ABSENT)
            known++;
        else if (value->items[i]->kind != SD_NODE_NONE)
            return false;
    }
    return known > 0;
}

static sd_status join_hidden(reader *r, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < r->attributes->count && status == SD_OK; i += 2) {
        sd_node *const *entry = &r->attributes->items[i];
        status = spend(r, sd_is_sequence(entry[1]) ? entry[1]->count : 0, err);
        if (status == SD_OK && !only_repeats(r, entry[1]) &&
            !sd_append(r->graph, r->buffers, entry, 2))
            status = sd_fail_memory(err);
    }
    return status;
}

sd_status sd_read_module(sd_module_contents *out, sd_checkpoint *checkpoint, const sd_node *module,
                         uint64_t *paths_left, sd_error *err)
{
    sd_graph *graph = &checkpoint->graph;
    reader r = {.checkpoint = checkpoint,
                .graph = graph,
                .state_dict = sd_make(graph, SD_NODE_DICT),
                .buffers = sd_make(graph, SD_NODE_DICT),
                .attributes = sd_make(graph, SD_NODE_DICT)};
    r.paths_left = paths_left;
    if (!r.state_dict || !r.buffers || !r.attributes)
        return sd_fail_memory(err);
    sd_status status = enter(&r, module, sd_text_of(""), err);
    while (status == SD_OK && r.levels.count > 0)
        status = descend(&r, err);
    *out = (sd_module_contents){r.state_dict, r.buffers, r.buffers->count / 2};
    if (status == SD_OK)
        status = join_hidden(&r, err);
    free(r.levels.items);
    sd_map_free(&r.known);
    sd_arena_free(&r.prefixes);
    return status;
}
