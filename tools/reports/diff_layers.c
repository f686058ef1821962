#include "common/terminal.h"
#include "common/text.h"
#include "reports/diff.h"

#include <math.h>

enum { WIDEST_NAME = 38, BAR_WIDTH = 14 };

static void print_heading(const char *text)
{
    printf("\n%s%s%s\n", paint(stdout, BOLD), text, paint(stdout, PLAIN));
}

static void print_layer(const sd_layer *layer, size_t name_width, double furthest)
{
    fputs("  ", stdout);
    print_padded(shortened(layer->name, name_width), name_width);
    printf("%14s %9s ",
           formatted("%s of %s", count_text(layer->changed_tensors), count_text(layer->tensors)),
           isnan(layer->rel_l2) ? "-" : formatted("%.3g", layer->rel_l2));
    int bar = layer->rel_l2 > 0 ? (int)ceil(fmin(1, layer->rel_l2 / furthest) * BAR_WIDTH) : 0;
    for (int i = 0; i < bar; i++)
        fputs(is_terminal(stdout) ? "█" : "#", stdout);
    putchar('\n');
}

/* With one layer, or one tensor in each, it would only repeat the differences. */
static void print_changed(const sd_diff *diff, uint64_t limit)
{
    const sd_layer *layer;
    size_t count = 0;
    uint64_t tensors = 0;
    size_t name_width = 0;
    double furthest = 0;
    for (size_t i = 0; (layer = sd_diff_layer(diff, i)); i++) {
        if (layer->changed_tensors == 0)
            continue;
        count++;
        tensors += layer->changed_tensors;
        name_width = larger(name_width, smaller(display_width(layer->name), WIDEST_NAME));
        furthest = fmax(furthest, layer->rel_l2);
    }
    if (count < 2 || tensors == count || furthest == 0)
        return;
    print_heading("By layer: the tensors that changed, and their relative L2 distance");
    size_t shown = 0;
    for (size_t i = 0; (layer = sd_diff_layer(diff, i)) && (!limit || shown < 4 * limit); i++) {
        if (layer->changed_tensors > 0) {
            print_layer(layer, name_width, furthest);
            shown++;
        }
    }
    if (shown < count)
        printf("  ... and %s more\n", count_text(count - shown));
}

static void print_unchanged(const sd_diff *diff, uint64_t limit)
{
    const sd_layer *group;
    uint64_t tensors = 0;
    for (size_t i = 0; (group = sd_diff_unchanged(diff, i)); i++)
        tensors += group->tensors;
    if (tensors > 0)
        print_heading(formatted("Unchanged: %s", counted(tensors, "tensor")));
    for (size_t i = 0; (group = sd_diff_unchanged(diff, i)) && (!limit || i < limit); i++) {
        fputs("  ", stdout);
        print_fitted(group->name, 2, 4);
        putchar('\n');
        tensors -= group->tensors;
    }
    if (tensors > 0)
        printf("  ... and %s more\n", counted(tensors, "tensor"));
}

void print_diff_layers(const sd_diff *diff, uint64_t limit)
{
    if (sd_diff_summarize(diff)->verdict != SD_VERDICT_DIFFERENT)
        return;
    print_changed(diff, limit);
    print_unchanged(diff, limit);
}
