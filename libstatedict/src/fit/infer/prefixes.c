/* Modules whose paths end alike vote for the two branches that they start with. The best such pair
 * of branches is taken, and then those that are left vote again. */
#include "fit/infer/steps.h"

enum {
    MOST_ROUNDS = 32,
    MOST_NOMINEES = 48,
    MOST_NAMESAKES = 8,    /* an ending that more modules have says nothing */
    MOST_VOTERS = 1 << 14, /* beyond that many modules, only a sample of the endings vote */
};

typedef struct candidate {
    size_t branches[2];
    size_t votes;
    size_t named;      /* open modules that have their path on both sides */
    size_t alike;      /* of those, the ones with one signature */
    size_t fitting;    /* tensors */
    size_t shared;     /* components */
    size_t crowded[2]; /* by side: open modules whose namesake has another partner */
    bool has_numbers;  /* right below the branches */
    bool has_rivals;
    bool is_acceptable;
} candidate;

typedef struct voter {
    size_t branch;
    size_t next; /* 1 + the index of another with this ending and side */
} voter;

typedef struct election {
    sd_pairing *p;
    SD_VECTOR(candidate) candidates;
    const size_t *open_counts;
    sd_buffer path;
    sd_arena arena;
} election;

static const sd_module_branch *branch_of(const election *e, const candidate *c, size_t side)
{
    return &e->p->sides[side].branches.items[c->branches[side]];
}

static size_t size_of(const election *e, const candidate *c, size_t side)
{
    return branch_of(e, c, side)->end - branch_of(e, c, side)->first;
}

/* A second copy of a model may be paired as a whole, but must not fill the gaps of the first. */
static bool may_pair(const sd_module *m, const sd_module_branch *branch)
{
    return !m->partner && (!m->twin_depth || branch->depth <= m->twin_depth);
}

typedef struct ballot {
    size_t last[2]; /* by side: 1 + the index of a voter */
    size_t count[2];
} ballot;

typedef struct poll {
    SD_VECTOR(voter) voters;
    SD_VECTOR(ballot) ballots; /* by ending */
    sd_map endings;
    sd_map candidates;
    uint64_t one_in; /* of the endings votes. Both sides choose the same ones. */
} poll;

/* Endings go by a hash of their words. They only nominate, and examine() compares the paths. */
static uint64_t extend_hash(uint64_t hash, sd_id word)
{
    hash = (hash + word + 1) * 0x9E3779B97F4A7C15;
    hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93;
    return hash ^ hash >> 32;
}

static void add_voter(election *e, poll *all, size_t side, const sd_module *m)
{
    const sd_module_branch *branches = e->p->sides[side].branches.items;
    uint64_t hash = 0;
    for (size_t b = m->branch; b != SD_ABSENT && !e->p->out_of_memory;
         hash = extend_hash(hash, branches[b].word), b = branches[b].parent) {
        if (hash % all->one_in != 0)
            continue;
        sd_id ending = sd_number_in(e->p, &all->endings, &e->arena, &hash, sizeof hash);
        if (!ending || (ending > all->ballots.count && !SD_PUSH(&all->ballots, (ballot){0}))) {
            e->p->out_of_memory = true;
            return;
        }
        ballot *own = &all->ballots.items[ending - 1];
        if (may_pair(m, &branches[b]) && own->count[side]++ < MOST_NAMESAKES) {
            e->p->out_of_memory |= !SD_PUSH(&all->voters, (voter){b, own->last[side]});
            own->last[side] = all->voters.count;
        }
    }
}

static void count_votes(election *e, poll *all, const ballot *own)
{
    const voter *voters = all->voters.items;
    for (size_t s = own->last[SD_SOURCE]; s; s = voters[s - 1].next) {
        for (size_t t = own->last[SD_TARGET]; t && !e->p->out_of_memory; t = voters[t - 1].next) {
            candidate c = {.branches = {voters[s - 1].branch, voters[t - 1].branch}};
            sd_id id =
                sd_number_in(e->p, &all->candidates, &e->arena, c.branches, sizeof c.branches);
            if (id && (id <= e->candidates.count || SD_PUSH(&e->candidates, c)))
                e->candidates.items[id - 1].votes++;
            else
                e->p->out_of_memory = true;
        }
    }
}

static int by_votes(const void *left, const void *right)
{
    const candidate *a = left;
    const candidate *b = right;
    if (a->votes != b->votes)
        return a->votes > b->votes ? -1 : 1;
    size_t side = a->branches[SD_SOURCE] == b->branches[SD_SOURCE];
    return (a->branches[side] > b->branches[side]) - (a->branches[side] < b->branches[side]);
}

static size_t count_unpaired(const sd_module_tree *tree)
{
    size_t count = 0;
    for (size_t i = 0; i < tree->modules.count; i++)
        count += !tree->modules.items[i].partner;
    return count;
}

