/* Takes a key that is not yet at its goal, and tries rewrites for it from the most general to the
 * most particular. One is taken if every key that it touches comes closer to its own goal. */
#include "fit/rules/spelling.h"

#include "edit/keys/rules.h"
#include "fit/rules/alignment.h"
#include "fit/rules/drops.h"

/* Every rule is tried on every key, here and when it is applied. */
enum { MOST_RULES_TIMES_KEYS = 50000000 };

typedef struct key_state {
    sd_words name;
    sd_words goal; /* without words if it is dropped, and so may end anywhere but on a target */
    size_t distance;
} key_state;

typedef struct move {
    sd_words name;
    uint32_t distance;
    uint32_t index;
} move;

typedef struct speller {
    sd_vocabulary vocabulary;
    key_state *keys;
    size_t count;
    sd_map targets; /* their names */
    sd_map holders; /* a present name to one key that has it */
    SD_VECTOR(move) moves;
    sd_rules *rules;
    sd_arena arena;
    sd_arena trial;
    bool ok;
} speller;

static bool same_words(sd_words a, sd_words b)
{
    return sd_text_equal(sd_words_bytes(a), sd_words_bytes(b));
}

static bool reaches_goal(const speller *s, const move *m)
{
    return s->keys[m->index].goal.count > 0 && m->distance == 0;
}

static bool is_progress(const speller *s, move *m)
{
    const key_state *key = &s->keys[m->index];
    m->distance = key->goal.count ? (uint32_t)sd_word_distance(m->name, key->goal) : 0;
    return m->name.count > 0 && (key->goal.count == 0 || m->distance < key->distance);
}

/* Checks the moves from *checked on, but for the last few, which the map has only just been told
 * of. */
static bool takes_wrong_target(const speller *s, size_t *checked, size_t spared)
{
    for (; *checked + spared < s->moves.count; ++*checked) {
        const move *m = &s->moves.items[*checked];
        if (!reaches_goal(s, m) && sd_map_find(&s->targets, sd_words_bytes(m->name)))
            return true;
    }
    return false;
}

static void expect_move(const speller *s, const sd_map *map, size_t index)
{
    if (index < s->moves.count)
        sd_map_expect(map, sd_words_bytes(s->moves.items[index].name));
}

/* Two keys with one name could not be parted again. */
static bool would_collide(speller *s, const sd_rewrite *rewrite)
{
    sd_map taken = {0};
    bool collides = false;
    size_t unfinished = 0;
    for (size_t i = 0; i < s->moves.count; i++)
        unfinished += !reaches_goal(s, &s->moves.items[i]);
    s->ok = sd_map_reserve(&taken, unfinished);
    for (size_t i = 0; i < s->moves.count && !collides && s->ok; i++) {
        const move *m = &s->moves.items[i];
        sd_words goal = s->keys[m->index].goal;
        expect_move(s, &s->holders, i + SD_MAP_LOOKAHEAD);
        expect_move(s, &taken, i + SD_MAP_LOOKAHEAD);
        size_t holder = sd_map_get(&s->holders, sd_words_bytes(m->name));
        /* No move gives a key a target's name unless that is its goal. */
        const size_t *first = reaches_goal(s, m)
                                  ? &(size_t){m->index}
                                  : sd_map_put(&taken, sd_words_bytes(m->name), m->index);
        s->ok = first != NULL;
        collides = first && !same_words(s->keys[*first].goal, goal);
        if (holder == SD_ABSENT || same_words(s->keys[holder].goal, goal))
            continue;
        sd_words name = s->keys[holder].name;
        collides |= !sd_rewrite_words(rewrite, &s->vocabulary, &name, (sd_word[SD_MOST_WORDS]){0});
    }
    sd_map_free(&taken);
    return collides;
}

static bool try_rewrite(speller *s, const sd_rewrite *rewrite, size_t example)
{
    size_t checked = 0;
    s->moves.count = 0;
    sd_arena_free(&s->trial);
    for (size_t n = 0; n < s->count && s->ok; n++) {
        size_t i = (example + n) % s->count;
        sd_word buffer[SD_MOST_WORDS];
        move m = {s->keys[i].name, .index = (uint32_t)i};
        if (!sd_rewrite_words(rewrite, &s->vocabulary, &m.name, buffer)) {
            if (n == 0)
                return false;
            continue;
        }
        if (!is_progress(s, &m) || takes_wrong_target(s, &checked, SD_MAP_LOOKAHEAD))
            return false;
        if (!reaches_goal(s, &m))
            sd_map_expect(&s->targets, sd_words_bytes(m.name));
        m.name.at = reaches_goal(s, &m)
                        ? s->keys[i].goal.at
                        : sd_arena_copy(&s->trial, buffer, sd_words_bytes(m.name).size);
        s->ok = m.name.at && SD_PUSH(&s->moves, m);
    }
    return s->ok && !takes_wrong_target(s, &checked, 0) && !would_collide(s, rewrite) && s->ok;
}

