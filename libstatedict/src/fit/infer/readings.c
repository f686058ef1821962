/* Works out the rules. The search takes the best candidate until none is left. Where a candidate
 * had a rival for the same keys, it goes back and follows that one too, and then compares the ends.
 */
#include "fit/infer/candidates.h"
#include "fit/infer/drops.h"

enum {
    MOST_STEPS = 64,
    MOST_READINGS = 4,
    /* Small models get more lines of play. */
    FEWEST_LINES = 6,
    MOST_LINES = 48,
    KEYS_IN_ALL_LINES = 200000,
    /* A rival gains at least this share of what the chosen candidate does. */
    RIVAL_SHARE = 4,
};

struct sd_readings {
    sd_rules *rules[MOST_READINGS];
    size_t count;
};

/* A line of play, linked from its end. The empty one is NULL. */
typedef struct line {
    const struct line *before;
    size_t length;
    sd_script script;
    size_t affinity;
} line;

/* Where a line ends. */
typedef struct ending {
    const line *line;
    size_t pairs;
    uint64_t shared_words; /* between the paired keys, as the two files have them */
    size_t *holders;       /* by target */
    bool *used;            /* by source */
} ending;

typedef struct explorer {
    sd_search search;
    sd_candidates candidates;
    SD_VECTOR(const line *) openings; /* lines to play out */
    ending best[MOST_READINGS];
    size_t best_count;
    sd_arena arena;
} explorer;

static size_t length_of(const line *l)
{
    return l ? l->length : 0;
}

static size_t affinity_of(const line *l)
{
    return l ? l->affinity : 0;
}

static const line *step_of(const line *l, size_t index)
{
    while (l->length > index + 1)
        l = l->before;
    return l;
}

static const line *extend(explorer *s, const line *before, const sd_candidate *candidate)
{
    line longer = {before, length_of(before) + 1, candidate->script,
                   affinity_of(before) + candidate->affinity};
    return sd_arena_copy(&s->arena, &longer, sizeof longer);
}

/* Whether the candidate just applied gave another's example a different partner. */
static bool was_rival(const sd_search *search, const sd_candidate *candidate)
{
    size_t holder = search->targets.items[candidate->target].holder;
    return holder != candidate->source &&
           (holder != SD_ABSENT || search->sources.items[candidate->source].fits);
}

static bool note_rivals(explorer *s, const line *before)
{
    const sd_candidate *chosen = &s->candidates.items[0];
    int64_t gain = sd_net_gain(&chosen->score);
    bool by_meaning = chosen->by_synonym && chosen->script.count == 1;
    for (size_t i = 1; i < s->candidates.count; i++) {
        const sd_candidate *candidate = &s->candidates.items[i];
        if (sd_net_gain(&candidate->score) * RIVAL_SHARE < gain ||
            (by_meaning && !candidate->by_synonym) || !was_rival(&s->search, candidate))
            continue;
        const line *opening = extend(s, before, candidate);
        if (!opening || !SD_PUSH(&s->openings, opening))
            return false;
    }
    return true;
}

static bool follow_to_end(explorer *s, const line **l)
{
    sd_search *search = &s->search;
    bool ok = true;
    sd_search_reset(search);
    for (size_t i = 0; i < length_of(*l) && ok; i++)
        ok = sd_search_apply(search, &step_of(*l, i)->script);
    while (ok && length_of(*l) < MOST_STEPS && search->unpaired.count > 0) {
        ok = sd_find_candidates(&s->candidates, search);
        if (!ok || s->candidates.count == 0)
            break;
        const line *longer = extend(s, *l, &s->candidates.items[0]);
        ok = longer && sd_search_apply(search, &longer->script) && note_rivals(s, *l);
        *l = longer;
    }
    return ok;
}

static void free_ending(ending *e)
{
    free(e->holders);
    free(e->used);
}

static bool describe_ending(ending *e, const sd_search *search)
{
    e->pairs = search->paired.count;
    e->holders = calloc(search->targets.count + 1, sizeof *e->holders);
    e->used = calloc(search->sources.count + 1, sizeof *e->used);
    if (!e->holders || !e->used)
        return false;
    for (size_t i = 0; i < search->targets.count; i++) {
        const sd_target_key *target = &search->targets.items[i];
        e->holders[i] = target->holder;
        if (target->holder == SD_ABSENT)
            continue;
        e->used[target->holder] = true;
        e->shared_words +=
            sd_shared_words(search->sources.items[target->holder].original, target->name);
    }
    return true;
}

/* Whether a leaves no reason to consider b. Spelling may decide which of the same tensors goes
 * where, but never which tensors are taken: "ema_model" is no better a "model" than "net" is. */