static void nominate(election *e)
{
    size_t fewer = sd_min(count_unpaired(&e->p->sides[0]), count_unpaired(&e->p->sides[1]));
    poll all = {.one_in = 1 + fewer / MOST_VOTERS};
    e->candidates.count = 0;
    for (size_t side = 0; side < 2; side++) {
        const sd_module_tree *tree = &e->p->sides[side];
        for (size_t i = 0; i < tree->modules.count; i++) {
            if (!tree->modules.items[i].partner)
                add_voter(e, &all, side, &tree->modules.items[i]);
        }
    }
    for (size_t i = 0; i < all.ballots.count && !e->p->out_of_memory; i++) {
        if (sd_max(all.ballots.items[i].count[0], all.ballots.items[i].count[1]) <= MOST_NAMESAKES)
            count_votes(e, &all, &all.ballots.items[i]);
    }
    if (e->candidates.count > 1)
        qsort(e->candidates.items, e->candidates.count, sizeof(candidate), by_votes);
    e->candidates.count = sd_min(e->candidates.count, MOST_NOMINEES);
    free(all.voters.items);
    free(all.ballots.items);
    sd_map_free(&all.endings);
    sd_map_free(&all.candidates);
    sd_arena_free(&e->arena);
}

static sd_text path_within(const sd_module *m, const sd_module_branch *branch)
{
    sd_text rest = sd_text_from(sd_module_path(m), branch->path.size);
    return sd_text_from(rest, branch->depth > 0 && rest.size > 0);
}

/* The target's module that has the source's path under the other branch; NULL if there is none. */
static sd_module *find_namesake(election *e, const candidate *c, const sd_module *source)
{
    sd_text start = branch_of(e, c, SD_TARGET)->path;
    sd_text rest = path_within(source, branch_of(e, c, SD_SOURCE));
    e->path.size = 0;
    sd_buffer_add(&e->path, start.data, start.size);
    sd_buffer_add(&e->path, ".", start.size > 0 && rest.size > 0);
    sd_buffer_add(&e->path, rest.data, rest.size);
    e->p->out_of_memory |= e->path.failed;
    sd_text path = {e->path.size ? (const char *)e->path.data : "", e->path.size};
    return sd_find_module(&e->p->sides[SD_TARGET], path);
}

static void examine(election *e, candidate *c)
{
    const sd_module_tree *sources = &e->p->sides[SD_SOURCE];
    const sd_module_branch *from = branch_of(e, c, SD_SOURCE);
    *c = (candidate){.branches = {c->branches[SD_SOURCE], c->branches[SD_TARGET]}};
    for (size_t i = from->first; i < from->end; i++) {
        const sd_module *source = &sources->modules.items[i];
        const sd_module *target = find_namesake(e, c, source);
        if (!target)
            continue;
        c->crowded[SD_SOURCE] += !source->partner && target->partner;
        c->crowded[SD_TARGET] += source->partner && !target->partner;
        if (!may_pair(source, from) || !may_pair(target, branch_of(e, c, SD_TARGET)))
            continue;
        sd_text rest = path_within(source, from);
        c->named++;
        c->alike += source->signature == target->signature;
        c->fitting += sd_match_members(NULL, source, target);
        c->shared += sources->branches.items[source->branch].depth - from->depth;
        c->has_numbers |= sd_is_number(sd_take_component(&rest));
        c->has_rivals |= e->open_counts && !sd_has_no_rival(e->open_counts, source, target);
    }
}

static bool covers_side(const election *e, const candidate *c, size_t side, size_t share)
{
    return share * size_of(e, c, side) >= e->p->sides[side].modules.count;
}

/* layer3 and layer4 are different layers, however alike they are. */
static bool differ_only_in_numbers(sd_text a, sd_text b)
{
    bool differ = !sd_text_equal(a, b);
    while (a.size > 0 && b.size > 0) {
        bool are_numbers = sd_is_digit(a.data[0]) && sd_is_digit(b.data[0]);
        if (!are_numbers && a.data[0] != b.data[0])
            return false;
        do
            a = sd_text_from(a, 1);
        while (are_numbers && a.size > 0 && sd_is_digit(a.data[0]));
        do
            b = sd_text_from(b, 1);
        while (are_numbers && b.size > 0 && sd_is_digit(b.data[0]));
    }
    return differ && a.size == b.size;
}

static bool wraps(sd_text outer, sd_text inner)
{
    return inner.size == 0 ||
           (outer.size > inner.size && outer.data[outer.size - inner.size - 1] == '.' &&
            sd_text_equal(sd_text_from(outer, outer.size - inner.size), inner));
}

static bool is_acceptable(const election *e, const candidate *c)
{
    sd_text from = branch_of(e, c, SD_SOURCE)->path;
    sd_text to = branch_of(e, c, SD_TARGET)->path;
    size_t smaller = sd_min(size_of(e, c, SD_SOURCE), size_of(e, c, SD_TARGET));
    bool is_wrapper = wraps(from, to) || wraps(to, from);
    bool is_whole = covers_side(e, c, SD_SOURCE, 1) && covers_side(e, c, SD_TARGET, 1);
    if (c->fitting == 0 || 2 * c->named <= smaller || differ_only_in_numbers(from, to))
        return false;
    if ((sd_has_digits(from) || sd_has_digits(to)) && !covers_side(e, c, SD_SOURCE, 2) &&
        !covers_side(e, c, SD_TARGET, 2))
        return false;
    /* features.1 may well be blocks.0, so lists under other names must agree in every item. */
    bool is_most = covers_side(e, c, SD_SOURCE, 2) && covers_side(e, c, SD_TARGET, 2);
    if (c->has_numbers && c->alike < smaller &&
        !(is_wrapper && (is_whole || (is_most && c->alike == c->named))))
        return false;
    bool is_only = e->p->sides[0].modules.count == 1 || e->p->sides[1].modules.count == 1;
    return c->named > 1 ||
           (is_wrapper && (is_only || !c->has_rivals) && (c->shared > 0 || is_whole));
}

