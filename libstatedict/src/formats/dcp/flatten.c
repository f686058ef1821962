#include "formats/dcp/items.h"
#include "formats/shared/omit.h"
#include "tensor/layout.h"
#include "torch/tensor_calls.h"
#include "view/view.h"
#include "view/walk.h"

#include <stdio.h>

typedef struct flattener {
    sd_dcp_items *items;
    const sd_saving *saving;
    sd_arena paths;
    sd_walk walk;
    sd_map names;
    const sd_path *numbered; /* a dict whose integer keys become text */
    bool has_versions;
    sd_error *err;
} flattener;

/* A list is one value, unless a tensor or a dict lies in it or in its lists. The search ends when
 * *steps are used up, since lists can share lists. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool is_flattened(const sd_node *value, size_t depth, uint64_t *steps)
{
    enum { DEEPEST_LIST = 16 };
    if (sd_value_kind(value) == SD_KIND_DICT)
        return sd_value_count(value) > 0 || depth > 0;
    if (sd_value_kind(value) != SD_KIND_LIST)
        return depth > 0 && (sd_node_tensor(value) || sd_value_subclass(value));
    for (size_t i = 0; i < sd_value_count(value) && depth != DEEPEST_LIST && *steps != 0; i++) {
        --*steps;
        if (is_flattened(sd_value_at(value, i), depth + 1, steps))
            return true;
    }
    return false;
}

static sd_status refuse(const flattener *f, const char *reason)
{
    sd_error_fill(f->err, SD_ERR_UNSUPPORTED, "%s: a distributed checkpoint cannot hold %s: %s",
                  f->saving->checkpoint->name, sd_label(f->walk.path).text, reason);
    sd_advise(f->err, "Write the zip format, or only the model's weights.");
    return SD_ERR_UNSUPPORTED;
}

/* The keys of dicts are all text, and positions in lists stay numbers. */
static sd_status name_item(sd_dcp_item *item, flattener *f)
{
    sd_graph *graph = &f->items->graph;
    sd_buffer name = {0};
    item->path = sd_make(graph, SD_NODE_TUPLE);
    bool ok = item->path != NULL;
    for (size_t i = 0; i < f->walk.levels.count && ok; i++) {
        const sd_walk_level *level = &f->walk.levels.items[i];
        const sd_node *key = (i + 1 < f->walk.levels.count ? level[1].path : f->walk.path)->key;
        char number[24];
        snprintf(number, sizeof number, "%" PRId64, key->integer);
        sd_text text = sd_is_string(key) ? key->text : sd_text_of(number);
        bool is_position = sd_is_sequence(level->members);
        if (!sd_is_string(key) && !is_position &&
            !(level->path && sd_is_text(level->path->key, "state")))
            f->numbered = f->walk.path;
        sd_node *step = is_position ? sd_make_int(graph, key->integer)
                                    : sd_make_text(graph, SD_NODE_STRING, text);
        ok = sd_append(graph, item->path, &step, 1);
        sd_buffer_add(&name, ".", i > 0);
        sd_buffer_add(&name, text.data, text.size);
    }
    item->name = sd_make_text(graph, SD_NODE_STRING,
                              (sd_text){name.data ? (const char *)name.data : "", name.size});
    ok = ok && item->name && !name.failed;
    sd_buffer_free(&name);
    const size_t *first = ok ? sd_map_put(&f->names, item->name->text, f->items->list.count) : NULL;
    if (!first)
        return sd_fail_memory(f->err);
    return *first == f->items->list.count
               ? SD_OK
               : refuse(f, "another value has the same name, once their keys are joined by dots");
}

static sd_status add_item(flattener *f)
{
    sd_dcp_item item = {.value = f->walk.value};
    const sd_tensor *tensor = sd_node_tensor(item.value);
    if (sd_value_subclass(item.value))
        return refuse(f, sd_value_subclass(item.value)->is_slice ? "it is one rank's slice"
                                                                 : "it is a tensor subclass");
    if (tensor && (!tensor->storage || tensor->quantizer || sd_tensor_layout(tensor) != SD_STRIDED))
        return refuse(f, "it is a quantized, sparse, nested or meta tensor");
    if (tensor && sd_value_count(sd_tensor_attributes(item.value)) > 0)
        return refuse(f, "it is a tensor with attributes");
    sd_status status = name_item(&item, f);
    if (status == SD_OK && tensor)
        status = sd_spend_on_data(&f->walk.budget, tensor, f->err);
    f->items->data_size += tensor ? sd_tensor_size(tensor) : 0;
    return status != SD_OK || SD_PUSH(&f->items->list, item) ? status : sd_fail_memory(f->err);
}

static sd_status visit(flattener *f)
{
    const sd_node *value = f->walk.value;
    sd_status status = sd_walk_count(&f->walk, f->err);
    if (status != SD_OK)
        return status;
    const sd_node *key = sd_path_key(f->walk.path);
    if (key && !sd_is(key, SD_NODE_INT) && !(sd_is_string(key) && sd_utf8_valid(key->text)))
        return refuse(f, "its key is neither text nor an integer");
    if (sd_walk_in_cycle(&f->walk))
        return refuse(f, "it lies within itself");
    if (key && !is_flattened(value, 0, &f->walk.budget.description))
        return add_item(f);
    if (sd_value_count(sd_true_entries(value)) < sd_value_count(value))
        return refuse(f, "it has attributes besides its entries");
    f->has_versions |= sd_metadata_of(value) != NULL;
    return sd_walk_enter(&f->walk, NULL, f->err);
}

sd_status sd_dcp_flatten(sd_dcp_items *items, const sd_saving *saving, sd_error *err)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    flattener f = {items, saving, .err = err};
    *items = (sd_dcp_items){0};
    sd_status status = sd_saving_require_dict(saving, err);
    sd_walk_start(&f.walk, checkpoint, &(sd_selected){.node = checkpoint->root}, &f.paths);
    for (; status == SD_OK && f.walk.value; sd_walk_next(&f.walk))
        status = visit(&f);
    if (status == SD_OK && f.numbered)
        sd_saving_notice(saving, "a distributed checkpoint has only text as keys, also in %s",
                         sd_label(f.numbered).text);
    if (status == SD_OK && f.has_versions)
        sd_saving_notice(
            saving,
            "a distributed checkpoint has no place for _metadata, the modules' version numbers");
    for (size_t i = 0; i < checkpoint->attachments.count && status == SD_OK; i++)
        sd_saving_leave_out(saving, &checkpoint->attachments.items[i]);
    sd_walk_free(&f.walk);
    sd_map_free(&f.names);
    sd_arena_free(&f.paths);
    return status;
}

void sd_dcp_items_free(sd_dcp_items *items)
{
    free(items->list.items);
    sd_graph_free(&items->graph);
}
