/* Each round sorts the open modules into groups, and applies the surest rule that pairs any. New
 * pairs make smaller scopes, and so smaller groups, for the next round. */
#include "fit/infer/groups.h"
#include "fit/infer/steps.h"
#include "fit/infer/terms.h"

enum { FEWEST_ROUNDS = 24, MODULES_IN_ALL_ROUNDS = 1000000 };

typedef struct solver {
    sd_pairing *p;
    sd_groups groups;
    bool has_chosen; /* all that follows rests on a guess */
} solver;

static bool may_pair(const solver *s, const sd_module *source, const sd_module *target)
{
    return !sd_names_conflict(source, target) && !sd_is_disordered(s->p, source, target);
}

static void pair(const solver *s, sd_module *source, sd_module *target, sd_reason reason)
{
    sd_pair(source, target, s->has_chosen ? SD_BY_CHOICE : reason);
}

/* Equally many modules that differ only in their numbers keep their order. */
static bool pair_in_turn(const solver *s, const sd_group *group, sd_reason reason)
{
    if (group->count[0] != group->count[1] || group->count[0] == 0)
        return false;
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 1; i < group->count[side]; i++) {
            if (group->modules[side][i]->family != group->modules[side][0]->family)
                return false;
        }
    }
    if (!may_pair(s, group->modules[0][0], group->modules[1][0]))
        return false;
    for (size_t i = 0; i < group->count[0]; i++)
        pair(s, group->modules[SD_SOURCE][i], group->modules[SD_TARGET][i], reason);
    return true;
}

/* Whether the modules of a group must be each other's. Where other layers are left over, these may
 * be too: BERT's pooler has the shape of a layer in its masked-word head. Between two
 * implementations there is leeway for one head of another size. */
static bool is_closed(const solver *s, const sd_group *group)
{
    return group->count[0] == group->count[1] && group->count[0] > 0 &&
           (group->surplus <= s->p->is_foreign || (s->p->is_foreign && group->count[0] > 1));
}

static bool pair_only_ways(solver *s)
{
    bool found = false;
    for (const sd_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++)
        found |= is_closed(s, g) && pair_in_turn(s, g, SD_BY_SHAPE);
    return found;
}

typedef struct labelled {
    sd_id label;
    size_t side;
    sd_module *module;
} labelled;

static int by_label(const void *left, const void *right)
{
    const labelled *a = left;
    const labelled *b = right;
    if (a->label != b->label || a->side != b->side)
        return (a->label != b->label ? a->label < b->label : a->side < b->side) ? -1 : 1;
    return (a->module > b->module) - (a->module < b->module);
}

typedef void labeller(sd_labels *labels, const sd_group *group);

static bool pair_group_by(solver *s, sd_labels *labels, const sd_group *g, labeller *label,
                          sd_reason reason)
{
    size_t total = g->count[0] + g->count[1];
    labelled *all = sd_pairing_alloc(s->p, labels->arena, total, sizeof *all);
    sd_module **sorted = sd_pairing_alloc(s->p, labels->arena, total, sizeof *sorted);
    labels->of[0] = sd_pairing_alloc(s->p, labels->arena, total, sizeof(sd_id));
    if (!all || !sorted || !labels->of[0])
        return false;
    labels->of[1] = labels->of[0] + g->count[0];
    label(labels, g);
    for (size_t i = 0; i < total; i++) {
        size_t side = i >= g->count[0];
        all[i] = (labelled){labels->of[0][i], side, g->modules[side][i - side * g->count[0]]};
    }
    qsort(all, total, sizeof *all, by_label);
    bool found = false;
    for (size_t first = 0, end = 0; first < total; first = end) {
        sd_group same = {.modules = {sorted + first}};
        for (; end < total && all[end].label == all[first].label; end++) {
            sorted[end] = all[end].module;
            same.count[all[end].side]++;
        }
        same.modules[1] = sorted + first + same.count[0];
        found |= all[first].label && pair_in_turn(s, &same, reason);
    }
    return found;
}

static bool pair_by_labels(solver *s)
{
    static labeller *const labellers[] = {sd_label_by_family, sd_label_by_role, sd_label_by_name,
                                          sd_label_by_terms, sd_label_by_meaning};
    enum { LEARNED = 2 };
    sd_labels labels = {s->p, .arena = &s->groups.arena};
    sd_learn_from_pairs(&labels);
    bool found = false;
    for (size_t i = 0; i < SD_COUNT_OF(labellers) && !found; i++) {
        for (const sd_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
            if (i >= LEARNED || is_closed(s, g))
                found |= pair_group_by(s, &labels, g, labellers[i],
                                       i < LEARNED ? SD_BY_SHAPE : SD_BY_TERMS);
        }
    }
    return found;
}

