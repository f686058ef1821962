#include "edit/recipe/apply.h"

#include "edit/data/model_config.h"

#include <stdio.h>

static sd_status read_config(sd_applying *a, sd_error *err)
{
    if (a->has_read_config)
        return SD_OK;
    a->has_read_config = true;
    return a->config_path ? sd_read_settings(&a->config, a->config_path, err)
                          : sd_read_model_config(&a->config, a->edit.checkpoint, err);
}

sd_status sd_step_number(int64_t *number, sd_applying *a, const char *field, const json_t *value,
                         int64_t least, sd_error *err)
{
    sd_status status = json_is_string(value) ? read_config(a, err) : SD_OK;
    if (status != SD_OK || !value)
        return status;
    if (sd_evaluate_size(number, value, a->config) != SD_SIZE_OK)
        return sd_fail_with(
            err, SD_CAUSE_NO_CONFIG, "%s: %s: \"%s\" is \"%s\", but %s", a->edit.checkpoint->name,
            a->weights.context, field, json_string_value(value),
            a->config ? "the configuration gives no whole number for that"
                      : "there is no config.json or params.json beside the weights");
    return *number >= least ? SD_OK
                            : sd_weights_fail(&a->weights, err, SD_ERR_CONFLICT, SD_CHECK_STEP,
                                              "\"%s\" cannot be %" PRId64, field, *number);
}

sd_status sd_step_check_shape(sd_applying *a, sd_text key, const sd_tensor *tensor, sd_error *err)
{
    const json_t *shape = json_object_get(a->step->json, "shape");
    sd_status status = shape ? read_config(a, err) : SD_OK;
    if (status != SD_OK || !shape || !tensor)
        return status;
    char text[300];
    sd_line wanted = sd_line_start(text, sizeof text);
    bool fits = json_array_size(shape) == tensor->rank;
    for (size_t d = 0; d < json_array_size(shape); d++) {
        int64_t size;
        bool is_known = sd_evaluate_size(&size, json_array_get(shape, d), a->config) == SD_SIZE_OK;
        fits = fits && (!is_known || size == tensor->shape[d]);
        sd_line_printf(&wanted, "%s", d ? ", " : "");
        if (is_known)
            sd_line_printf(&wanted, "%" PRId64, size);
        else
            sd_line_printf(&wanted, "any");
    }
    return fits ? SD_OK
                : sd_weights_fail(&a->weights, err, SD_ERR_CONFLICT,
                                  "Check that the checkpoint is whole, is not converted already, "
                                  "and has its own configuration.",
                                  "%s should have the shape [%s]", sd_named_label(key, tensor).text,
                                  sd_line_finish(&wanted));
}

/* The placeholder that only one side of a stack or an unstack has. */
static size_t index_placeholder(const sd_step *step)
{
    return (size_t)__builtin_ctz(step->from.items[0].placeholders ^ step->to.items[0].placeholders);
}

sd_status sd_step_name(sd_applying *a, sd_named *entry, const sd_match *match, size_t which,
                       int64_t index, sd_error *err)
{
    const sd_step *step = a->step;
    const sd_pattern *from = &step->from.items[step->op == SD_OP_JOIN ? match->place : 0];
    sd_binding binding;
    char digits[24];
    sd_pattern_match(&binding, from, &step->placeholders, match->key, &(uint64_t){0});
    if (step->op == SD_OP_UNSTACK)
        binding.values[index_placeholder(step)] =
            (sd_text){digits, (size_t)snprintf(digits, sizeof digits, "%" PRId64, index)};
    sd_text key = sd_pattern_fill(&a->weights.pool.arena, &step->to.items[which],
                                  &step->placeholders, &binding);
    if (!key.data)
        return sd_fail_memory(err);
    sd_status status = sd_spend_on_path(&a->edit.budget, key.size, err);
    if (status == SD_OK && sd_map_find(&a->weights.by_key, key))
        return sd_weights_fail(&a->weights, err, SD_ERR_CONFLICT, SD_CHECK_STEP,
                               "'%s' would become '%s', and another entry has that key",
                               match->key.data, key.data);
    return status == SD_OK ? sd_weights_rename(&a->weights, entry, key, err) : status;
}

