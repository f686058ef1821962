#include "ops/fit/board.h"

#include "base/checksum.h"

enum { SAMPLE = 256 }; /* of the paired sources, and of the others */

typedef struct shuffled {
    uint64_t hash;
    const sd_slot *slot;
} shuffled;

static int by_hash(const void *left, const void *right)
{
    const shuffled *a = left;
    const shuffled *b = right;
    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    return strcmp(a->slot->key.data, b->slot->key.data);
}

/* NULL if memory ran out. */
static shuffled *shuffle(const sd_needs *side)
{
    shuffled *order = calloc(side->slots.count + 1, sizeof *order);
    for (size_t i = 0; order && i < side->slots.count; i++) {
        const sd_slot *slot = &side->slots.items[i];
        /* A CRC is linear, so similar keys would still come in patterns without the product. */
        order[i] =
            (shuffled){sd_crc(0, slot->key.data, slot->key.size) * 0x9e3779b97f4a7c15U, slot};
    }
    if (order)
        qsort(order, side->slots.count, sizeof *order, by_hash);
    return order;
}

/* Keys are visited in their new order, so each one's words and shape are put side by side. */
static bool take_key(sd_board *board, const sd_slot **slot, sd_words *name)
{
    sd_slot near = **slot;
    if (!sd_split_words(name, &board->vocabulary, &board->arena, near.key))
        return false;
    if (near.rank > 0)
        near.shape = sd_arena_copy(&board->arena, near.shape, near.rank * sizeof *near.shape);
    *slot = sd_arena_copy(&board->arena, &near, sizeof near);
    return *slot && near.shape;
}

bool sd_board_start(sd_board *board, const sd_needs *values, const sd_needs *needs)
{
    *board = (sd_board){0};
    shuffled *sources = shuffle(values);
    shuffled *targets = shuffle(needs);
    bool ok = sources && targets && sd_map_reserve(&board->target_named, needs->slots.count) &&
              SD_RESERVE(&board->paired, values->slots.count) &&
              SD_RESERVE(&board->unpaired, values->slots.count);
    for (size_t i = 0; i < needs->slots.count && ok; i++) {
        sd_target_key key = {.slot = targets[i].slot};
        ok = take_key(board, &key.slot, &key.name) &&
             sd_map_put(&board->target_named, sd_words_bytes(key.name), i) &&
             SD_PUSH(&board->targets, key);
    }
    for (size_t i = 0; i < values->slots.count && ok; i++) {
        sd_source_key key = {.slot = sources[i].slot};
        ok = take_key(board, &key.slot, &key.original) && SD_PUSH(&board->sources, key);
    }
    free(sources);
    free(targets);
    return ok;
}

void sd_board_free(sd_board *board)
{
    sd_vocabulary_free(&board->vocabulary);
    free(board->sources.items);
    free(board->targets.items);
    sd_map_free(&board->target_named);
    free(board->paired.items);
    free(board->unpaired.items);
    sd_arena_free(&board->arena);
    sd_arena_free(&board->new_names);
}

static sd_source_key renamed(const sd_board *board, sd_source_key key, sd_words name)
{
    key.name = name;
    key.target = sd_map_get(&board->target_named, sd_words_bytes(name));
    key.fits =
        key.target != SD_ABSENT && sd_slot_accepts(board->targets.items[key.target].slot, key.slot);
    return key;
}

static void pair(sd_board *board)
{
    board->paired.count = board->unpaired.count = 0;
    for (size_t i = 0; i < board->targets.count; i++)
        board->targets.items[i].holder = SD_ABSENT;
    for (size_t i = 0; i < board->sources.count; i++) {
        const sd_source_key *key = &board->sources.items[i];
        bool pairs = key->fits && board->targets.items[key->target].holder == SD_ABSENT;
        if (pairs)
            board->targets.items[key->target].holder = i;
        sd_indexes *list = pairs ? &board->paired : &board->unpaired;
        list->items[list->count++] = i;
    }
}