static int by_position(const void *left, const void *right)
{
    size_t a = (*(sd_module *const *)left)->position;
    size_t b = (*(sd_module *const *)right)->position;
    return (a > b) - (a < b);
}

/* From here on a group's modules are in the order of their files. */
static void sort_by_position(solver *s)
{
    for (sd_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
        for (size_t side = 0; side < 2 && is_closed(s, g); side++)
            qsort(g->modules[side], g->count[side], sizeof(sd_module *), by_position);
    }
}

/* The order of a safetensors file is that of the alphabet, and so says nothing of the model. */
static bool is_alphabetical(sd_pairing *p, const sd_module_tree *tree, sd_arena *arena)
{
    const sd_module **layers = sd_pairing_alloc(p, arena, tree->slots->slots.count, sizeof *layers);
    for (size_t i = 0; layers && i < tree->modules.count; i++) {
        if (tree->modules.items[i].is_layer)
            layers[tree->modules.items[i].position] = &tree->modules.items[i];
    }
    const sd_slot *last = NULL;
    for (size_t i = 0; layers && i < tree->slots->slots.count; i++) {
        const sd_slot *slot = &tree->slots->slots.items[i];
        if (layers[i] && last && last->dtype == slot->dtype &&
            sd_compare_texts(last->key, slot->key) > 0)
            return false;
        last = layers[i] ? slot : last;
    }
    return true;
}

/* Whether the order that the groups suggest is one order for all of them. If a file is
 * alphabetical, the pairs that are known must bear it out too. */
static bool have_one_order(solver *s)
{
    sd_pairing *p = s->p;
    const sd_module_tree *sources = &p->sides[SD_SOURCE];
    size_t count = sources->slots->slots.count;
    const sd_module **partners = sd_pairing_alloc(p, &s->groups.arena, count, sizeof *partners);
    bool is_doubtful = is_alphabetical(p, sources, &s->groups.arena) ||
                       is_alphabetical(p, &p->sides[SD_TARGET], &s->groups.arena);
    if (p->out_of_memory)
        return false;
    for (size_t i = 0; is_doubtful && i < sources->modules.count; i++) {
        const sd_module *m = &sources->modules.items[i];
        partners[m->position] = sd_is_matched(m) && m->is_layer ? m->partner : NULL;
    }
    for (const sd_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
        for (size_t i = 0; is_closed(s, g) && i < g->count[0]; i++) {
            if (!may_pair(s, g->modules[0][i], g->modules[1][i]))
                return false;
            partners[g->modules[0][i]->position] = g->modules[1][i];
        }
    }
    for (size_t i = 0, last = 0; i < count; i++) {
        if (partners[i] && partners[i]->position < last)
            return false;
        last = partners[i] ? partners[i]->position : last;
    }
    return true;
}

static bool pair_by_order(solver *s)
{
    bool found = false;
    if (!s->p->by_order || !have_one_order(s))
        return false;
    for (const sd_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
        for (size_t i = 0; is_closed(s, g) && i < g->count[0]; i++, found = true)
            pair(s, g->modules[0][i], g->modules[1][i], SD_BY_ORDER);
    }
    return found;
}

/* The modules of one family in a group, in the order of their paths. */
static size_t gather_family(sd_module **out, const sd_group *g, size_t side, sd_id family)
{
    size_t count = 0;
    for (size_t i = 0; i < g->count[side]; i++) {
        if (g->modules[side][i]->family != family)
            continue;
        size_t at = count++;
        for (; at > 0 && out[at - 1] > g->modules[side][i]; at--)
            out[at] = out[at - 1];
        out[at] = g->modules[side][i];
    }
    return count;
}

/* A family of the target, and the module in it that the first source takes. */
typedef struct option {
    sd_id family;
    size_t start;
} option;

/* A family that is several times as large as another takes turns with other families: norm1 and
 * norm2 are one, where ln_attn and ln_mlp are two. */
static size_t stride_of(size_t own, size_t other)
{
    return own % other == 0 ? own / other : 1;
}