/* A key whose name is taken goes there too, so that renaming merges the two or refuses. */
static void accept(election *e, const candidate *c, sd_reason reason)
{
    const sd_module_branch *from = branch_of(e, c, SD_SOURCE);
    for (size_t i = from->first; i < from->end; i++) {
        sd_module *source = &e->p->sides[SD_SOURCE].modules.items[i];
        sd_module *target = may_pair(source, from) ? find_namesake(e, c, source) : NULL;
        if (target && (target->partner || may_pair(target, branch_of(e, c, SD_TARGET))))
            sd_pair(source, target, reason);
    }
}

/* A branch is a second copy if its namesakes are taken, and the other side has no room for it. */
static void mark_twins(election *e, candidate *c, const size_t unpaired[2])
{
    examine(e, c);
    for (size_t side = 0; side < 2; side++) {
        const sd_module_branch *twin = branch_of(e, c, side);
        if (c->crowded[side] < 2 * unpaired[!side] || 2 * c->crowded[side] <= size_of(e, c, side))
            continue;
        for (size_t i = twin->first; i < twin->end; i++) {
            sd_module *m = &e->p->sides[side].modules.items[i];
            if (!m->twin_depth || twin->depth < m->twin_depth)
                m->twin_depth = twin->depth;
        }
    }
}

static bool is_better(const candidate *a, const candidate *b)
{
    return a->fitting != b->fitting ? a->fitting > b->fitting : a->shared > b->shared;
}

static candidate *find_best(election *e)
{
    candidate *best = NULL;
    for (size_t i = 0; i < e->candidates.count; i++) {
        candidate *c = &e->candidates.items[i];
        best = c->is_acceptable && (!best || is_better(c, best)) ? c : best;
    }
    return best;
}

/* The candidates that are as good as best and have its branch on one side, with best among them. */
static size_t find_equals(candidate **equals, election *e, const candidate *best, size_t side)
{
    size_t count = 0;
    for (size_t i = 0; i < e->candidates.count; i++) {
        candidate *c = &e->candidates.items[i];
        if (c->is_acceptable && !is_better(best, c) && c->branches[side] == best->branches[side])
            equals[count++] = c;
    }
    return count;
}

/* Where both sides have twins, the later steps can still tell them apart by their names. */
static bool elect(election *e)
{
    const candidate *best = find_best(e);
    if (!best)
        return false;
    candidate *equals[2][MOST_NOMINEES];
    size_t counts[] = {find_equals(equals[0], e, best, 0), find_equals(equals[1], e, best, 1)};
    if (counts[0] > 1 && counts[1] > 1)
        return false;
    size_t side = counts[1] > 1;
    if (counts[side] > 1)
        accept(e, equals[side][sd_choose(e->p, counts[side])], SD_BY_CHOICE);
    else
        accept(e, best, SD_BY_NAME);
    return true;
}

/* A key whose own name is in the target stays, unless the whole model lies in a wrapper. */
static bool keep_own_names(election *e)
{
    candidate same = {.branches = {0, 0}};
    const candidate *best = find_best(e);
    examine(e, &same);
    if (same.named == 0 ||
        (best && best->fitting > same.fitting && covers_side(e, best, SD_SOURCE, 1) &&
         covers_side(e, best, SD_TARGET, 1)))
        return false;
    accept(e, &same, SD_BY_NAME);
    return true;
}

void sd_pair_by_prefixes(sd_pairing *p)
{
    election e = {.p = p};
    for (size_t round = 0; round < MOST_ROUNDS && !p->out_of_memory; round++) {
        nominate(&e);
        e.open_counts = sd_count_open(p, &e.arena);
        for (size_t i = 0; i < e.candidates.count; i++) {
            examine(&e, &e.candidates.items[i]);
            e.candidates.items[i].is_acceptable = is_acceptable(&e, &e.candidates.items[i]);
        }
        bool has_paired = (round == 0 && keep_own_names(&e)) || elect(&e);
        size_t unpaired[] = {count_unpaired(&p->sides[0]), count_unpaired(&p->sides[1])};
        if (!has_paired || unpaired[0] == 0 || unpaired[1] == 0)
            break;
        for (size_t i = 0; i < e.candidates.count; i++)
            mark_twins(&e, &e.candidates.items[i], unpaired);
    }
    free(e.candidates.items);
    sd_buffer_free(&e.path);
    sd_arena_free(&e.arena);
}
