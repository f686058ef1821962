/* The map of inputs by layers: a line for each layer that differs, a column for each input or, if
 * there are many, for a power of two of them, which is how ranks are dealt to hosts. */
#include "common/terminal.h"
#include "common/text.h"
#include "reports/census.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_COLUMNS = 40, LABEL_WIDTH = 33, TICK_EVERY = 8 };

/* What an input has in a layer; the worst of its tensors counts. */
typedef enum mark { AGREES, TIED, OUTVOTED } mark;

typedef struct layer {
    char *name;
    uint8_t *marks; /* by input */
} layer;

typedef struct map {
    layer *layers;
    size_t count;
    size_t inputs;
    size_t per_column;
    size_t label_width;
} map;

static const char *layer_name(const sd_path *path)
{
    return path ? formatted("%.*s", (int)sd_path_layer_size(path), path_text(path))
                : path_name(path);
}

static void collect_layers(map *m, const sd_census *census)
{
    m->layers = must(calloc(sd_census_count(census) + 1, sizeof *m->layers));
    for (size_t i = 0; i < sd_census_count(census); i++) {
        const sd_dispute *dispute = sd_census_at(census, i);
        if (!dispute->is_tensor)
            continue;
        const char *name = layer_name(dispute->path);
        if (m->count == 0 || strcmp(m->layers[m->count - 1].name, name) != 0)
            m->layers[m->count++] = (layer){must(strdup(name)), must(calloc(m->inputs, 1))};
        uint8_t *marks = m->layers[m->count - 1].marks;
        for (size_t input = 0; input < m->inputs; input++) {
            if (is_outvoted(dispute, sd_census_side_of(census, i, input)))
                marks[input] = OUTVOTED;
            else if (dispute->is_tie && marks[input] == AGREES)
                marks[input] = TIED;
        }
        size_t width = display_width(m->layers[m->count - 1].name);
        if (width > m->label_width)
            m->label_width = width < LABEL_WIDTH ? width : LABEL_WIDTH;
    }
}

/* The end of a long name says more than its start. */
static void print_label(const char *name, size_t width)
{
    bool cut = display_width(name) > width;
    if (cut && strlen(name) > 4 * width)
        name += strlen(name) - 4 * width;
    while (cut && (display_width(name) + 3 > width || ((unsigned char)*name & 0xc0) == 0x80))
        name++;
    printf("    ");
    print_padded(formatted("%s%s", cut ? "..." : "", name), width + 2);
}

static void print_layer(const map *m, const layer *line)
{
    print_label(line->name, m->label_width);
    for (size_t first = 0; first < m->inputs; first += m->per_column) {
        size_t size = m->inputs - first < m->per_column ? m->inputs - first : m->per_column;
        size_t counts[3] = {0};
        for (size_t i = first; i < first + size; i++)
            counts[line->marks[i]]++;
        if (counts[OUTVOTED] > 0)
            printf("%s%c%s", paint(stdout, RED), counts[OUTVOTED] == size ? 'X' : 'x',
                   paint(stdout, PLAIN));
        else
            putchar(counts[TIED] > 0 ? '?' : '.');
    }
    putchar('\n');
}

static void print_heading(const map *m)
{
    printf("\n%sLayers by inputs%s", paint(stdout, BOLD), paint(stdout, PLAIN));
    if (m->per_column == 1)
        printf(" (X outvoted, ? a tie, . agrees)\n");
    else
        printf(", %zu to a column (X all outvoted, x some, ? a tie, . agree)\n", m->per_column);
    print_label("", m->label_width);
    for (size_t first = 0; first < m->inputs; first += TICK_EVERY * m->per_column) {
        bool last = first + TICK_EVERY * m->per_column >= m->inputs;
        printf("%-*zu", last ? 0 : TICK_EVERY, first);
    }
    putchar('\n');
}

/* A rank that has drifted usually differs in every layer, so a run of equal lines shows its ends.
 */
static void print_layers(const map *m, uint64_t limit)
{
    size_t first = 0;
    for (uint64_t lines = 0; first < m->count && (limit == 0 || lines < 2 * limit); lines++) {
        size_t end = first + 1;
        while (limit > 0 && end < m->count &&
               memcmp(m->layers[end].marks, m->layers[first].marks, m->inputs) == 0)
            end++;
        print_layer(m, &m->layers[first]);
        if (end - first > 4) {
            printf("      ... %s alike\n", counted(end - first - 2, "layer"));
            first = end - 1;
        } else {
            first++;
        }
    }
    if (first < m->count)
        printf("    ... and %s more\n", count_text(m->count - first));
}

void print_census_map(const sd_census *census, uint64_t limit)
{
    map m = {.inputs = sd_census_summarize(census)->inputs, .per_column = 1};
    while (m.per_column * MOST_COLUMNS < m.inputs)
        m.per_column *= 2;
    collect_layers(&m, census);
    if (m.count > 0) {
        print_heading(&m);
        print_layers(&m, limit);
    }
    for (size_t i = 0; i < m.count; i++) {
        free(m.layers[i].name);
        free(m.layers[i].marks);
    }
    free(m.layers);
}
