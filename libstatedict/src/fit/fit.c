/* Follows torch.nn.Module.load_state_dict(), with what PyTorch's own layers add to it. */
#include "fit/fit.h"

#include <inttypes.h>

static bool add_misfit(sd_fit *fit, sd_misfit_kind kind, sd_text key, const char *reason)
{
    sd_misfit misfit = {kind, sd_arena_text(&fit->arena, key), key.size, reason};
    fit->totals.missing += kind == SD_MISFIT_MISSING;
    fit->totals.unexpected += kind == SD_MISFIT_UNEXPECTED;
    fit->totals.mismatched += kind == SD_MISFIT_MISMATCHED;
    return misfit.key && reason && SD_PUSH(&fit->misfits, misfit);
}

static void add_shape(sd_line *line, const char *verb, const sd_slot *slot)
{
    sd_line_printf(line, "%s [", verb);
    for (size_t d = 0; d < slot->rank; d++)
        sd_line_printf(line, "%s%" PRId64, d ? ", " : "", slot->shape[d]);
    sd_line_printf(line, "]");
}

/* NULL if memory ran out. */
static const char *mismatch_reason(sd_arena *arena, const sd_slot *needed, const sd_slot *value)
{
    static const char *const unusable[] = {[SD_SLOT_META] = "is a meta tensor, without data",
                                           [SD_SLOT_SPARSE] = "is not a dense tensor",
                                           [SD_SLOT_QUANTIZED] = "is quantized",
                                           [SD_SLOT_OTHER] = "is not a tensor"};
    char text[400];
    sd_line line = sd_line_start(text, sizeof text);
    if (value->is_placeholder)
        return "is an empty placeholder";
    if (value->is_slice != needed->is_slice)
        return value->is_slice ? "is one rank's slice"
                               : "is a plain tensor, needs one rank's slice";
    if (value->kind != SD_SLOT_TENSOR && value->kind != needed->kind)
        sd_line_printf(&line, "%s", unusable[value->kind]);
    else
        add_shape(&line, "is", value);
    add_shape(&line, needed->kind == SD_SLOT_SPARSE ? ", needs sparse" : ", needs", needed);
    if (sd_slot_is_transposed(needed, value))
        sd_line_printf(&line, ": it is transposed");
    return sd_arena_text(arena, sd_text_of(sd_line_finish(&line)));
}

/* BatchNorm requires its counter only if _metadata says that it was saved by version 2 or later. */
static bool may_be_absent(sd_text key, const sd_needs *values)
{
    static const char counter[] = ".num_batches_tracked";
    bool at_root = sd_text_is(key, counter + 1);
    if (!at_root && !sd_text_ends(key, counter))
        return false;
    sd_text module = {key.data, at_root ? 0 : key.size - strlen(counter)};
    return sd_map_get(&values->versions, module) == SD_ABSENT;
}

static void count_tensor(uint64_t *tensors, uint64_t *elements, const sd_slot *slot)
{
    *tensors += sd_slot_has_shape(slot);
    if (__builtin_add_overflow(*elements, slot->elements, elements))
        *elements = UINT64_MAX;
}

static bool judge_need(sd_fit *fit, const sd_slot *needed, const sd_needs *values, size_t source)
{
    sd_fit_summary *totals = &fit->totals;
    count_tensor(&totals->needed_tensors, &totals->needed_elements, needed);
    if (source == SD_ABSENT && may_be_absent(needed->key, values)) {
        fit->untracked++;
        return true;
    }
    if (source == SD_ABSENT)
        return add_misfit(fit, SD_MISFIT_MISSING, needed->key, "");
    const sd_slot *value = &values->slots.items[source];
    totals->partial += sd_slot_is_partial(value) && !sd_slot_accepts(needed, value);
    if (!sd_slot_accepts(needed, value))
        return add_misfit(fit, SD_MISFIT_MISMATCHED, needed->key,
                          mismatch_reason(&fit->arena, needed, value));
    count_tensor(&totals->loaded_tensors, &totals->loaded_elements, needed);
    totals->subclasses += needed->is_subclass != value->is_subclass;
    return true;
}