void sd_board_reset(sd_board *board)
{
    for (size_t i = 0; i < board->sources.count; i++) {
        sd_source_key *key = &board->sources.items[i];
        *key = renamed(board, *key, key->original);
    }
    sd_arena_free(&board->new_names);
    pair(board);
}

bool sd_board_apply(sd_board *board, const sd_script *script)
{
    for (size_t i = 0; i < board->sources.count; i++) {
        sd_source_key *key = &board->sources.items[i];
        sd_rewritten result;
        if (!sd_run_script(&result, script, &board->vocabulary, key->name))
            continue;
        sd_words name = result.name;
        name.at = name.count ? sd_arena_copy(&board->new_names, name.at, sd_words_bytes(name).size)
                             : key->original.at;
        if (!name.at)
            return false;
        *key = renamed(board, *key, name);
    }
    pair(board);
    return true;
}

typedef struct evidence {
    size_t support;
    sd_text first_module;
    bool several_modules;
} evidence;

typedef struct trial {
    sd_board *board;
    const sd_script *script;
    sd_outcome outcome;
    evidence evidence[SD_MOST_HUNKS];
} trial;

static void add_evidence(trial *t, unsigned rewrites, sd_words name)
{
    sd_text module = sd_words_bytes((sd_words){name.at, name.count - 1});
    for (size_t i = 0; i < t->script->count; i++) {
        evidence *e = &t->evidence[i];
        if (!(rewrites >> i & 1))
            continue;
        if (e->support++ == 0)
            e->first_module = module;
        e->several_modules |= !sd_text_equal(module, e->first_module);
    }
}

static bool would_be_free(const trial *t, const sd_target_key *target)
{
    sd_rewritten moved;
    return target->trial != t->board->trials &&
           (target->holder == SD_ABSENT ||
            sd_run_script(&moved, t->script, &t->board->vocabulary,
                          t->board->sources.items[target->holder].name));
}

static void try_source(trial *t, size_t index, int64_t weight)
{
    sd_board *board = t->board;
    const sd_source_key *old = &board->sources.items[index];
    sd_rewritten result;
    if (!sd_run_script(&result, t->script, &board->vocabulary, old->name))
        return;
    sd_source_key key = renamed(board, *old, result.name);
    if (old->fits && board->targets.items[old->target].holder == index)
        t->outcome.lost += weight;
    if (!old->fits && old->target != SD_ABSENT)
        t->outcome.misshapen -= weight;
    if (!key.fits) {
        *(key.target == SD_ABSENT ? &t->outcome.astray : &t->outcome.misshapen) += weight;
        return;
    }
    sd_target_key *target = &board->targets.items[key.target];
    if (!would_be_free(t, target)) {
        t->outcome.crowded += weight;
        return;
    }
    target->trial = board->trials;
    t->outcome.gained += weight;
    add_evidence(t, result.by, target->name);
}

static void try_list(trial *t, const sd_indexes *list, size_t except, bool on_all)
{
    size_t count = on_all ? list->count : sd_min(list->count, SAMPLE);
    for (size_t i = 0; i < count; i++) {
        if (list->items[i] != except)
            try_source(t, list->items[i], (int64_t)(list->count / count));
    }
    t->board->work += 4 * count;
}

sd_outcome sd_board_try(sd_board *board, const sd_script *script, size_t witness, bool on_all)
{
    trial t = {.board = board, .script = script};
    board->trials++;
    try_source(&t, witness, 1);
    try_list(&t, &board->unpaired, witness, on_all);
    try_list(&t, &board->paired, witness, on_all);
    t.outcome.support = SIZE_MAX;
    t.outcome.several_modules = true;
    for (size_t i = 0; i < script->count; i++) {
        t.outcome.support = sd_min(t.outcome.support, t.evidence[i].support);
        t.outcome.several_modules &= t.evidence[i].several_modules;
    }
    return t.outcome;
}

bool sd_board_is_small(const sd_board *board)
{
    return board->paired.count <= SAMPLE && board->unpaired.count <= SAMPLE;
}
