#include "compare/pair/diff.h"

#include <math.h>

sd_difference *sd_diff_add(sd_diff *diff, sd_difference_kind kind, const sd_path *path,
                           const sd_node *a, const sd_node *b)
{
    sd_difference difference = {kind, path, a, b, .max_abs = NAN, .max_rel = NAN};
    difference.rel_l2 = difference.cosine = NAN;
    difference.count = kind == SD_DIFFERENT_VALUE;
    return SD_PUSH(&diff->differences, difference)
               ? &diff->differences.items[diff->differences.count - 1]
               : NULL;
}

void sd_difference_set_tally(sd_difference *difference, const sd_tally *tally)
{
    difference->count = tally->count;
    difference->first_index = tally->count ? tally->first_index : 0;
    difference->nonfinite = tally->nonfinite;
    difference->max_abs = tally->max_abs < 0 ? NAN : tally->max_abs;
    difference->max_rel = tally->max_rel < 0 ? NAN : tally->max_rel;
}

static void clear(sd_diff *diff)
{
    for (size_t side = 0; side < 2; side++) {
        sd_containers_free(&diff->own_containers[side]);
        sd_checkpoint_free(diff->outlines[side].checkpoint);
        sd_containers_free(&diff->outlines[side].original);
    }
    sd_arena_free(&diff->arena);
    sd_map_free(&diff->prefixes);
    free(diff->differences.items);
    free(diff->not_checked.items);
    free(diff->pairs.items);
    free(diff->distances);
    free(diff->layers.items);
    free(diff->unchanged.items);
}

sd_status sd_same_values(bool *same, const sd_containers *containers, sd_budget *budget,
                         const sd_node *a, const sd_node *b, sd_error *err)
{
    sd_diff diff = {.containers = {containers, containers}, .budgets = {*budget, *budget}};
    sd_status status = a == b ? SD_OK : sd_diff_walk(&diff, a, b, NULL, err);
    if (status == SD_OK && diff.differences.count == 0)
        status = sd_diff_tensors(&diff, err);
    *budget = diff.budgets[0];
    *same = diff.differences.count == 0;
    clear(&diff);
    return status;
}

static sd_status start_side(sd_diff *diff, size_t side, const sd_checkpoint *checkpoint,
                            const char *selection, sd_error *err)
{
    sd_containers *containers = &diff->own_containers[side];
    sd_outline *outline = &diff->outlines[side];
    diff->containers[side] = containers;
    if (!diff->summary.by_hash)
        return sd_containers_find_all(containers, checkpoint, selection, err);
    sd_status status = sd_diff_outline(outline, checkpoint, selection, err);
    if (status == SD_OK)
        status = sd_containers_find_all(containers, outline->checkpoint, NULL, err);
    containers->start.path = outline->path;
    return status;
}

static sd_status refuse_tolerance(const sd_checkpoint *listing, sd_error *err)
{
    sd_error_fill(err, SD_ERR_UNSUPPORTED,
                  "%s: is a listing, and hashes cannot tell whether values are close",
                  listing->name);
    sd_advise(err, "Compare exactly and within one dtype, or compare the checkpoints themselves.");
    return SD_ERR_UNSUPPORTED;
}

/* The bytes that follow a checkpoint are among its unread parts already. */
static bool pass_over_attachments(sd_diff *diff, const sd_checkpoint *checkpoint,
                                  const char *selection)
{
    enum { NAME_SIZE = 256 };
    for (size_t i = 0; i < checkpoint->attachments.count && !(selection && selection[0]); i++) {
        const sd_attachment *attachment = &checkpoint->attachments.items[i];
        if (attachment->name.size == 0)
            continue;
        char *name = sd_arena_alloc(&diff->arena, NAME_SIZE);
        if (!name ||
            !SD_PUSH(&diff->not_checked, sd_attachment_omission(attachment, name, NAME_SIZE)))
            return false;
    }
    return true;
}

static sd_status compare(sd_diff *diff, const sd_checkpoint *a, const sd_checkpoint *b,
                         sd_error *err)
{
    const sd_diff_options *options = &diff->options;
    sd_containers *containers = diff->own_containers;
    if (options->tolerate && !(options->rtol >= 0 && options->atol >= 0))
        return sd_fail(err, SD_ERR_ARGUMENT, "a tolerance is negative or not a number");
    diff->tolerance = (sd_tolerance){options->tolerate, options->rtol, options->atol};
    diff->summary.by_hash = a->format == SD_FORMAT_LISTING || b->format == SD_FORMAT_LISTING;
    if (diff->summary.by_hash && (options->tolerate || options->across_dtypes))
        return refuse_tolerance(a->format == SD_FORMAT_LISTING ? a : b, err);
    sd_status status = start_side(diff, 0, a, options->selection_a, err);
    if (status == SD_OK)
        status = start_side(diff, 1, b, options->selection_b, err);
    if (status == SD_OK) {
        const sd_path *path =
            containers[0].start.path ? containers[0].start.path : containers[1].start.path;
        diff->budgets[0] = sd_budget_start(a);
        diff->budgets[1] = sd_budget_start(b);
        status = sd_diff_walk(diff, containers[0].start.node, containers[1].start.node, path, err);
    }
    if (status == SD_OK)
        status = sd_diff_tensors(diff, err);
    if (status == SD_OK && !(pass_over_attachments(diff, a, options->selection_a) &&
                             pass_over_attachments(diff, b, options->selection_b)))
        status = sd_fail_memory(err);
    status = sd_unless_changed(a, sd_unless_changed(b, status, err), err);
    return status != SD_OK || (sd_diff_sum_layers(diff) && sd_diff_judge(diff))
               ? status
               : sd_fail_memory(err);
}

sd_status sd_diff_new(sd_diff **out, const sd_checkpoint *a, const sd_checkpoint *b,
                      const sd_diff_options *options, sd_error *err)
{
    sd_diff *diff = *out = calloc(1, sizeof *diff);
    if (!diff)
        return sd_fail_memory(err);
    sd_status status = sd_options_take(&diff->options, sizeof diff->options, options, err);
    if (status == SD_OK)
        status = compare(diff, a, b, err);
    if (status != SD_OK) {
        sd_diff_free(diff);
        *out = NULL;
    }
    return status;
}

void sd_diff_free(sd_diff *diff)
{
    if (diff)
        clear(diff);
    free(diff);
}

size_t sd_diff_count(const sd_diff *diff)
{
    return diff ? diff->differences.count : 0;
}

const sd_difference *sd_diff_at(const sd_diff *diff, size_t index)
{
    return diff && index < diff->differences.count ? &diff->differences.items[index] : NULL;
}

const sd_omission *sd_diff_not_checked(const sd_diff *diff, size_t index)
{
    return diff && index < diff->not_checked.count ? &diff->not_checked.items[index] : NULL;
}

const sd_diff_summary *sd_diff_summarize(const sd_diff *diff)
{
    return diff ? &diff->summary : NULL;
}