/* Tied names are one parameter, so loading any of them loads all. */
static bool count_tied(sd_fit *fit, const sd_needs *values, const sd_needs *needs,
                       const size_t *sources)
{
    const sd_slot *slots = needs->slots.items;
    bool *loads = calloc(needs->slots.count + 1, sizeof *loads);
    for (size_t i = 0; loads && i < needs->slots.count; i++)
        loads[slots[i].tie ? slots[i].tie - 1 : i] |=
            sources[i] != SD_ABSENT && sd_slot_accepts(&slots[i], &values->slots.items[sources[i]]);
    for (size_t i = 0; loads && i < needs->slots.count; i++) {
        if (sources[i] != SD_ABSENT || !loads[slots[i].tie ? slots[i].tie - 1 : i] ||
            may_be_absent(slots[i].key, values))
            continue;
        fit->totals.tied++;
        count_tensor(&fit->totals.loaded_tensors, &fit->totals.loaded_elements, &slots[i]);
    }
    bool ok = loads != NULL;
    free(loads);
    return ok;
}

static bool judge(sd_fit *fit, const sd_needs *values, const sd_needs *needs)
{
    size_t *sources = calloc(needs->slots.count + 1, sizeof *sources);
    bool *expected = calloc(values->slots.count + 1, sizeof *expected);
    bool ok = sources && expected && sd_find_sources(sources, needs, values);
    for (size_t i = 0; i < needs->slots.count && ok; i++) {
        ok = judge_need(fit, &needs->slots.items[i], values, sources[i]);
        if (sources[i] != SD_ABSENT)
            expected[sources[i]] = true;
    }
    for (size_t i = 0; i < values->slots.count && ok; i++) {
        const sd_slot *value = &values->slots.items[i];
        if (expected[i] || sd_may_be_unlisted(needs, value))
            continue;
        fit->totals.partial += sd_slot_is_partial(value);
        fit->totals.flat_parameters += sd_is_flat_parameter(value);
        ok = add_misfit(fit, SD_MISFIT_UNEXPECTED, value->key, "");
    }
    ok = ok && count_tied(fit, values, needs, sources);
    free(sources);
    free(expected);
    fit->totals.not_checked = sd_max(values->hidden_weights, needs->hidden_weights);
    fit->totals.needs_extraction = values->needs_extraction;
    fit->totals.selection = sd_arena_text(&fit->arena, sd_text_of(values->selection));
    return ok && fit->totals.selection;
}

sd_status sd_fit_new(sd_fit **out, const sd_checkpoint *checkpoint, const char *selection,
                     const sd_needs *needs, sd_error *err)
{
    sd_needs *values;
    *out = NULL;
    sd_status status = sd_needs_borrow(&values, checkpoint, selection, err);
    if (status != SD_OK)
        return status;
    sd_fit *fit = calloc(1, sizeof *fit);
    if (fit && judge(fit, values, needs))
        *out = fit;
    else
        sd_fit_free(fit);
    sd_needs_free(values);
    return *out ? SD_OK : sd_fail_memory(err);
}

void sd_fit_free(sd_fit *fit)
{
    if (!fit)
        return;
    free(fit->misfits.items);
    sd_arena_free(&fit->arena);
    sd_buffer_free(&fit->report);
    free(fit);
}

size_t sd_fit_count(const sd_fit *fit)
{
    return fit ? fit->misfits.count : 0;
}

const sd_misfit *sd_fit_at(const sd_fit *fit, size_t index)
{
    return fit && index < fit->misfits.count ? &fit->misfits.items[index] : NULL;
}

const sd_fit_summary *sd_fit_summarize(const sd_fit *fit)
{
    return fit ? &fit->totals : NULL;
}
