#include "view/model.h"

#include "view/quantized.h"
#include "view/training_state.h"
#include "view/view.h"
#include "view/walk.h"

#include <stdio.h>

static bool names_extra_state(const sd_node *key)
{
    return sd_is_string(key) && sd_text_ends(key->text, "_extra_state");
}

bool sd_is_model_entry(const sd_container *state_dict, const sd_node *key, const sd_node *value)
{
    if (!state_dict->has_optimizer)
        return true;
    if (sd_is_optimizer_entry(key, value) || sd_is_rng_state(key, sd_node_tensor(value)))
        return false;
    return sd_is_rebuilder_call(value) || sd_node_tensor(value) || names_extra_state(key) ||
           (sd_is_string(key) && strstr(key->text.data, "_packed_params"));
}

static bool is_empty_parameter(const sd_tensor *tensor)
{
    return tensor && tensor->rank == 1 && tensor->count == 0 &&
           (!tensor->storage || tensor->storage->size == 0) &&
           sd_dtype_describe(tensor->dtype)->family == SD_FAMILY_FLOAT;
}

bool sd_is_placeholder(const sd_node *key, const sd_tensor *tensor)
{
    return is_empty_parameter(tensor) && sd_is_string(key) &&
           sd_ends_in_component(key->text, "weight");
}

bool sd_has_placeholders(const sd_containers *containers, const sd_model *model)
{
    const sd_node *groups = sd_value_find(containers->checkpoint->root, "param_shapes");
    for (size_t i = 0; i < sd_value_count(model->entries); i++) {
        const sd_node *key = sd_value_key(model->entries, i);
        const sd_tensor *tensor = sd_node_tensor(sd_value_at(model->entries, i));
        if (sd_is_placeholder(key, tensor))
            return true;
        /* DeepSpeed lists the shapes that its parameters really have. */
        for (size_t g = 0; is_empty_parameter(tensor) && sd_is_string(key) && sd_item(groups, g);
             g++) {
            if (sd_value_find(sd_item(groups, g), key->text.data))
                return true;
        }
    }
    return false;
}

size_t sd_count_hidden_weights(const sd_containers *containers, const sd_model *model)
{
    sd_extra extra = sd_extra_of(model->container->node);
    const sd_checkpoint *checkpoint = containers->checkpoint;
    size_t count = 0;
    for (size_t i = 0; extra.hidden_kind == SD_HIDDEN_IN_SCRIPT && i < checkpoint->dropped.count;
         i++)
        count += checkpoint->dropped.items[i].omission.has_weights;
    for (size_t i = 0; extra.hidden_kind == SD_HIDDEN_IN_MODULE && i < sd_value_count(extra.hidden);
         i++)
        count += sd_holds_packed_weights(sd_value_at(extra.hidden, i));
    return count;
}

bool sd_names_flat_parameter(sd_text key)
{
    /* FairScale numbers them: flat_param_0. */
    while (key.size > 0 && strchr("_0123456789", key.data[key.size - 1]))
        key.size--;
    return sd_ends_in_component(key, "_flat_param") || sd_ends_in_component(key, "flat_param");
}

sd_status sd_has_optimizer(bool *found, const sd_checkpoint *checkpoint, sd_error *err)
{
    sd_containers all;
    sd_status status = sd_containers_find(&all, checkpoint, NULL, err);
    if (status == SD_OK && sd_find_state_dicts(&all) == SD_ABSENT)
        status = sd_fail_memory(err);
    *found = false;
    for (size_t i = 0; status == SD_OK && i < all.list.count; i++)
        *found |= all.list.items[i].in_optimizer || all.list.items[i].has_optimizer;
    sd_containers_free(&all);
    return status;
}

bool sd_has_table_of_scales(const sd_containers *containers)
{
    for (size_t i = 1; i < containers->list.count; i++) {
        const sd_container *container = &containers->list.items[i];
        if (!container->in_optimizer && !container->is_auxiliary && !container->in_state_dict &&
            sd_is_table_of_scales(container->path->key) && sd_value_count(container->node) > 0)
            return true;
    }
    return false;
}

bool sd_find_narrow_weight(bool *found, const sd_containers *containers)
{
    sd_quantized_layers layers = {0};
    bool ok = true;
    for (size_t i = 0; i < containers->list.count && ok; i++)
        ok = !containers->list.items[i].is_state_dict ||
             sd_note_quantized(&layers, containers->list.items[i].node);
    *found = layers.has_narrow_weight;
    sd_map_free(&layers.marks);
    return ok;
}

sd_status sd_fail_no_state_dict(sd_error *err, const sd_containers *containers)
{
    return sd_fail_with(err, SD_CAUSE_NO_STATE_DICT, "%s: there is no model's state dict in %s",
                        containers->checkpoint->name,
                        containers->start.path ? sd_label(containers->start.path).text : "it");
}

static bool is_branch(const sd_node *key, const sd_node *value)
{
    sd_kind kind = sd_value_kind(value);
    return (kind == SD_KIND_DICT || kind == SD_KIND_MODULE) && !names_extra_state(key);
}

