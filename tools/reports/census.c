#include "reports/census.h"

#include "common/terminal.h"
#include "common/text.h"
#include "reports/omissions.h"

#include <stdlib.h>

enum { RANGES_WIDTH = 44, SIDES_SHOWN = 4 };

/* The inputs for which chosen is set, as in "0-16, 18, 20-511". */
static const char *ranges_text(const bool *chosen, size_t count)
{
    char text[RANGES_WIDTH + 8] = "";
    size_t used = 0;
    for (size_t first = 0; first < count; first++) {
        if (!chosen[first])
            continue;
        size_t last = first;
        while (last + 1 < count && chosen[last + 1])
            last++;
        char range[48];
        int size = snprintf(range, sizeof range, last > first ? "%zu-%zu" : "%zu", first, last);
        bool fits = used + 2 + (size_t)size <= RANGES_WIDTH;
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%s", used ? ", " : "",
                                 fits ? range : "...");
        if (!fits)
            break;
        first = last;
    }
    return formatted("%s", text);
}

/* Whether each vote that has a winner was won by more than half of those who voted. */
static bool won_by_majorities(const sd_census *census)
{
    for (size_t i = 0; i < sd_census_count(census); i++) {
        const sd_dispute *dispute = sd_census_at(census, i);
        size_t votes = 0;
        for (size_t side = 0; side < dispute->sides; side++)
            votes += sd_census_side(census, i, side)->inputs;
        if (!dispute->is_tie && 2 * sd_census_side(census, i, 0)->inputs <= votes)
            return false;
    }
    return true;
}

static const char *equal_text(const sd_census_summary *summary)
{
    const char *all = formatted("all %s are equal", counted(summary->inputs, "input"));
    if (summary->tensors == 0)
        return formatted("%s, but no tensor was compared", all);
    const char *text = formatted("%s, by SHA-256: %s", all, counted(summary->tensors, "tensor"));
    return summary->excused ? formatted("%s, apart from %s", text,
                                        counted(summary->excused, "BatchNorm statistic"))
                            : text;
}

static const char *vote_text(const sd_census *census)
{
    const sd_census_summary *summary = sd_census_summarize(census);
    if (summary->outliers == 0)
        return formatted("a tie: the %s form %s, and none outvotes the others",
                         counted(summary->inputs, "input"), counted(summary->groups, "group"));
    const char *text = formatted(
        "%s of %s %s with %s", count_text(summary->outliers), counted(summary->inputs, "input"),
        summary->outliers == 1 ? "disagrees" : "disagree",
        won_by_majorities(census) ? "the majority" : "the largest side (no majority)");
    return summary->ties ? formatted("%s; a tie at %s", text, counted(summary->ties, "other path"))
                         : text;
}

static const char *verdict_text(const sd_census *census)
{
    const sd_census_summary *summary = sd_census_summarize(census);
    switch (summary->verdict) {
    case SD_VERDICT_EQUAL:
        return equal_text(summary);
    case SD_VERDICT_BATCHNORM_ONLY:
        return "only BatchNorm statistics differ, as is normal between DDP ranks";
    case SD_VERDICT_PREFIX_ONLY:
        return formatted("same values, other wrappers; %s", vote_text(census));
    case SD_VERDICT_OTHER_VALUES_ONLY:
        return formatted("%s%s", summary->tensors ? "same tensors; " : "", vote_text(census));
    default:
        return vote_text(census);
    }
}

const char *census_verdict_text(const sd_census *census, size_t not_checked)
{
    return qualified(verdict_text(census), not_checked);
}

typedef struct printer {
    const sd_census *census;
    const char *const *names;
    uint64_t limit;
    size_t inputs;
    bool *chosen; /* by input */
} printer;

static void print_names(const printer *p, size_t most)
{
    for (size_t i = 0, shown = 0; i < p->inputs; i++) {
        if (p->chosen[i] && shown++ < most)
            printf("    %4zu  %s\n", i, escaped(p->names[i]));
    }
}

static void print_outliers(const printer *p)
{
    size_t outliers = sd_census_summarize(p->census)->outliers;
    if (outliers == 0)
        return;
    for (size_t i = 0; i < p->inputs; i++)
        p->chosen[i] = sd_census_is_outlier(p->census, i);
    printf("\n%sOutliers%s\n", paint(stdout, BOLD), paint(stdout, PLAIN));
    print_names(p, p->limit);
    if (outliers > p->limit)
        printf("    ... and %s more\n", count_text(outliers - p->limit));
}