static bool supersedes(const ending *a, const ending *b, const sd_search *search)
{
    if (a->pairs != b->pairs)
        return a->pairs > b->pairs;
    if (a->shared_words != b->shared_words)
        return a->shared_words > b->shared_words;
    if (memcmp(a->holders, b->holders, search->targets.count * sizeof *a->holders) == 0)
        return length_of(a->line) <= length_of(b->line);
    return memcmp(a->used, b->used, search->sources.count) == 0 &&
           affinity_of(a->line) > affinity_of(b->line);
}

/* Takes over the ending. Returns whether it is now the only best one. */
static bool admit(explorer *s, ending *e)
{
    for (size_t i = 0; i < s->best_count; i++) {
        if (supersedes(&s->best[i], e, &s->search)) {
            free_ending(e);
            return false;
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < s->best_count; i++) {
        if (supersedes(e, &s->best[i], &s->search))
            free_ending(&s->best[i]);
        else
            s->best[kept++] = s->best[i];
    }
    s->best_count = kept;
    if (kept < MOST_READINGS)
        s->best[s->best_count++] = *e;
    else
        free_ending(e);
    return kept == 0;
}

static bool explore(explorer *s)
{
    size_t lines =
        sd_min(MOST_LINES, FEWEST_LINES + KEYS_IN_ALL_LINES / (s->search.sources.count + 1));
    if (!SD_PUSH(&s->openings, NULL))
        return false;
    for (size_t i = 0; i < s->openings.count && i < lines && s->best_count < MOST_READINGS; i++) {
        size_t known = s->openings.count;
        ending e = {.line = s->openings.items[i]};
        if (!follow_to_end(s, &e.line) || !describe_ending(&e, &s->search)) {
            free_ending(&e);
            return false;
        }
        /* The rivals within a line matter only if it leads. */
        if (!admit(s, &e))
            s->openings.count = known;
    }
    return true;
}

static sd_status add_reading(sd_readings *readings, const explorer *s, const line *l,
                             const sd_needs *values, const sd_needs *needs, sd_error *err)
{
    sd_rules *rules;
    bool useful = false;
    sd_status status = sd_rules_new(&rules, err);
    for (size_t i = 0; i < length_of(l); i++) {
        const sd_script *script = &step_of(l, i)->script;
        for (size_t r = 0; r < script->count && status == SD_OK; r++)
            status = sd_spell_rewrite(rules, &script->rewrites[r], &s->search.vocabulary, err);
    }
    if (status == SD_OK)
        status = sd_add_drops(rules, &useful, values, needs, err);
    if (status == SD_OK && useful)
        readings->rules[readings->count++] = rules;
    else
        sd_rules_free(rules);
    return status;
}

static sd_status find_readings(sd_readings *readings, const sd_needs *values, const sd_needs *needs,
                               sd_error *err)
{
    explorer s = {0};
    sd_status status =
        sd_search_start(&s.search, values, needs) && explore(&s) ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < s.best_count; i++) {
        if (status == SD_OK)
            status = add_reading(readings, &s, s.best[i].line, values, needs, err);
        free_ending(&s.best[i]);
    }
    sd_search_free(&s.search);
    free(s.candidates.items);
    free(s.openings.items);
    sd_arena_free(&s.arena);
    return status;
}

/* The rules would drop every weight. */
static bool is_only_a_part(const sd_needs *values, const sd_needs *needs)
{
    bool takes_slices = false;
    for (size_t i = 0; i < needs->slots.count; i++)
        takes_slices |= needs->slots.items[i].is_slice;
    bool has_slices = false;
    for (size_t i = 0; i < values->slots.count; i++) {
        if (values->slots.items[i].is_placeholder)
            return true;
        has_slices |= values->slots.items[i].is_slice;
    }
    return has_slices != takes_slices;
}

sd_status sd_readings_new(sd_readings **out, const sd_checkpoint *checkpoint, const char *selection,
                          const sd_needs *needs, sd_error *err)
{
    sd_needs *values;
    *out = NULL;
    sd_status status = sd_needs_from_checkpoint(&values, checkpoint, selection, err);
    if (status != SD_OK)
        return status;
    sd_readings *readings = calloc(1, sizeof *readings);
    if (!readings)
        status = sd_fail_memory(err);
    else if (!is_only_a_part(values, needs))
        status = find_readings(readings, values, needs, err);
    if (status == SD_OK)
        *out = readings;
    else
        sd_readings_free(readings);
    sd_needs_free(values);
    return status;
}

void sd_readings_free(sd_readings *readings)
{
    for (size_t i = 0; readings && i < readings->count; i++)
        sd_rules_free(readings->rules[i]);
    free(readings);
}

size_t sd_readings_count(const sd_readings *readings)
{
    return readings->count;
}

const sd_rules *sd_readings_at(const sd_readings *readings, size_t index)
{
    return index < readings->count ? readings->rules[index] : NULL;
}
