#include "common/terminal.h"
#include "common/text.h"
#include "reports/numbers.h"
#include "reports/omissions.h"

#include <math.h>
#include <string.h>

enum { NUMBER_WIDTH = 10, BARS = 8, MOST_CONCERNS = 10 };

static const char *number_text(double number)
{
    const char *text = formatted("%.4g", number + 0.0);
    return isnan(number) ? "-" : strlen(text) < NUMBER_WIDTH ? text : formatted("%.2e", number);
}

/* Roots keep the thin tails visible. */
static void print_histogram(const sd_stats *stats)
{
    static const char *const heights[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    double bars[BARS] = {0};
    double most = 1;
    for (size_t i = 0; i < SD_HISTOGRAM_BINS; i++)
        most = fmax(most, bars[i * BARS / SD_HISTOGRAM_BINS] += stats->histogram[i]);
    putchar(' ');
    for (size_t i = 0; i < BARS; i++)
        fputs(heights[(int)ceil(sqrt(bars[i] / most) * 8)], stdout);
}

static const char *counts_text(const sd_stats *stats)
{
    const char *nans = stats->nans ? formatted("%s NaN", count_text(stats->nans)) : "";
    const char *infinities =
        stats->infinities ? formatted("%s infinite", count_text(stats->infinities)) : "";
    return formatted("%s%s%s", nans, nans[0] && infinities[0] ? ", " : "", infinities);
}

static void print_numbers(const sd_stats *stats, uint64_t count)
{
    const double numbers[] = {stats->min, stats->max, stats->mean, stats->std};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        printf("%*s", NUMBER_WIDTH, number_text(numbers[i]));
    double share = count ? 100.0 * (double)stats->zeros / (double)count : 0;
    printf("%5s", stats->zeros == 0       ? "0"
                  : stats->zeros == count ? "all"
                  : share < 1             ? "<1%"
                                          : formatted("%.0f%%", fmin(share, 99)));
    if (is_terminal(stdout))
        print_histogram(stats);
}

/* In a narrow column, a long key gets a line of its own. */
static void print_entry(const sd_entry *entry, size_t key_width)
{
    const char *name = path_name(entry->path);
    size_t column = print_fitted(name, 0, 2);
    if (!entry->stats) {
        const char *text = value_text(entry->value, terminal_width(stdout) - 4);
        text = entry->tensor ? formatted("%s, not measured", text) : text;
        fputs(column + 2 + display_width(text) > terminal_width(stdout) ? "\n  " : "  ", stdout);
        puts(text);
    } else {
        bool fits = display_width(name) <= key_width;
        printf("%s%*s", fits ? "" : "\n", (int)(key_width - (fits ? column : 0)), "");
        print_numbers(entry->stats, sd_tensor_count(entry->tensor));
        putchar('\n');
    }
    if (entry->sha256)
        printf("  %s%s%s\n", paint(stdout, DIM), digest_text(entry->sha256), paint(stdout, PLAIN));
}

static size_t print_concern(const sd_listing *listing, sd_concern concern)
{
    const sd_entry *entry;
    size_t count = 0;
    for (size_t i = 0; (entry = entry_or_other(listing, i)); i++) {
        if (!entry->stats || !(entry->stats->concerns & concern) || count++ >= MOST_CONCERNS)
            continue;
        if (count == 1)
            printf("%sLook at these (%s):%s\n",
                   paint(stdout, concern <= SD_CONCERN_INFINITY ? RED : YELLOW),
                   sd_concern_text(concern), paint(stdout, PLAIN));
        const char *detail =
            concern <= SD_CONCERN_INFINITY ? counts_text(entry->stats)
            : concern == SD_CONCERN_ALL_ZEROS
                ? counted(sd_tensor_count(entry->tensor), "value")
                : formatted("up to %.4g", fmax(-entry->stats->min, entry->stats->max));
        fputs("  ", stdout);
        print_fitted(formatted("%s: %s", path_name(entry->path), detail), 2, 4);
        putchar('\n');
    }
    if (count > MOST_CONCERNS)
        printf("  ... and %s more; --json shows all\n", count_text(count - MOST_CONCERNS));
    return count;
}

static void print_concerns(const listing_report *report)
{
    omissions skipped = {0};
    const sd_entry *entry;
    size_t measured = 0;
    for (size_t i = 0; (entry = entry_or_other(report->listing, i)); i++) {
        measured += entry->stats != NULL;
        if (entry->tensor && !entry->stats)
            omissions_add(&skipped, &(sd_omission){.path = entry->path,
                                                   .reason = sd_tensor_storage(entry->tensor)
                                                                 ? "its elements are not numbers"
                                                                 : "it has no data"});
    }
    omissions_add_unread(&skipped, report->checkpoint, NULL);
    size_t concerns = 0;
    for (unsigned concern = 1; sd_concern_text(concern); concern *= 2)
        concerns += print_concern(report->listing, concern);
    puts(qualified(formatted("%s measured%s", counted(measured, "tensor"),
                             concerns || !measured ? "" : ", and nothing looks wrong"),
                   omissions_count(&skipped)));
    print_omissions(&skipped, "Not checked:");
    omissions_free(&skipped);
}

/* Of a rank's slice only the piece has a row, and not the mesh that describes it. *slice is the
 * last one that the entries have met. */
static bool has_row(const sd_entry *entry, const sd_entry **slice)
{
    const sd_subclass *stated = sd_value_subclass(entry->value);
    if (!*slice || sd_path_length(entry->path) <= sd_path_length((*slice)->path))
        *slice = stated && stated->is_slice ? entry : NULL;
    if (entry->expanded || !*slice || entry->sha256)
        return !entry->expanded;
    /* A rank may also hold several pieces, or none. */
    const sd_tensor *local = sd_value_local_tensor((*slice)->value);
    return entry->tensor && (!local || entry->tensor == local);
}

void print_stats(const listing_report *report)
{
    size_t numbers = 4 * NUMBER_WIDTH + 5 + (is_terminal(stdout) ? 1 + BARS : 0);
    size_t room = larger(terminal_width(stdout), numbers) - numbers;
    size_t key_width = 0;
    const sd_entry *entry;
    for (size_t i = 0; key_width < room && (entry = entry_or_other(report->listing, i)); i++) {
        size_t width = entry->stats ? display_width(path_name(entry->path)) : 0;
        key_width = larger(key_width, smaller(width, room));
    }
    printf("%s%*s%*s%*s%*s%*s%5s%s\n", paint(stdout, BOLD), (int)key_width, "", NUMBER_WIDTH, "min",
           NUMBER_WIDTH, "max", NUMBER_WIDTH, "mean", NUMBER_WIDTH, "std", "zero",
           paint(stdout, PLAIN));
    const sd_entry *slice = NULL;
    for (size_t i = 0; (entry = entry_or_other(report->listing, i)); i++) {
        if (i >= sd_listing_count(report->listing) || has_row(entry, &slice))
            print_entry(entry, key_width);
    }
    putchar('\n');
    print_concerns(report);
}
