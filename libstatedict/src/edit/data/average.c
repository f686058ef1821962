#include "edit/data/lora_config.h"
#include "edit/data/model_config.h"
#include "edit/data/weights.h"
#include "numeric/arithmetic.h"
#include "tensor/lazy/summed.h"

#include <statedict/weights.h>

#include <math.h>

static const char MUST_AGREE[] = "Only checkpoints of one model can be averaged. Rename or remove "
                                 "what differs first.";

/* Each array has the edited checkpoint first, and then the others. */
typedef struct averager {
    sd_edit edit;
    size_t count;
    sd_containers *containers; /* its first is unused, as the edit has that */
    sd_weights *weights;
    const sd_tensor **terms;
    double *factors;
    double divisor;
    const char *how;
} averager;

static size_t count_state_dicts(const sd_containers *containers)
{
    size_t count = 0;
    for (size_t i = 0; i < containers->list.count; i++)
        count += containers->list.items[i].is_state_dict;
    return count;
}

static sd_status find_state_dicts(averager *a, size_t index, const sd_checkpoint *other,
                                  const char *selection, sd_error *err)
{
    sd_containers *containers = &a->containers[index];
    sd_status status = sd_need_whole_model(other, err);
    if (status == SD_OK)
        status = sd_containers_find(containers, other, selection, err);
    if (status != SD_OK)
        return status;
    size_t found = sd_find_state_dicts(containers);
    size_t wanted = count_state_dicts(&a->edit.containers);
    if (found == SD_ABSENT)
        return sd_fail_memory(err);
    if (found == 0)
        return sd_fail_no_state_dict(err, containers);
    if (found == wanted)
        return SD_OK;
    sd_error_fill(err, SD_ERR_CONFLICT, "%s: its number of state dicts is %zu, but %zu in %s",
                  other->name, found, wanted, a->edit.checkpoint->name);
    sd_advise(err, "Select the one that you mean.");
    return SD_ERR_CONFLICT;
}

static sd_status open_partner(averager *a, size_t index, const sd_container *own, sd_error *err)
{
    const sd_containers *containers = &a->containers[index];
    bool is_only = count_state_dicts(containers) == 1;
    for (size_t i = 0; i < containers->list.count; i++) {
        const sd_container *other = &containers->list.items[i];
        if (other->is_state_dict &&
            (is_only || strcmp(sd_label(other->path).text, sd_label(own->path).text) == 0)) {
            sd_weights_open(&a->weights[index], containers, other);
            return SD_OK;
        }
    }
    sd_error_fill(err, SD_ERR_CONFLICT, "%s: it has no state dict at %s, as %s has",
                  containers->checkpoint->name, sd_label(own->path).text, a->edit.checkpoint->name);
    sd_advise(err, "%s", MUST_AGREE);
    return SD_ERR_CONFLICT;
}

static sd_status check_keys(sd_weights *one, sd_weights *other, sd_error *err)
{
    for (const sd_named *entry = NULL; (entry = sd_weights_next(one, entry));) {
        if (!sd_weights_find(other, entry->key, ""))
            return sd_weights_fail(other, err, SD_ERR_CONFLICT, MUST_AGREE,
                                   "it lacks '%s', which %s has", entry->key.data,
                                   one->checkpoint->name);
    }
    return SD_OK;
}

static sd_family family_of(const sd_tensor *tensor)
{
    return sd_dtype_describe(tensor->dtype)->family;
}

static sd_status check_term(const averager *a, const sd_named *own, const sd_weights *w,
                            const sd_named *entry, sd_error *err)
{
    bool is_float = entry->tensor && family_of(entry->tensor) == SD_FAMILY_FLOAT;
    bool is_scaled = entry->part == SD_PACKED_WEIGHT || entry->part == SD_SCALED_WEIGHT;
    sd_status status = is_float || is_scaled ? sd_weights_need_floats(w, entry, err)
                                             : sd_weights_need_tensor(w, entry, err);
    if (status != SD_OK || !own->tensor || !entry->tensor)
        return status;
    if (sd_is_placeholder(entry->key_node, entry->tensor))
        return sd_weights_fail(w, err, SD_ERR_CONFLICT, "Merge the files of all ranks first.",
                               "'%s' is " SD_PLACEHOLDER_REASON, entry->key.data);
    if (sd_tensor_same_shape(own->tensor, entry->tensor) &&
        family_of(own->tensor) == family_of(entry->tensor))
        return SD_OK;
    return sd_weights_fail(w, err, SD_ERR_CONFLICT, MUST_AGREE,
                           "it has %s of %s, but %s has %s of %s", SD_LABEL(entry),
                           sd_dtype_name(entry->tensor->dtype), a->edit.checkpoint->name,
                           SD_LABEL(own), sd_dtype_name(own->tensor->dtype));
}

/* Extra state and plain values are not averaged. Weights that cannot be must not pass for them. */
static bool is_weight(const sd_named *entry)
{
    return sd_node_tensor(entry->value) || sd_value_subclass(entry->value) ||
           sd_ends_in_component(entry->key, "_packed_params");
}

