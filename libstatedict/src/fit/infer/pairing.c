/* Runs the steps, and takes back what shapes suggested if the whole does not bear it out. */
#include "fit/infer/steps.h"

enum { MOST_ATTEMPTS = 4 };

size_t *sd_count_open(sd_pairing *p, sd_arena *arena)
{
    size_t *counts = sd_pairing_alloc(p, arena, p->ids.count, 2 * sizeof *counts);
    for (size_t side = 0; counts && side < 2; side++) {
        for (size_t i = 0; i < p->sides[side].modules.count; i++) {
            const sd_module *m = &p->sides[side].modules.items[i];
            counts[2 * (size_t)m->signature + side] += sd_is_open(m);
        }
    }
    return counts;
}

bool sd_is_disordered(const sd_pairing *p, const sd_module *source, const sd_module *target)
{
    sd_id families[] = {source->family, target->family};
    sd_id series[] = {source->series, target->series};
    return sd_map_find(&p->disordered, (sd_text){(const char *)families, sizeof families}) ||
           sd_map_find(&p->disordered, (sd_text){(const char *)series, sizeof series});
}

static bool share_first_number(const sd_module *a, const sd_module *b)
{
    return sd_text_equal(sd_first_number(sd_module_path(a)), sd_first_number(sd_module_path(b)));
}

static void pair_by_names(sd_pairing *p, uint64_t reading)
{
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < p->sides[side].modules.count; i++) {
            sd_module *m = &p->sides[side].modules.items[i];
            m->partner = m->next_part = NULL;
            m->reason = SD_UNPAIRED;
            m->twin_depth = 0;
            m->is_withheld = m->is_shifted = false;
        }
    }
    p->choices_left = reading;
    p->readings = 1;
    sd_pair_by_prefixes(p);
    sd_pair_through_wrappers(p);
    sd_check_sequences(p);
}

typedef struct verdict {
    size_t pairs;
    bool has_evidence; /* beyond shapes: a name, a series of numbered layers, or the user's word */
    bool has_new_disorder;
} verdict;

/* One implementation may count a decoder's stages up and another down. Their stages of equal shapes
 * would then be paired wrongly, so those stages are kept apart in the next attempt. */
static verdict judge(sd_pairing *p)
{
    const sd_module_tree *sources = &p->sides[SD_SOURCE];
    sd_arena arena = {0};
    sd_map numbers = {0};
    const sd_module **last = sd_pairing_alloc(p, &arena, sources->modules.count, sizeof *last);
    verdict v = {.has_evidence = p->by_order};
    for (size_t i = 0; i < sources->modules.count && !p->out_of_memory; i++) {
        const sd_module *m = &sources->modules.items[i];
        v.pairs += m->partner != NULL;
        if (!sd_is_matched(m))
            continue;
        sd_id families[] = {m->family, m->partner->family};
        const sd_module **before =
            &last[sd_number_in(p, &numbers, &arena, families, sizeof families)];
        v.has_evidence |= m->reason <= SD_BY_TERMS || *before;
        if (*before && *before > m->partner && !sd_is_disordered(p, m, m->partner)) {
            sd_id series[] = {m->series, m->partner->series};
            sd_number_in(p, &p->disordered, &p->arena,
                         share_first_number(*before, m->partner) ? families : series,
                         sizeof series);
            v.has_new_disorder = true;
        }
        *before = m->partner;
    }
    sd_map_free(&numbers);
    sd_arena_free(&arena);
    return v;
}

void sd_find_pairs(sd_pairing *p, uint64_t reading)
{
    size_t smaller = sd_min(p->sides[SD_SOURCE].modules.count, p->sides[SD_TARGET].modules.count);
    sd_map_free(&p->disordered);
    p->disordered = (sd_map){0};
    verdict v = {.has_new_disorder = true};
    for (size_t i = 0; i < MOST_ATTEMPTS && v.has_new_disorder && !p->out_of_memory; i++) {
        pair_by_names(p, reading);
        sd_pair_by_shapes(p);
        v = judge(p);
    }
    if (!p->out_of_memory && (v.has_new_disorder || !v.has_evidence || 2 * v.pairs < smaller))
        pair_by_names(p, reading);
}
