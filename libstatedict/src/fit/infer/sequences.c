/* A Dropout that comes or goes gives the layers of a Sequential other numbers. An equal number is
 * then no equal name: 0, 2, 4, 6 are 0, 3, 6, 9. */
#include "fit/infer/steps.h"

enum { LONGEST = 256 };

typedef struct sequence {
    sd_module *items[LONGEST];
    size_t count;
    bool has_gaps;
} sequence;

static bool number_of(uint64_t *number, const sd_module *m)
{
    sd_text path = sd_module_path(m);
    const char *dot = sd_text_last(path, '.');
    return sd_text_to_number(sd_text_from(path, dot ? (size_t)(dot - path.data) + 1 : 0), number);
}

/* The numbered modules that lie right beside one, with itself. */
static void find_sequence(sequence *out, const sd_module_tree *tree, const sd_module *member)
{
    size_t parent = tree->branches.items[member->branch].parent;
    const sd_module_branch *holder = &tree->branches.items[parent];
    uint64_t last = 0;
    out->count = 0;
    out->has_gaps = false;
    for (size_t i = holder->first; holder->end - holder->first <= LONGEST && i < holder->end; i++) {
        sd_module *m = &tree->modules.items[i];
        uint64_t number;
        if (tree->branches.items[m->branch].parent != parent || !number_of(&number, m))
            continue;
        out->has_gaps |= out->count > 0 && number != last + 1;
        out->items[out->count++] = m;
        last = number;
    }
}

/* Without gaps they are more likely a range of the same layers, such as a pipeline's stage. */
static bool is_shifted(const sequence *sources, const sequence *targets)
{
    bool is_contested = false;
    if (sources->count != targets->count || !(sources->has_gaps || targets->has_gaps))
        return false;
    for (size_t i = 0; i < sources->count; i++) {
        const sd_module *partner = sources->items[i]->partner;
        if (sources->items[i]->signature != targets->items[i]->signature)
            return false;
        is_contested |= partner && partner != targets->items[i];
    }
    return is_contested;
}

static void part(sd_module *m)
{
    if (m->partner && m->partner->partner == m) {
        m->partner->partner = NULL;
        m->partner->reason = SD_UNPAIRED;
    }
    m->partner = NULL;
    m->reason = SD_UNPAIRED;
}

static void settle(const sd_pairing *p, const sequence *sources, const sequence *targets)
{
    size_t count = sd_min(sources->count, targets->count);
    for (size_t i = 0; i < count; i++) {
        if (sources->items[i]->partner != targets->items[i])
            part(sources->items[i]);
    }
    for (size_t i = 0; i < count; i++) {
        if (sources->items[i]->partner || targets->items[i]->partner)
            continue;
        if (p->by_order)
            sd_pair(sources->items[i], targets->items[i], SD_BY_ORDER);
        else
            sources->items[i]->is_shifted = targets->items[i]->is_shifted = true;
    }
}

void sd_check_sequences(sd_pairing *p)
{
    const sd_module_tree *tree = &p->sides[SD_SOURCE];
    size_t done = SD_ABSENT;
    sequence sources = {0};
    sequence targets = {0};
    for (size_t i = 0; i < tree->modules.count; i++) {
        const sd_module *m = &tree->modules.items[i];
        size_t parent = tree->branches.items[m->branch].parent;
        uint64_t number;
        if (!m->partner || parent == done || !number_of(&number, m) ||
            !number_of(&number, m->partner))
            continue;
        find_sequence(&sources, tree, m);
        find_sequence(&targets, &p->sides[SD_TARGET], m->partner);
        if (is_shifted(&sources, &targets))
            settle(p, &sources, &targets);
        done = parent;
    }
}
