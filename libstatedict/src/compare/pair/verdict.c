/* Orders a diff's differences, and names the patterns among them that have a known cause. */
#include "compare/equal.h"
#include "compare/pair/diff.h"

#include <float.h>
#include <math.h>

typedef enum severity { STRUCTURE, DISTANCE, TENSOR_VALUE, OTHER_VALUE, PREFIX } severity;

bool sd_concerns_tensors(const sd_diff *diff, const sd_difference *d)
{
    return (d->a && (sd_comparable_tensor(d->a) || sd_holds_tensors(diff->containers[0], d->a))) ||
           (d->b && (sd_comparable_tensor(d->b) || sd_holds_tensors(diff->containers[1], d->b)));
}

static severity severity_of(const sd_diff *diff, const sd_difference *d)
{
    if (d->kind == SD_DIFFERENT_PREFIX)
        return PREFIX;
    if (!sd_concerns_tensors(diff, d))
        return OTHER_VALUE;
    if (d->kind != SD_DIFFERENT_VALUE)
        return STRUCTURE;
    bool is_float = sd_dtype_is(sd_tensor_dtype(sd_comparable_tensor(d->a)), SD_FAMILY_FLOAT);
    return diff->options.rank_by_distance && sd_comparable_tensor(d->a) && is_float ? DISTANCE
                                                                                    : TENSOR_VALUE;
}

typedef struct ranked {
    severity severity;
    double size;
    size_t order;
    sd_difference difference;
} ranked;

static int worse_first(const void *left, const void *right)
{
    const ranked *a = left;
    const ranked *b = right;
    if (a->severity != b->severity)
        return a->severity < b->severity ? -1 : 1;
    if (a->size != b->size)
        return a->size > b->size ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static bool sort(sd_diff *diff)
{
    size_t count = diff->differences.count;
    ranked *all = calloc(count + 1, sizeof *all);
    if (!all)
        return false;
    for (size_t i = 0; i < count; i++) {
        const sd_difference *d = &diff->differences.items[i];
        all[i] = (ranked){severity_of(diff, d), 0, i, *d};
        if (all[i].severity == TENSOR_VALUE)
            all[i].size = d->nonfinite || isnan(d->max_abs) ? INFINITY : d->max_abs;
        if (all[i].severity == DISTANCE)
            all[i].size = isnan(d->rel_l2) ? (d->nonfinite ? INFINITY : DBL_MAX) : d->rel_l2;
    }
    qsort(all, count, sizeof *all, worse_first);
    for (size_t i = 0; i < count; i++)
        diff->differences.items[i] = all[i].difference;
    free(all);
    return true;
}

typedef struct pattern {
    size_t other_values;
    size_t only_in[2];
    size_t weights_only_in[2];
    size_t other_tensors;
} pattern;

static pattern find_pattern(const sd_diff *diff)
{
    pattern p = {0};
    for (size_t i = 0; i < diff->differences.count; i++) {
        const sd_difference *d = &diff->differences.items[i];
        severity level = severity_of(diff, d);
        if (level == OTHER_VALUE) {
            p.other_values++;
        } else if (d->kind == SD_ONLY_IN_A || d->kind == SD_ONLY_IN_B) {
            p.only_in[d->kind == SD_ONLY_IN_B]++;
            p.weights_only_in[d->kind == SD_ONLY_IN_B] += sd_path_ends_in(d->path, "weight");
        } else if (level != PREFIX) {
            p.other_tensors++;
        }
    }
    p.other_tensors -= diff->statistics;
    return p;
}

static sd_verdict verdict_of(const sd_diff *diff)
{
    pattern p = find_pattern(diff);
    if (diff->differences.count == 0)
        return SD_VERDICT_EQUAL;
    if (diff->summary.tensors == 0 &&
        sd_holds_tensors(diff->containers[0], diff->containers[0]->start.node) &&
        sd_holds_tensors(diff->containers[1], diff->containers[1]->start.node) &&
        p.only_in[0] + p.only_in[1] + p.other_tensors > 0)
        return SD_VERDICT_NO_TENSOR_IN_COMMON;
    bool only_buffers_paired = diff->summary.tensors > 0 && !diff->parameter_paired;
    if (only_buffers_paired && p.weights_only_in[0] > 0 && p.only_in[1] == 0)
        return SD_VERDICT_B_LACKS_PARAMETERS;
    if (only_buffers_paired && p.weights_only_in[1] > 0 && p.only_in[0] == 0)
        return SD_VERDICT_A_LACKS_PARAMETERS;
    return sd_verdict_of((sd_difference_counts){
        diff->statistics, p.only_in[0] + p.only_in[1] + p.other_tensors, p.other_values});
}

bool sd_diff_judge(sd_diff *diff)
{
    diff->summary.verdict = verdict_of(diff);
    return sort(diff);
}