static void make_moves(speller *s)
{
    /* Removing keys one by one is the slowest thing to do to a map. */
    bool moves_all = s->moves.count == s->count;
    if (moves_all)
        sd_map_clear(&s->holders);
    for (size_t i = 0; i < s->moves.count && !moves_all; i++)
        sd_map_remove(&s->holders, sd_words_bytes(s->keys[s->moves.items[i].index].name));
    for (size_t i = 0; i < s->moves.count && s->ok; i++) {
        const move *m = &s->moves.items[i];
        key_state *key = &s->keys[m->index];
        expect_move(s, &s->holders, i + SD_MAP_LOOKAHEAD);
        key->name = m->name;
        key->distance = m->distance;
        if (m->name.at != key->goal.at)
            key->name.at = sd_arena_copy(&s->arena, m->name.at, sd_words_bytes(m->name).size);
        s->ok = key->name.at && sd_map_put(&s->holders, sd_words_bytes(key->name), m->index);
    }
}

enum { MOST_HUNKS = 80, LONGEST_START = 7, LONGEST_END = 3, SMALL_MODEL = 5000 };

/* The stretches that a rule could replace: those where the key differs from its goal, then all of
 * them as one, and in a small model any start, and any end of the module's path. */
static size_t list_hunks(sd_hunk *hunks, const sd_alignment *a, bool is_aligned, bool is_small)
{
    size_t count = is_aligned ? a->count : 0;
    size_t old = a->from.count;
    size_t new = a->to.count;
    memcpy(hunks, a->hunks, count * sizeof *hunks);
    const sd_hunk *last = &a->hunks[a->count - 1];
    if (!is_aligned)
        hunks[count++] = (sd_hunk){0, 0, old, new};
    else if (count > 1)
        hunks[count++] = (sd_hunk){hunks->from, hunks->to, last->from + last->removed - hunks->from,
                                   last->to + last->inserted - hunks->to};
    for (size_t i = 1; is_small && i < sd_min(old, LONGEST_START + 1); i++) {
        for (size_t j = 1; j < sd_min(new, LONGEST_START + 1); j++) {
            hunks[count++] = (sd_hunk){0, 0, i, j};
            if (i <= LONGEST_END && j <= LONGEST_END)
                hunks[count++] = (sd_hunk){old - 1 - i, new - 1 - j, i, j};
        }
    }
    return count;
}

static size_t gain_of_moves(const speller *s)
{
    size_t gain = 0;
    for (size_t i = 0; i < s->moves.count; i++)
        gain += s->keys[s->moves.items[i].index].distance - s->moves.items[i].distance;
    return gain;
}

/* Each hunk's most general rewrite competes, and the one that gains most is left in the moves. */
static bool find_rewrite(sd_rewrite *best, speller *s, size_t index)
{
    sd_alignment a;
    sd_hunk hunks[MOST_HUNKS];
    bool is_aligned = sd_align(&a, s->keys[index].name, s->keys[index].goal);
    bool is_small = s->count <= SMALL_MODEL;
    size_t count = list_hunks(hunks, &a, is_aligned, is_small && a.count > 1);
    size_t most = 0;
    for (size_t h = 0; h < count && s->ok; h++) {
        sd_rewrite rewrite;
        size_t generality = 0;
        while (generality < SD_GENERALITIES &&
               !(sd_make_rewrite(&rewrite, &a, &hunks[h], &s->vocabulary, generality) &&
                 try_rewrite(s, &rewrite, index)))
            generality++;
        if (generality == SD_GENERALITIES || gain_of_moves(s) <= most)
            continue;
        most = gain_of_moves(s);
        *best = rewrite;
        if (!is_small)
            return true;
    }
    return most > 0 && try_rewrite(s, best, index);
}