static sd_status average_entry(averager *a, sd_named *own, sd_error *err)
{
    sd_weights *w = &a->weights[0];
    bool any = false;
    for (size_t i = 0; i < a->count; i++)
        any |= is_weight(sd_weights_find(&a->weights[i], own->key, ""));
    for (size_t i = 0; i < a->count && any; i++) {
        const sd_named *entry = sd_weights_find(&a->weights[i], own->key, "");
        sd_status status = check_term(a, own, &a->weights[i], entry, err);
        if (status != SD_OK)
            return status;
        a->terms[i] = entry->tensor;
    }
    if (!any || !own->tensor || !sd_can_round_to(sd_dtype_describe(own->tensor->dtype)->scalar))
        return SD_OK;
    const sd_tensor **sum = sd_pool_result(&w->pool, "sum", 0, a->terms, a->count);
    if (sum && !*sum)
        *sum = sd_pool_wrap(&w->pool, own->tensor, own->tensor->dtype,
                            sd_sum_bytes(a->terms, a->factors, a->count, a->divisor));
    own->is_lossy = true;
    return sd_weights_set(w, own, sum ? *sum : NULL, a->how, err);
}

static sd_status average_dict(averager *a, const sd_container *own, sd_error *err)
{
    sd_weights *w = &a->weights[0];
    sd_status status = SD_OK;
    memset(a->weights, 0, a->count * sizeof *a->weights);
    sd_weights_open(w, &a->edit.containers, own);
    for (size_t i = 1; i < a->count && status == SD_OK; i++) {
        status = open_partner(a, i, own, err);
        if (status == SD_OK)
            status = check_keys(w, &a->weights[i], err);
        if (status == SD_OK)
            status = check_keys(&a->weights[i], w, err);
    }
    for (sd_named *entry = NULL;
         status == SD_OK && !w->out_of_memory && (entry = sd_weights_next(w, entry));)
        status = average_entry(a, entry, err);
    for (size_t i = 1; i < a->count; i++)
        status = sd_weights_free(&a->weights[i], status, err);
    return sd_weights_close(w, &a->edit, status, err);
}

static sd_status read_adapter_config(json_t **config, const sd_checkpoint *checkpoint,
                                     sd_error *err)
{
    char *path;
    *config = NULL;
    sd_status status = sd_find_beside(&path, checkpoint, "adapter_config.json", err);
    if (path)
        status = sd_read_settings(config, path, err);
    free(path);
    return status;
}

/* The factors of an adapter mean nothing without its scale. */
static sd_status compare_scales(const sd_checkpoint *own, const sd_checkpoint *other, sd_error *err)
{
    static const char *const names[] = {"lora_alpha", "alpha_pattern", "use_rslora"};
    json_t *configs[2] = {0};
    sd_status status = read_adapter_config(&configs[0], own, err);
    if (status == SD_OK)
        status = read_adapter_config(&configs[1], other, err);
    for (size_t i = 0; i < SD_COUNT_OF(names) && status == SD_OK; i++) {
        const json_t *a = json_object_get(configs[0], names[i]);
        const json_t *b = json_object_get(configs[1], names[i]);
        if (!a || !b || json_equal(a, b) ||
            (json_is_number(a) && json_number_value(a) == json_number_value(b)))
            continue;
        status = sd_fail(err, SD_ERR_CONFLICT, "%s: its adapter has another %s than that of %s",
                         other->name, names[i], own->name);
        sd_advise(err, "Merge each adapter into its base, and average the results.");
    }
    json_decref(configs[0]);
    json_decref(configs[1]);
    return status;
}

static sd_status prepare(averager *a, const sd_checkpoint *const *others,
                         const sd_average_options *how, sd_error *err)
{
    a->containers = calloc(a->count, sizeof *a->containers);
    a->weights = calloc(a->count, sizeof *a->weights);
    a->terms = calloc(a->count, sizeof *a->terms);
    a->factors = calloc(a->count, sizeof *a->factors);
    if (!a->containers || !a->weights || !a->terms || !a->factors)
        return sd_fail_memory(err);
    a->divisor = how->factors ? 1 : (double)a->count;
    a->how = how->factors ? "weighted sum" : "mean";
    sd_status status = sd_need_whole_model(a->edit.checkpoint, err);
    if (status == SD_OK)
        status = sd_edit_mark_state_dicts(&a->edit, err);
    for (size_t i = 0; i < a->count && status == SD_OK; i++) {
        a->factors[i] = how->factors ? how->factors[i ? i - 1 : a->count - 1] : 1;
        if (!isfinite(a->factors[i]))
            status = sd_fail(err, SD_ERR_ARGUMENT, "a factor of the sum is not finite");
        else if (i > 0)
            status = find_state_dicts(a, i, others[i - 1], how->selection, err);
        if (status == SD_OK && i > 0)
            status = compare_scales(a->edit.checkpoint, others[i - 1], err);
    }
    return status;
}

sd_status sd_checkpoint_average(sd_checkpoint *checkpoint, const sd_checkpoint *const *others,
                                size_t count, const sd_average_options *how,
                                const sd_edit_options *options, sd_error *err)
{
    sd_average_options own;
    if (sd_options_take(&own, sizeof own, how, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    averager a = {.count = count + 1};
    sd_status status = sd_edit_start(&a.edit, checkpoint, options, err);
    if (status == SD_OK)
        status = prepare(&a, others, &own, err);
    for (size_t i = 0; i < a.edit.containers.list.count && status == SD_OK; i++) {
        if (a.edit.containers.list.items[i].is_state_dict)
            status = average_dict(&a, &a.edit.containers.list.items[i], err);
    }
    for (size_t i = 1; a.containers && i < a.count; i++)
        sd_containers_free(&a.containers[i]);
    free(a.containers);
    free(a.weights);
    free(a.terms);
    free(a.factors);
    return sd_edit_finish(&a.edit, status, err);
}