static size_t find_options(option *options, solver *s, const sd_group *g)
{
    size_t *sizes = sd_pairing_alloc(s->p, &s->groups.arena, s->p->ids.count, sizeof *sizes);
    const sd_module *first = g->modules[SD_SOURCE][0];
    size_t own = 1;
    size_t count = 0;
    for (size_t i = 0; sizes && i < g->count[0]; i++) {
        own += i > 0 && g->modules[SD_SOURCE][i]->family == first->family;
        sizes[g->modules[SD_TARGET][i]->family]++;
    }
    for (size_t i = 0; sizes && i < g->count[0]; i++) {
        const sd_module *target = g->modules[SD_TARGET][i];
        size_t size = sizes[target->family];
        for (size_t at = 0; size > 0 && may_pair(s, first, target) && at < stride_of(size, own);
             at++)
            options[count++] = (option){target->family, at};
        sizes[target->family] = 0;
    }
    return count;
}

static bool have_same_families(const sd_group *a, const sd_group *b)
{
    bool same = a->count[0] == b->count[0] && a->count[1] == b->count[1];
    for (size_t i = 0; same && i < 2 * a->count[0]; i++)
        same = a->modules[i % 2][i / 2]->family == b->modules[i % 2][i / 2]->family;
    return same;
}

/* One choice holds for every layer that has it. */
static bool choose_in(solver *s, const sd_group *first)
{
    sd_arena *arena = &s->groups.arena;
    option *options = sd_pairing_alloc(s->p, arena, first->count[0], sizeof *options);
    sd_module **sources = sd_pairing_alloc(s->p, arena, first->count[0], sizeof *sources);
    sd_module **targets = sd_pairing_alloc(s->p, arena, first->count[0], sizeof *targets);
    size_t count = options && sources && targets ? find_options(options, s, first) : 0;
    if (count < 2)
        return false;
    option chosen = options[sd_choose(s->p, count)];
    s->has_chosen = true;
    for (const sd_group *g = first; g < s->groups.items + s->groups.count; g++) {
        if (!is_closed(s, g) || !have_same_families(first, g))
            continue;
        size_t own = gather_family(sources, g, SD_SOURCE, g->modules[SD_SOURCE][0]->family);
        size_t other = gather_family(targets, g, SD_TARGET, chosen.family);
        size_t pairs =
            own && other && (own % other == 0 || other % own == 0) ? sd_min(own, other) : 1;
        for (size_t i = 0; own && other && i < pairs; i++)
            pair(s, sources[i * stride_of(own, other)],
                 targets[chosen.start + i * stride_of(other, own)], SD_BY_CHOICE);
    }
    return true;
}

static bool choose(solver *s)
{
    for (const sd_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
        if (is_closed(s, g) && g->count[0] > 1 && choose_in(s, g))
            return true;
    }
    return false;
}

static bool play_round(solver *s)
{
    sd_find_groups(&s->groups, s->p);
    if (s->p->out_of_memory)
        return false;
    if (pair_only_ways(s) || pair_by_labels(s) || sd_pair_reshaped(&s->groups, s->p))
        return true;
    sort_by_position(s);
    return pair_by_order(s) || choose(s);
}

/* Where some matrices are transposed, others may be. Without a bias, one that goes from 4 to 16
 * would then pass for the one that goes back. */
static void withhold_if_transposed(sd_pairing *p, sd_arena *arena)
{
    const sd_module_tree *sources = &p->sides[SD_SOURCE];
    const size_t *counts = sd_count_open(p, arena);
    bool any = false;
    for (size_t i = 0; counts && i < sources->modules.count; i++) {
        const sd_module *m = &sources->modules.items[i];
        any |= m->partner ? m->transposed == m->partner->signature
                          : counts[2 * (size_t)m->transposed + SD_TARGET] > 0 &&
                                counts[2 * (size_t)m->signature + SD_TARGET] == 0;
    }
    for (size_t i = 0; any && i < sources->modules.count; i++) {
        sd_module *m = &sources->modules.items[i];
        m->is_withheld = !m->bias && counts[2 * (size_t)m->transposed + SD_TARGET] > 0;
    }
}

void sd_pair_by_shapes(sd_pairing *p)
{
    const sd_module_tree *sources = &p->sides[SD_SOURCE];
    size_t smaller = sd_min(sources->modules.count, p->sides[SD_TARGET].modules.count);
    size_t named = 0;
    for (size_t i = 0; i < sources->modules.count; i++)
        named += sources->modules.items[i].partner != NULL;
    p->is_foreign = 2 * named < smaller;
    solver s = {.p = p};
    withhold_if_transposed(p, &s.groups.arena);
    size_t rounds = FEWEST_ROUNDS + MODULES_IN_ALL_ROUNDS / (sources->modules.count + 1000);
    while (named < smaller && rounds-- > 0 && play_round(&s))
        continue;
    sd_arena_free(&s.groups.arena);
}