static void add_keys(speller *s, const sd_links *links)
{
    const sd_needs *needs = links->pairing->sides[SD_TARGET].slots;
    sd_words *goals = calloc(needs->slots.count + 1, sizeof *goals);
    s->keys = sd_arena_alloc(&s->arena, (links->count + 1) * sizeof *s->keys);
    s->ok = goals && s->keys && sd_map_reserve(&s->targets, needs->slots.count) &&
            sd_map_reserve(&s->holders, links->count) && SD_RESERVE(&s->moves, links->count);
    for (size_t i = 0; i < needs->slots.count && s->ok; i++)
        s->ok = sd_split_words(&goals[i], &s->vocabulary, &s->arena, needs->slots.items[i].key);
    for (size_t i = 0; i < needs->slots.count && s->ok; i++) {
        if (i + SD_MAP_LOOKAHEAD < needs->slots.count)
            sd_map_expect(&s->targets, sd_words_bytes(goals[i + SD_MAP_LOOKAHEAD]));
        s->ok = sd_map_put(&s->targets, sd_words_bytes(goals[i]), i) != NULL;
    }
    for (; s->count < links->count && s->ok; s->count++) {
        const sd_key_link *link = &links->items[s->count];
        key_state *key = &s->keys[s->count];
        s->ok = sd_split_words(&key->name, &s->vocabulary, &s->arena, link->member->slot->key);
        key->goal = link->target ? goals[link->target->slot - needs->slots.items]
                                 : (sd_words){key->name.at, 0};
        key->distance = s->ok && link->target ? sd_word_distance(key->name, key->goal) : 0;
    }
    free(goals);
    for (size_t i = 0; i < s->count && s->ok; i++) {
        if (i + SD_MAP_LOOKAHEAD < s->count)
            sd_map_expect(&s->holders, sd_words_bytes(s->keys[i + SD_MAP_LOOKAHEAD].name));
        s->ok = sd_map_put(&s->holders, sd_words_bytes(s->keys[i].name), i) != NULL;
    }
}

static sd_status add_rules_for(speller *s, size_t index, const char *file, sd_error *err)
{
    sd_status status = SD_OK;
    sd_rewrite rewrite;
    while (status == SD_OK && s->ok && s->keys[index].distance > 0 &&
           find_rewrite(&rewrite, s, index)) {
        if (sd_rules_count(s->rules) * s->count > MOST_RULES_TIMES_KEYS) {
            sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: its keys need over %zu rules", file,
                          sd_rules_count(s->rules));
            sd_advise(err, "Rename some of them by rules of your own first.");
            return SD_ERR_UNSUPPORTED;
        }
        make_moves(s);
        status = sd_spell_rewrite(s->rules, &rewrite, &s->vocabulary, err);
    }
    return status;
}

/* The keys that have least to change go first, since the others tend to need their rules too. A key
 * whose goal is another's present name waits for a later pass. */
static sd_status add_replacements(speller *s, const char *file, sd_error *err)
{
    enum { NEAR = 4 };
    sd_status status = SD_OK;
    for (size_t pass = 1, before = 0; pass <= NEAR + 1 || before < sd_rules_count(s->rules);
         pass++) {
        before = sd_rules_count(s->rules);
        for (size_t i = 0; i < s->count && status == SD_OK; i++) {
            if (pass > NEAR || s->keys[i].distance <= 2 * pass)
                status = add_rules_for(s, i, file, err);
        }
    }
    return status == SD_OK && !s->ok ? sd_fail_memory(err) : status;
}

/* What counts is what the regular expressions do, so a key stays only if they give it its goal. */
static sd_status add_drops(sd_rules *rules, const sd_links *links, sd_error *err)
{
    const sd_needs *values = links->pairing->sides[SD_SOURCE].slots;
    bool *kept = calloc(links->count + 1, sizeof *kept);
    sd_matcher matcher;
    sd_arena arena = {0};
    sd_status status = sd_matcher_start(&matcher, rules, err);
    if (status == SD_OK && !kept)
        status = sd_fail_memory(err);
    for (size_t i = 0; kept && i < links->count && status == SD_OK; i++) {
        const sd_key_link *link = &links->items[i];
        sd_text name = link->member->slot->key;
        status = link->loads ? sd_matcher_replace(&matcher, &arena, &name, err) : SD_OK;
        if (status != SD_OK)
            break;
        kept[link->member->slot - values->slots.items] =
            link->loads ? sd_text_equal(name, link->target->slot->key)
                        : sd_link_is_kept(links, link);
    }
    sd_matcher_free(&matcher);
    if (status == SD_OK)
        status = sd_add_drops(rules, values, kept, err);
    sd_arena_free(&arena);
    free(kept);
    return status;
}

sd_status sd_spell_rules(sd_rules **out, const sd_links *links, const char *file, sd_error *err)
{
    speller s = {0};
    sd_status status = sd_rules_new(out, err);
    s.rules = *out;
    add_keys(&s, links);
    if (status == SD_OK)
        status = s.ok ? add_replacements(&s, file, err) : sd_fail_memory(err);
    sd_vocabulary_free(&s.vocabulary);
    sd_map_free(&s.targets);
    sd_map_free(&s.holders);
    free(s.moves.items);
    sd_arena_free(&s.arena);
    sd_arena_free(&s.trial);
    return status == SD_OK ? add_drops(*out, links, err) : status;
}
