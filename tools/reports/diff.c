#include "reports/diff.h"

#include "common/messages.h"
#include "common/terminal.h"
#include "common/text.h"
#include "reports/omissions.h"

#include <inttypes.h>
#include <math.h>

enum { VALUE_WIDTH = 34 };

void position_of(int64_t position[SD_MAX_RANK], const sd_tensor *tensor, uint64_t index)
{
    for (size_t d = sd_tensor_rank(tensor); d-- > 0;) {
        uint64_t size = (uint64_t)sd_tensor_shape(tensor)[d];
        position[d] = size ? (int64_t)(index % size) : 0;
        index /= size ? size : 1;
    }
}

static const char *prefix_text(const sd_difference *d)
{
    if (d->prefix_a[0] && d->prefix_b[0])
        return formatted("A's keys have the prefix %s where B's have %s", d->prefix_a, d->prefix_b);
    return formatted("%s's keys have the prefix %s", d->prefix_a[0] ? "A" : "B",
                     d->prefix_a[0] ? d->prefix_a : d->prefix_b);
}

static const char *add_clause(const char *text, uint64_t count, const char *noun, const char *one,
                              const char *many)
{
    if (count == 0)
        return text;
    return formatted("%s%s%s %s", text, text[0] ? "; " : "", counted(count, noun),
                     count == 1 ? one : many);
}

static const char *counts_text(const sd_diff *diff)
{
    const sd_diff_summary *summary = sd_diff_summarize(diff);
    uint64_t only_in[2] = {0};
    uint64_t others = 0;
    for (size_t i = 0; i < sd_diff_count(diff); i++) {
        const sd_difference *d = sd_diff_at(diff, i);
        if (d->kind == SD_ONLY_IN_A || d->kind == SD_ONLY_IN_B)
            only_in[d->kind == SD_ONLY_IN_B]++;
        else if (d->kind != SD_DIFFERENT_PREFIX)
            others++;
    }
    const char *text = "";
    if (summary->different_tensors > 0)
        text = formatted("%s of %s %s", count_text(summary->different_tensors),
                         counted(summary->tensors, "tensor"),
                         summary->different_tensors == 1 ? "differs" : "differ");
    text = add_clause(text, only_in[0], "key", "is only in A", "are only in A");
    text = add_clause(text, only_in[1], "key", "is only in B", "are only in B");
    others -= others < summary->different_tensors ? others : summary->different_tensors;
    return add_clause(text, others, "other value", "differs", "differ");
}

static const char *equal_text(const sd_diff_summary *summary)
{
    if (summary->tensors == 0)
        return "equal, but no tensor was compared";
    const char *text = formatted("%s: %s, %s",
                                 summary->tolerated   ? "equal within the tolerance"
                                 : summary->excused   ? "equal"
                                 : summary->converted ? "equal in value"
                                 : summary->by_hash   ? "equal, by SHA-256"
                                                      : "equal, bit for bit",
                                 counted(summary->tensors, "tensor"), size_text(summary->bytes));
    return summary->excused ? formatted("%s, apart from %s", text,
                                        counted(summary->excused, "BatchNorm statistic"))
                            : text;
}

static const char *verdict_text(const sd_diff *diff)
{
    const sd_diff_summary *summary = sd_diff_summarize(diff);
    switch (summary->verdict) {
    case SD_VERDICT_EQUAL:
        return equal_text(summary);
    case SD_VERDICT_PREFIX_ONLY:
        return formatted("same values; %s", sd_diff_count(diff) == 1
                                                ? prefix_text(sd_diff_at(diff, 0))
                                                : "the keys differ only by wrappers");
    case SD_VERDICT_BATCHNORM_ONLY:
        return "only BatchNorm statistics differ, as is normal between DDP ranks";
    case SD_VERDICT_A_LACKS_PARAMETERS:
    case SD_VERDICT_B_LACKS_PARAMETERS:
        return formatted("%s holds buffers but no parameters, like a state_dict() taken inside a "
                         "DataParallel replica",
                         summary->verdict == SD_VERDICT_A_LACKS_PARAMETERS ? "A" : "B");
    case SD_VERDICT_NO_TENSOR_IN_COMMON:
        return "no tensor has the same path in both";
    case SD_VERDICT_OTHER_VALUES_ONLY:
        return formatted("%s%s", summary->tensors ? "same tensors; " : "", counts_text(diff));
    default:
        return counts_text(diff);
    }
}

const char *diff_verdict_text(const sd_diff *diff, size_t not_checked)
{
    return qualified(verdict_text(diff), not_checked);
}