/* Matches with one new key make a group. */
static sd_status add_match(sd_applying *a, sd_map *groups, sd_match match,
                           const sd_binding *binding, sd_error *err)
{
    const sd_step *step = a->step;
    if (step->op == SD_OP_STACK &&
        !sd_text_to_number(binding->values[index_placeholder(step)], &match.place))
        return SD_OK;
    if (step->op == SD_OP_JOIN || step->op == SD_OP_STACK) {
        sd_text key =
            sd_pattern_fill(&a->weights.pool.arena, step->to.items, &step->placeholders, binding);
        const size_t *first = key.data ? sd_map_put(groups, key, match.group) : NULL;
        if (!first)
            return sd_fail_memory(err);
        match.group = *first;
    }
    sd_status status = step->op == SD_OP_RENAME || step->op == SD_OP_DROP
                           ? SD_OK
                           : sd_weights_need_tensor(&a->weights, match.entry, err);
    sd_weights_remove(&a->weights, match.entry);
    return status != SD_OK || SD_PUSH(&a->matches, match) ? status : sd_fail_memory(err);
}

static sd_status find_matches(sd_applying *a, sd_error *err)
{
    const sd_step *step = a->step;
    sd_map groups = {0};
    sd_status status = SD_OK;
    a->matches.count = 0;
    for (sd_named *entry = NULL;
         status == SD_OK && (entry = sd_weights_next(&a->weights, entry));) {
        for (size_t i = 0; i < step->from.count && entry->key.data && status == SD_OK; i++) {
            sd_binding binding;
            uint64_t steps;
            if (sd_pattern_match(&binding, &step->from.items[i], &step->placeholders, entry->key,
                                 &steps))
                status = add_match(a, &groups, (sd_match){entry, entry->key, a->matches.count, i},
                                   &binding, err);
            else if (steps == UINT64_MAX)
                status =
                    sd_weights_fail(&a->weights, err, SD_ERR_CONFLICT, "Use fewer placeholders.",
                                    "there are too many ways to try '%s' on '%s'",
                                    step->from.items[i].text, entry->key.data);
        }
    }
    sd_map_free(&groups);
    return status;
}