/* Whether the selection is dicts within dicts, of which several hold weights, and nothing else. */
static bool is_nested_model(const sd_containers *containers)
{
    size_t with_weights = 0;
    if (!containers->start.path || sd_value_kind(containers->start.node) != SD_KIND_DICT)
        return false;
    for (size_t c = 0; c < containers->list.count; c++) {
        const sd_container *container = &containers->list.items[c];
        bool has_weights = container->is_state_dict;
        if (!container->holds_tensors || container->in_state_dict)
            continue;
        if (container->in_optimizer || container->is_auxiliary || container->has_optimizer ||
            !is_branch(container->path->key, container->node))
            return false;
        for (size_t i = 0; i < sd_value_count(container->node) && !has_weights; i++) {
            const sd_node *value = sd_value_at(container->node, i);
            has_weights = sd_node_tensor(value) != NULL;
            if (!has_weights && !sd_members(value) && value->kind != SD_NODE_NONE)
                return false;
        }
        with_weights += has_weights;
    }
    return with_weights > 1;
}

typedef struct joiner {
    sd_containers *containers;
    sd_walk walk;
    sd_nodes entries;
    sd_map keys;
} joiner;

static sd_status add_joined(joiner *j, sd_error *err)
{
    sd_arena *arena = &j->containers->arena;
    sd_text name = sd_text_of("");
    for (const sd_path *at = j->walk.path; at != j->containers->start.path; at = at->parent) {
        char number[64];
        sd_text step = sd_is_string(at->key)
                           ? at->key->text
                           : sd_text_of(sd_value_describe(at->key, number, sizeof number));
        if (at != j->walk.path)
            name = (sd_text){sd_arena_join(arena, sd_text_of("."), name), name.size + 1};
        name =
            (sd_text){name.data ? sd_arena_join(arena, step, name) : NULL, step.size + name.size};
        if (!name.data)
            return sd_fail_memory(err);
        if (sd_spend(&j->walk.budget, name.size, err) != SD_OK)
            return SD_ERR_LIMIT;
    }
    sd_node *key = sd_make_loose_string(arena, name);
    const size_t *first = key ? sd_map_put(&j->keys, key->text, j->entries.count) : NULL;
    if (first && *first != j->entries.count) {
        sd_error_fill(err, SD_ERR_CONFLICT, "%s: two of its nested keys would both become '%s'",
                      j->containers->checkpoint->name, name.data);
        sd_advise(err, "Select one of the dicts within it.");
        return SD_ERR_CONFLICT;
    }
    return first && SD_PUSH(&j->entries, key) && SD_PUSH(&j->entries, (sd_node *)j->walk.value)
               ? SD_OK
               : sd_fail_memory(err);
}

static sd_status join_nested(sd_model *model, sd_containers *containers, sd_error *err)
{
    joiner j = {.containers = containers};
    sd_status status = SD_OK;
    sd_walk_start(&j.walk, containers->checkpoint, &containers->start, &containers->arena);
    for (; status == SD_OK && j.walk.value; sd_walk_next(&j.walk)) {
        status = sd_walk_count(&j.walk, err);
        const sd_node *key = j.walk.path->key;
        if (status != SD_OK || sd_walk_in_cycle(&j.walk))
            continue;
        if (j.walk.levels.count == 0 || is_branch(key, j.walk.value))
            status = sd_walk_enter_members(&j.walk, sd_true_entries(j.walk.value), NULL, err);
        else if (j.walk.value->kind != SD_NODE_NONE || names_extra_state(key))
            status = add_joined(&j, err);
    }
    sd_node **items =
        sd_arena_copy(&containers->arena, j.entries.items, j.entries.count * sizeof *items);
    *model = (sd_model){&containers->list.items[0],
                        sd_make_loose_dict(&containers->arena, items, j.entries.count / 2), true};
    sd_walk_free(&j.walk);
    free(j.entries.items);
    sd_map_free(&j.keys);
    return status != SD_OK || (items && model->entries) ? status : sd_fail_memory(err);
}

static sd_status choose_only(const sd_container **only, const sd_containers *containers,
                             sd_error *err)
{
    sd_choices choices = {0};
    for (size_t i = 0; i < containers->list.count; i++) {
        if (!containers->list.items[i].is_state_dict)
            continue;
        *only = &containers->list.items[i];
        char path[sizeof choices.names + 8];
        sd_path_text((*only)->path, path, sizeof path);
        sd_choices_add(&choices, path, strlen(path));
    }
    if (choices.count == 0)
        return sd_never_ok(sd_fail_no_state_dict(err, containers));
    if (choices.count == 1)
        return SD_OK;
    sd_error_fill_cause(err, SD_CAUSE_SEVERAL_STATE_DICTS, "%s: it holds %zu state dicts",
                        containers->checkpoint->name, choices.count);
    sd_advise(err, "Select one of them: %s", sd_choices_text(&choices, "'"));
    sd_error_offer(err, &choices);
    return SD_ERR_AMBIGUOUS;
}

sd_status sd_choose_model(sd_model *model, sd_containers *containers, sd_error *err)
{
    size_t found = sd_find_state_dicts(containers);
    if (found == SD_ABSENT)
        return sd_fail_memory(err);
    const sd_node *start = containers->start.node;
    *model = (sd_model){.container = containers->list.items};
    bool empty = sd_value_kind(start) == SD_KIND_DICT && sd_value_count(start) == 0;
    /* What the caller selected needs no guessing. */
    bool selected = containers->start.path && found > 0 && model->container->is_state_dict;
    if (!empty && !selected && is_nested_model(containers))
        return join_nested(model, containers, err);
    sd_status status = empty || selected ? SD_OK : choose_only(&model->container, containers, err);
    if (status == SD_OK)
        model->entries = sd_true_entries(model->container->node);
    return status;
}