static void print_groups(const printer *p)
{
    size_t groups = sd_census_summarize(p->census)->groups;
    printf("\n%sGroups that agree%s\n", paint(stdout, BOLD), paint(stdout, PLAIN));
    if (groups == p->inputs) {
        printf("    none: no two inputs are equal\n");
        return;
    }
    for (size_t group = 0; group < groups && group < p->limit; group++) {
        size_t size = 0;
        size_t first = 0;
        for (size_t i = p->inputs; i-- > 0;) {
            p->chosen[i] = sd_census_group(p->census, i) == group;
            size += p->chosen[i];
            first = p->chosen[i] ? i : first;
        }
        printf("    %s: %s", counted(size, "input"), ranges_text(p->chosen, p->inputs));
        if (!sd_census_is_outlier(p->census, first))
            printf("\n        %s%s", size > 1 ? "such as " : "", escaped(p->names[first]));
        putchar('\n');
    }
    if (groups > p->limit)
        printf("    ... and %s more\n", count_text(groups - p->limit));
}

static const char *side_text(const sd_dispute *dispute, const sd_side *side, bool is_first)
{
    if (side->kind == SD_DIFFERENT_PREFIX)
        return side->description[0] ? formatted("the prefix %s", side->description) : "no prefix";
    if (!side->description)
        return "absent";
    bool alike = !is_first && dispute->is_tensor && side->kind == SD_DIFFERENT_VALUE;
    return alike ? formatted("%s, other values", side->description) : side->description;
}

static void print_dispute(const printer *p, size_t index)
{
    const sd_dispute *dispute = sd_census_at(p->census, index);
    printf("%s%s%s", paint(stdout, BOLD), dispute->path ? path_text(dispute->path) : "(top level)",
           paint(stdout, PLAIN));
    if (dispute->keys > 0)
        printf(" (%s)", counted(dispute->keys, "key"));
    printf("%s\n", dispute->is_tie ? " (a tie)" : "");
    if (dispute->is_tensor && dispute->sides == p->inputs && dispute->sides > SIDES_SHOWN) {
        printf("    differs in every input\n");
        return;
    }
    for (size_t side = 0; side < dispute->sides && side < SIDES_SHOWN; side++) {
        const sd_side *own = sd_census_side(p->census, index, side);
        for (size_t i = 0; i < p->inputs; i++)
            p->chosen[i] = sd_census_side_of(p->census, index, i) == side;
        const char *who = side == 0 && !dispute->is_tie
                              ? counted(own->inputs, "input")
                              : formatted("input%s %s", own->inputs == 1 ? "" : "s",
                                          ranges_text(p->chosen, p->inputs));
        printf("    %s: %s\n", who, side_text(dispute, own, side == 0));
    }
    if (dispute->sides > SIDES_SHOWN)
        printf("    ... and %s\n", counted(dispute->sides - SIDES_SHOWN, "more variant"));
}

/* First comes what the map cannot show, then drift, then the ties in it. */
static int urgency(const sd_census *census, size_t index)
{
    const sd_dispute *dispute = sd_census_at(census, index);
    if (!dispute->is_tensor || sd_census_side(census, index, 0)->kind != SD_DIFFERENT_VALUE)
        return dispute->is_tie ? 2 : 0;
    return dispute->is_tie ? 3 : 1;
}

static void print_disputes(const printer *p)
{
    size_t count = sd_census_count(p->census);
    size_t shown = 0;
    putchar('\n');
    for (int level = 0; level <= 3; level++) {
        for (size_t i = 0; i < count && shown < p->limit; i++) {
            if (urgency(p->census, i) == level) {
                print_dispute(p, i);
                shown++;
            }
        }
    }
    if (shown < count)
        printf("... and %s more; --limit 0 shows all\n", count_text(count - shown));
}

void print_census(const sd_census *census, const char *const *names, uint64_t limit,
                  size_t not_checked)
{
    const sd_census_summary *summary = sd_census_summarize(census);
    bool equal = summary->verdict == SD_VERDICT_EQUAL;
    bool benign =
        summary->verdict == SD_VERDICT_PREFIX_ONLY || summary->verdict == SD_VERDICT_BATCHNORM_ONLY;
    fputs(paint(stdout, equal ? GREEN : benign ? YELLOW : RED), stdout);
    print_paragraph(stdout, census_verdict_text(census, not_checked), 0, 0);
    fputs(paint(stdout, PLAIN), stdout);
    if (summary->different_tensors > 0)
        printf("  %s of %s %s\n", count_text(summary->different_tensors),
               counted(summary->tensors, "tensor"),
               summary->different_tensors == 1 ? "differs" : "differ");
    if (summary->tensors_only)
        printf("  with a listing, only tensors are compared\n");
    if (summary->ignored > 0)
        printf("  left out by --ignore: %s\n", counted(summary->ignored, "key"));
    if (equal)
        return;
    printer p = {census, names, limit ? limit : UINT64_MAX, summary->inputs,
                 must(calloc(summary->inputs, sizeof *p.chosen))};
    print_outliers(&p);
    print_groups(&p);
    print_census_map(census, limit);
    print_disputes(&p);
    free(p.chosen);
}