static int by_group(const void *left, const void *right)
{
    const sd_match *a = left;
    const sd_match *b = right;
    if (a->group != b->group)
        return a->group < b->group ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

static sd_status run_groups(sd_applying *a, sd_error *err)
{
    sd_match *all = a->matches.items;
    sd_status status = SD_OK;
    qsort(all, a->matches.count, sizeof *all, by_group);
    for (size_t first = 0, end = 0; first < a->matches.count && status == SD_OK; first = end) {
        while (end < a->matches.count && all[end].group == all[first].group)
            end++;
        status = sd_run_step(a, all + first, end - first, err);
    }
    const char *guess = json_string_value(json_object_get(a->step->json, "guess"));
    sd_change change = {SD_CHANGE_GUESSED, .count = a->step->number};
    return status != SD_OK || !guess ||
                   sd_changes_add(a->edit.options.changes, change, sd_text_of(guess),
                                  sd_text_of(""))
               ? status
               : sd_fail_memory(err);
}

/* Shows the key that starts most like the pattern, which is often the one that was meant. */
static sd_status fail_unmatched(sd_applying *a, const sd_step *step, sd_error *err)
{
    const char *pattern = step->from.items[0].text;
    const sd_named *closest = NULL;
    size_t best = 0;
    for (const sd_named *entry = NULL; (entry = sd_weights_next(&a->weights, entry));) {
        size_t common = 0;
        while (pattern[common] && pattern[common] == entry->key.data[common])
            common++;
        closest = !closest || common > best ? entry : closest;
        best = sd_max(best, common);
    }
    return sd_weights_fail(
        &a->weights, err, SD_ERR_NOT_FOUND, SD_CHECK_STEP, "'%s' matches no key%s%s", pattern,
        closest ? "; at that step the keys are like " : "", closest ? SD_LABEL(closest) : "");
}

static sd_status apply_step(sd_applying *a, const sd_step *step, sd_error *err)
{
    const json_t *type = json_object_get(step->json, "model_type");
    sd_status status = type ? read_config(a, err) : SD_OK;
    if (status != SD_OK || (type && !json_equal(type, json_object_get(a->config, "model_type"))))
        return status;
    a->step = step;
    status = find_matches(a, err);
    if (status == SD_OK && a->matches.count > 0)
        return run_groups(a, err);
    return status != SD_OK || json_is_true(json_object_get(step->json, "optional"))
               ? status
               : fail_unmatched(a, step, err);
}

static sd_status apply_steps(sd_applying *a, bool reverse, sd_error *err)
{
    const sd_recipe *recipe = a->recipe;
    sd_status status = SD_OK;
    for (size_t i = 0; i < recipe->steps.count && status == SD_OK; i++) {
        const sd_step *step = &recipe->steps.items[reverse ? recipe->steps.count - 1 - i : i];
        snprintf(a->weights.context, sizeof a->weights.context, "step %zu of %.300s (%s%s)",
                 step->number, recipe->name, sd_op_name(step->op), reverse ? ", reversed" : "");
        sd_step inverse;
        const char *fault = reverse ? sd_invert_step(&inverse, step) : NULL;
        status = fault ? sd_weights_fail(&a->weights, err, SD_ERR_UNSUPPORTED,
                                         "Write a recipe for the way back.",
                                         "the step of '%s' has no inverse, since %s",
                                         step->from.items[0].text, fault)
                       : apply_step(a, reverse ? &inverse : step, err);
    }
    a->step = NULL;
    a->weights.context[0] = '\0';
    if (status != SD_OK || a->weights.changed || recipe->steps.count == 0)
        return status;
    return sd_weights_fail(&a->weights, err, SD_ERR_NOT_FOUND,
                           "Check that the recipe is meant for this checkpoint.",
                           "no step of %s matches a key", recipe->name);
}

static bool is_changed(const sd_named *entry)
{
    return entry->how || !entry->key.data || !sd_text_equal(entry->key, entry->old_key);
}

/* What the keys of a weight's scales start with, if the weight has this key. */
static sd_text home_of_scales(const sd_named *weight, sd_text key)
{
    return weight->part == SD_SCALED_WEIGHT ? sd_layer_of(key) : key;
}

/* A step that rearranges the scale is the user's word that it fits the weight. */
static bool is_parted(const sd_named *weight, const sd_named *scale)
{
    if (scale->how || !scale->key.data)
        return false;
    return !weight->key.data ||
           !sd_text_equal(home_of_scales(weight, weight->key), sd_layer_of(scale->key)) ||
           (weight->how && (!scale->tensor || scale->tensor->count > 1));
}

/* A recipe that is written for plain weights would part a quantized one from its scales. */
static sd_status check_scales(sd_weights *w, sd_error *err)
{
    sd_map weights = {0};
    sd_status status = SD_OK;
    for (size_t i = 0; i < w->all.count && status == SD_OK; i++) {
        const sd_named *e = w->all.items[i];
        if (e->part != SD_SCALED_WEIGHT && e->part != SD_PACKED_WEIGHT)
            continue;
        w->out_of_memory |= !sd_map_put(&weights, home_of_scales(e, e->old_key), i);
        if (w->has_table_of_scales ? is_changed(e) : e->how && e->part == SD_PACKED_WEIGHT)
            status = sd_fail_with(err, SD_CAUSE_SCALED_WEIGHT,
                                  "%s: the recipe changes '%s', which is a quantized weight",
                                  w->checkpoint->name, e->old_key.data);
    }
    for (const sd_named *e = NULL; status == SD_OK && (e = sd_weights_next(w, e));) {
        size_t index =
            e->part == SD_WEIGHT_SCALE ? sd_map_get(&weights, sd_layer_of(e->old_key)) : SD_ABSENT;
        if (index != SD_ABSENT && is_parted(w->all.items[index], e))
            status = sd_fail_with(
                err, SD_CAUSE_SCALED_WEIGHT, "%s: the recipe parts '%s' from its scale '%s'",
                w->checkpoint->name, w->all.items[index]->old_key.data, e->old_key.data);
    }
    sd_map_free(&weights);
    return status;
}

sd_status sd_checkpoint_apply_recipe(sd_checkpoint *checkpoint, const sd_recipe *recipe,
                                     const sd_recipe_options *how, const sd_edit_options *options,
                                     sd_error *err)
{
    sd_recipe_options own;
    if (sd_options_take(&own, sizeof own, how, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    sd_applying a = {.recipe = recipe, .config_path = own.config};
    sd_status status = sd_edit_start(&a.edit, checkpoint, options, err);
    if (status == SD_OK && own.config)
        status = read_config(&a, err);
    if (status == SD_OK)
        status = sd_weights_open_model(&a.weights, &a.edit.containers, err);
    if (status == SD_OK)
        status = apply_steps(&a, own.reverse, err);
    if (status == SD_OK)
        status = check_scales(&a.weights, err);
    if (status == SD_OK && a.weights.changed)
        status = sd_warn_of_optimizer(&a.edit, err);
    status = sd_weights_close(&a.weights, &a.edit, status, err);
    json_decref(a.config);
    free(a.matches.items);
    return sd_edit_finish(&a.edit, status, err);
}
