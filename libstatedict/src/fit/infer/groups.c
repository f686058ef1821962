#include "fit/infer/groups.h"

typedef struct tally {
    size_t scope; /* the source's branch */
    size_t count[2];
    size_t tied; /* of the target's, those that are another name for a tensor */
    bool has_layers;
    size_t group; /* 1 + its index */
} tally;

typedef struct sorter {
    sd_pairing *p;
    sd_groups *groups;
    sd_map numbers;
    SD_VECTOR(tally) tallies;
} sorter;

/* Sums of these are as good as unique for a set of modules. */
static uint64_t scatter(uint64_t number)
{
    for (int round = 0; round < 3; round++)
        number = (number ^ number >> 29) * 0x9e3779b97f4a7c15U + 1;
    return number;
}

/* For each branch, a number that stands for the pairs within it. */
static uint64_t *sum_pairs(sorter *s, size_t side)
{
    const sd_module_tree *tree = &s->p->sides[side];
    uint64_t *sums = sd_pairing_alloc(s->p, &s->groups->arena, tree->branches.count, sizeof *sums);
    for (size_t i = 0; sums && i < tree->modules.count; i++) {
        const sd_module *m = &tree->modules.items[i];
        if (sd_is_matched(m))
            sums[m->branch] += scatter(1 + (side == SD_TARGET ? m : m->partner)->position);
    }
    for (size_t b = tree->branches.count; sums && b-- > 1;)
        sums[tree->branches.items[b].parent] += sums[b];
    return sums;
}

/* Of the branches that hold the same pairs, the outermost stands for all. */
static void find_scopes(sorter *s)
{
    sd_map sources = {0};
    for (size_t side = 0; side < 2; side++) {
        const sd_module_tree *tree = &s->p->sides[side];
        const uint64_t *sums = sum_pairs(s, side);
        size_t *scope_of = s->groups->scope_of[side] =
            sd_pairing_alloc(s->p, &s->groups->arena, tree->branches.count, sizeof *scope_of);
        for (size_t b = 1; b < tree->branches.count && !s->p->out_of_memory; b++) {
            sd_text sum = {(const char *)&sums[b], sizeof *sums};
            scope_of[b] = SD_ABSENT;
            if (b + SD_MAP_LOOKAHEAD < tree->branches.count)
                sd_map_expect(&sources,
                              (sd_text){sum.data + SD_MAP_LOOKAHEAD * sum.size, sum.size});
            if (sums[b] == 0 || sums[b] == sums[tree->branches.items[b].parent])
                continue;
            if (side == SD_SOURCE)
                s->p->out_of_memory |= !sd_map_put(&sources, sum, b);
            else if ((scope_of[b] = sd_map_get(&sources, sum)) != SD_ABSENT)
                s->groups->scope_of[SD_SOURCE][scope_of[b]] = b;
        }
    }
    sd_map_free(&sources);
}

static size_t scope_from(const sd_groups *groups, const sd_pairing *p, size_t side, size_t branch)
{
    while (groups->scope_of[side][branch] == SD_ABSENT)
        branch = p->sides[side].branches.items[branch].parent;
    return branch;
}

const sd_module_branch *sd_scope_around(const sd_groups *groups, const sd_pairing *p, size_t side,
                                        const sd_module *module)
{
    size_t own = scope_from(groups, p, side, module->branch);
    return &p->sides[!side].branches.items[groups->scope_of[side][own]];
}

/* The tally of a module in the next scope around it, from *branch on. NULL after the last. */
static tally *next_tally(sorter *s, size_t side, const sd_module *m, size_t *branch)
{
    if (*branch == SD_ABSENT || s->p->out_of_memory)
        return NULL;
    size_t own = scope_from(s->groups, s->p, side, *branch);
    *branch = s->p->sides[side].branches.items[own].parent;
    size_t key[] = {side == SD_SOURCE ? own : s->groups->scope_of[side][own], m->signature};
    sd_id id = sd_number_in(s->p, &s->numbers, &s->groups->arena, key, sizeof key);
    if (id && (id <= s->tallies.count || SD_PUSH(&s->tallies, (tally){.scope = key[0]})))
        return &s->tallies.items[id - 1];
    s->p->out_of_memory = true;
    return NULL;
}

