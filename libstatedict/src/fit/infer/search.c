#include "fit/infer/search.h"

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
static bool take_key(sd_search *search, const sd_slot **slot, sd_words *name)
{
    sd_slot near = **slot;
    if (!sd_split_words(name, &search->vocabulary, &search->arena, near.key))
        return false;
    if (near.rank > 0)
        near.shape = sd_arena_copy(&search->arena, near.shape, near.rank * sizeof *near.shape);
    *slot = sd_arena_copy(&search->arena, &near, sizeof near);
    return *slot && near.shape;
}

bool sd_search_start(sd_search *search, const sd_needs *values, const sd_needs *needs)
{
    *search = (sd_search){0};
    shuffled *sources = shuffle(values);
    shuffled *targets = shuffle(needs);
    bool ok = sources && targets && sd_map_reserve(&search->target_named, needs->slots.count) &&
              SD_RESERVE(&search->paired, values->slots.count) &&
              SD_RESERVE(&search->unpaired, values->slots.count);
    for (size_t i = 0; i < needs->slots.count && ok; i++) {
        sd_target_key key = {.slot = targets[i].slot};
        ok = take_key(search, &key.slot, &key.name) &&
             sd_map_put(&search->target_named, sd_words_bytes(key.name), i) &&
             SD_PUSH(&search->targets, key);
    }
    for (size_t i = 0; i < values->slots.count && ok; i++) {
        sd_source_key key = {.slot = sources[i].slot};
        ok = take_key(search, &key.slot, &key.original) && SD_PUSH(&search->sources, key);
    }
    free(sources);
    free(targets);
    return ok;
}

void sd_search_free(sd_search *search)
{
    sd_vocabulary_free(&search->vocabulary);
    free(search->sources.items);
    free(search->targets.items);
    sd_map_free(&search->target_named);
    free(search->paired.items);
    free(search->unpaired.items);
    sd_arena_free(&search->arena);
    sd_arena_free(&search->new_names);
}

static sd_source_key renamed(const sd_search *search, sd_source_key key, sd_words name)
{
    key.name = name;
    key.target = sd_map_get(&search->target_named, sd_words_bytes(name));
    key.fits = key.target != SD_ABSENT &&
               sd_slot_accepts(search->targets.items[key.target].slot, key.slot);
    return key;
}

static void pair(sd_search *search)
{
    search->paired.count = search->unpaired.count = 0;
    for (size_t i = 0; i < search->targets.count; i++)
        search->targets.items[i].holder = SD_ABSENT;
    for (size_t i = 0; i < search->sources.count; i++) {
        const sd_source_key *key = &search->sources.items[i];
        bool pairs = key->fits && search->targets.items[key->target].holder == SD_ABSENT;
        if (pairs)
            search->targets.items[key->target].holder = i;
        sd_indexes *list = pairs ? &search->paired : &search->unpaired;
        list->items[list->count++] = i;
    }
}

void sd_search_reset(sd_search *search)
{
    for (size_t i = 0; i < search->sources.count; i++) {
        sd_source_key *key = &search->sources.items[i];
        *key = renamed(search, *key, key->original);
    }
    sd_arena_free(&search->new_names);
    pair(search);
}

bool sd_search_apply(sd_search *search, const sd_script *script)
{
    for (size_t i = 0; i < search->sources.count; i++) {
        sd_source_key *key = &search->sources.items[i];
        sd_rewritten result;
        if (!sd_run_script(&result, script, &search->vocabulary, key->name))
            continue;
        sd_words name = result.name;
        name.at = name.count ? sd_arena_copy(&search->new_names, name.at, sd_words_bytes(name).size)
                             : key->original.at;
        if (!name.at)
            return false;
        *key = renamed(search, *key, name);
    }
    pair(search);
    return true;
}

typedef struct evidence {
    size_t support;
    sd_text first_module;
    bool several_modules;
} evidence;

typedef struct trial {
    sd_search *search;
    const sd_script *script;
    sd_score score;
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
    return target->trial != t->search->trials &&
           (target->holder == SD_ABSENT ||
            sd_run_script(&moved, t->script, &t->search->vocabulary,
                          t->search->sources.items[target->holder].name));
}

static void try_source(trial *t, size_t index, int64_t weight)
{
    sd_search *search = t->search;
    const sd_source_key *old = &search->sources.items[index];
    sd_rewritten result;
    if (!sd_run_script(&result, t->script, &search->vocabulary, old->name))
        return;
    sd_source_key key = renamed(search, *old, result.name);
    if (old->fits && search->targets.items[old->target].holder == index)
        t->score.lost += weight;
    if (!old->fits && old->target != SD_ABSENT)
        t->score.misshapen -= weight;
    if (!key.fits) {
        *(key.target == SD_ABSENT ? &t->score.astray : &t->score.misshapen) += weight;
        return;
    }
    sd_target_key *target = &search->targets.items[key.target];
    if (!would_be_free(t, target)) {
        t->score.crowded += weight;
        return;
    }
    target->trial = search->trials;
    t->score.gained += weight;
    add_evidence(t, result.by, target->name);
}

static void try_list(trial *t, const sd_indexes *list, size_t except, bool on_all)
{
    size_t count = on_all ? list->count : sd_min(list->count, SAMPLE);
    for (size_t i = 0; i < count; i++) {
        if (list->items[i] != except)
            try_source(t, list->items[i], (int64_t)(list->count / count));
    }
    t->search->work += 4 * count;
}

sd_score sd_search_try(sd_search *search, const sd_script *script, size_t example, bool on_all)
{
    trial t = {.search = search, .script = script};
    search->trials++;
    try_source(&t, example, 1);
    try_list(&t, &search->unpaired, example, on_all);
    try_list(&t, &search->paired, example, on_all);
    t.score.support = SIZE_MAX;
    t.score.several_modules = true;
    for (size_t i = 0; i < script->count; i++) {
        t.score.support = sd_min(t.score.support, t.evidence[i].support);
        t.score.several_modules &= t.evidence[i].several_modules;
    }
    return t.score;
}

bool sd_search_is_small(const sd_search *search)
{
    return search->paired.count <= SAMPLE && search->unpaired.count <= SAMPLE;
}