void warn_of_damaged_sides(const sd_diff *diff, const char *name_a, const char *name_b)
{
    const uint64_t *damaged = sd_diff_summarize(diff)->damaged;
    for (size_t side = 0; side < 2; side++) {
        if (damaged[side] > 0)
            warning(side ? name_b : name_a,
                    "the data of %s does not match its checksum; sd-verify says what is damaged",
                    counted(damaged[side], "tensor"));
    }
}

static const char *tensor_values_text(const sd_difference *d, const sd_tensor *tensor)
{
    const char *text = isnan(d->rel_l2) ? "" : formatted("rel L2 %.3g, ", d->rel_l2);
    if (!isnan(d->cosine) && sd_tensor_count(tensor) > 1)
        text = formatted("%scosine %.6g, ", text, d->cosine);
    text = formatted("%s%s of %s", text, count_text(d->count),
                     counted(sd_tensor_count(tensor), "value"));
    if (d->nonfinite > 0)
        text = formatted("%s, %s with NaN or infinity", text, count_text(d->nonfinite));
    if (!isnan(d->max_abs))
        text = formatted("%s, max abs %.3g", text, d->max_abs);
    /* Where most values have moved, this is only that of the one nearest to 0. */
    if (!isnan(d->max_rel) && (isnan(d->rel_l2) || d->count <= sd_tensor_count(tensor) / 2))
        text = formatted("%s, max rel %.3g", text, d->max_rel);
    int64_t position[SD_MAX_RANK] = {0};
    position_of(position, tensor, d->first_index);
    return d->count <= sd_tensor_count(tensor) / 2 || (d->nonfinite && d->first_index)
               ? formatted("%s, first at %s", text, sizes_text(sd_tensor_rank(tensor), position))
               : text;
}

static const char *detail_text(const sd_difference *d, bool by_hash)
{
    const sd_tensor *a = sd_value_tensor(d->a);
    const sd_tensor *b = sd_value_tensor(d->b);
    if (d->kind == SD_DIFFERENT_PREFIX)
        return formatted("%s (%s)", prefix_text(d),
                         d->count ? counted(d->count, "key") : "parameter names");
    if (d->kind == SD_ONLY_IN_A || d->kind == SD_ONLY_IN_B)
        return formatted("only in %s: %s", d->a ? "A" : "B", value_text(d->a ? d->a : d->b, 60));
    if (d->kind == SD_DIFFERENT_VALUE && a && b && d->count > 0 && sd_tensor_storage(a) &&
        sd_tensor_storage(b))
        return tensor_values_text(d, a);
    if (d->kind == SD_DIFFERENT_VALUE && a && b && by_hash && !d->remark)
        return formatted("%s; the hashes differ", value_text(d->a, VALUE_WIDTH));
    return formatted("A: %s, B: %s", value_text(d->a, VALUE_WIDTH), value_text(d->b, VALUE_WIDTH));
}

static void print_difference(const sd_difference *d, bool by_hash)
{
    fputs(paint(stdout, BOLD), stdout);
    print_fitted(path_name(d->path), 0, 2);
    printf("%s\n    ", paint(stdout, PLAIN));
    const char *detail = detail_text(d, by_hash);
    print_fitted(d->remark ? formatted("%s (%s)", detail, d->remark) : detail, 4, 4);
    putchar('\n');
}

void print_diff(const sd_diff *diff, const char *name_a, const char *name_b, uint64_t limit,
                size_t not_checked)
{
    const sd_diff_summary *summary = sd_diff_summarize(diff);
    size_t count = sd_diff_count(diff);
    bool benign =
        summary->verdict == SD_VERDICT_PREFIX_ONLY || summary->verdict == SD_VERDICT_BATCHNORM_ONLY;
    fputs(paint(stdout, count == 0 ? GREEN : benign ? YELLOW : RED), stdout);
    print_paragraph(stdout, diff_verdict_text(diff, not_checked), 0, 0);
    printf("%s  A: %s\n  B: %s\n", paint(stdout, PLAIN), escaped(name_a), escaped(name_b));
    if (summary->by_hash)
        printf("  with a listing, only tensors are compared\n");
    if (summary->ignored > 0)
        printf("  left out by --ignore: %s\n", counted(summary->ignored, "key"));
    size_t shown = limit > 0 && limit < count ? limit : count;
    if (shown > 0)
        putchar('\n');
    for (size_t i = 0; i < shown; i++)
        print_difference(sd_diff_at(diff, i), summary->by_hash);
    if (shown < count)
        printf("... and %s more; --limit 0 shows all\n", count_text(count - shown));
    print_diff_layers(diff, limit);
}