static void count_module(sorter *s, size_t side, sd_module *m)
{
    size_t branch = m->branch;
    for (tally *t; (t = next_tally(s, side, m, &branch));) {
        t->count[side]++;
        t->tied += side == SD_TARGET && m->weight && m->weight->slot->tie;
        t->has_layers |= m->is_layer;
    }
}

/* Within one implementation, a norm in a layer's attention is not one that lies beside it. */
static bool holds_its_modules(const sorter *s, const tally *t)
{
    enum { FEWEST = 2 };
    const sd_module_branch *scope = &s->p->sides[SD_SOURCE].branches.items[t->scope];
    return !s->p->is_foreign && scope->end - scope->first >= FEWEST && sd_has_digits(scope->path);
}

static void place_module(sorter *s, size_t side, sd_module *m)
{
    size_t branch = m->branch;
    tally *t = next_tally(s, side, m, &branch);
    while (t && t->count[0] != t->count[1] && branch != SD_ABSENT && !holds_its_modules(s, t))
        t = next_tally(s, side, m, &branch);
    if (!t || t->count[!side] == 0 || m->is_withheld)
        return;
    if (!t->group)
        t->group = ++s->groups->count;
    sd_group *group = &s->groups->items[t->group - 1];
    if (!group->modules[side])
        group->modules[side] =
            sd_pairing_alloc(s->p, &s->groups->arena, t->count[side], sizeof(sd_module *));
    if (group->modules[side])
        group->modules[side][group->count[side]++] = m;
}

static void for_open_modules(sorter *s, void (*visit)(sorter *, size_t, sd_module *))
{
    for (size_t side = 0; side < 2; side++) {
        const sd_module_tree *tree = &s->p->sides[side];
        for (size_t i = 0; i < tree->modules.count && !s->p->out_of_memory; i++) {
            if (sd_is_open(&tree->modules.items[i]))
                visit(s, side, &tree->modules.items[i]);
        }
    }
}

/* Buffers such as masks and tables of positions come and go between implementations. */
static void find_surpluses(sorter *s)
{
    size_t scopes = s->p->sides[SD_SOURCE].branches.count;
    size_t(*surplus)[2] = sd_pairing_alloc(s->p, &s->groups->arena, scopes, sizeof *surplus);
    for (size_t i = 0; surplus && i < s->tallies.count; i++) {
        const tally *t = &s->tallies.items[i];
        size_t side = t->count[SD_TARGET] > t->count[SD_SOURCE];
        size_t more = t->count[side] - t->count[!side];
        if (t->has_layers)
            surplus[t->scope][side] += more - (side == SD_TARGET ? sd_min(more, t->tied) : 0);
    }
    for (size_t i = 0; surplus && i < s->tallies.count; i++) {
        const tally *t = &s->tallies.items[i];
        if (t->group)
            s->groups->items[t->group - 1].surplus =
                sd_max(surplus[t->scope][0], surplus[t->scope][1]);
    }
}

void sd_find_groups(sd_groups *groups, sd_pairing *p)
{
    sorter s = {p, .groups = groups};
    sd_arena_free(&groups->arena);
    *groups = (sd_groups){0};
    find_scopes(&s);
    for_open_modules(&s, count_module);
    groups->items = sd_pairing_alloc(p, &groups->arena, s.tallies.count, sizeof *groups->items);
    for_open_modules(&s, place_module);
    find_surpluses(&s);
    if (p->out_of_memory)
        groups->count = 0;
    sd_map_free(&s.numbers);
    free(s.tallies.items);
}
