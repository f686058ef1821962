#include "fit/infer/candidates.h"

enum {
    MOST_LOOKALIKES = 8,
    MOST_CANDIDATES = 512,
    /* A round looks at this many targets, and at more while that is cheap or nothing is found. */
    FEWEST_PROBES = 24,
    CHEAP_WORK = 1000000,
    MOST_WORK_PER_KEY = 200,
    /* A candidate that gains this many times less than the best is neither chosen nor its rival. */
    NEGLIGIBLE = 8,
};

typedef struct finder {
    sd_search *search;
    sd_candidates *candidates;
    bool *in_target; /* by word */
    int64_t best_gain;
} finder;

/* The sources that share the most words with a target, the shortest first. */
typedef struct lookalikes {
    size_t sources[MOST_LOOKALIKES];
    size_t count;
    size_t shared;
} lookalikes;

static void consider(lookalikes *found, const sd_search *search, size_t source, sd_words wanted)
{
    const sd_source_key *keys = search->sources.items;
    size_t shared = sd_shared_words(keys[source].name, wanted);
    if (shared < found->shared)
        return;
    if (shared > found->shared)
        *found = (lookalikes){.shared = shared};
    size_t place = found->count;
    while (place > 0 && keys[found->sources[place - 1]].name.count > keys[source].name.count)
        place--;
    sd_alignment alignment;
    if (place == MOST_LOOKALIKES ||
        !sd_align(&alignment, &search->vocabulary, keys[source].name, wanted))
        return;
    found->count = sd_min(found->count + 1, MOST_LOOKALIKES);
    memmove(found->sources + place + 1, found->sources + place,
            (found->count - 1 - place) * sizeof *found->sources);
    found->sources[place] = source;
}

static lookalikes find_lookalikes(finder *f, const sd_target_key *target)
{
    sd_search *search = f->search;
    lookalikes found = {.shared = 1};
    for (size_t i = 0; i < target->name.count; i++)
        f->in_target[target->name.at[i]] = true;
    for (size_t i = 0; i < search->unpaired.count; i++) {
        const sd_source_key *key = &search->sources.items[search->unpaired.items[i]];
        size_t at_most = 0;
        for (size_t w = 0; w < key->name.count; w++)
            at_most += f->in_target[key->name.at[w]];
        if (at_most < found.shared || key->fits ||
            sd_slot_has_shape(key->slot) != sd_slot_has_shape(target->slot) ||
            !sd_slot_accepts(target->slot, key->slot))
            continue;
        consider(&found, search, search->unpaired.items[i], target->name);
        search->work += 4;
    }
    for (size_t i = 0; i < target->name.count; i++)
        f->in_target[target->name.at[i]] = false;
    search->work += search->unpaired.count;
    return found;
}

static bool is_explained(const finder *f, const sd_alignment *a)
{
    f->search->work += f->candidates->count;
    for (size_t i = 0; i < f->candidates->count; i++) {
        const sd_script *script = &f->candidates->items[i].script;
        sd_rewritten result;
        if (script->count <= a->count &&
            sd_run_script(&result, script, &f->search->vocabulary, a->from) &&
            sd_text_equal(sd_words_bytes(result.name), sd_words_bytes(a->to)))
            return true;
    }
    return false;
}

static bool is_better(const sd_score *a, const sd_score *b)
{
    if (sd_net_gain(a) != sd_net_gain(b))
        return sd_net_gain(a) > sd_net_gain(b);
    return a->lost != b->lost ? a->lost < b->lost : a->misshapen > b->misshapen;
}

/* Gives the candidate the most general script among those that do best. */
static void generalize(sd_candidate *candidate, sd_search *search, const sd_alignment *a,
                       bool on_all)
{
    candidate->script.count = 0;
    for (size_t generality = 0; generality < SD_GENERALITIES; generality++) {
        sd_script script;
        if (!sd_make_script(&script, a, &search->vocabulary, generality))
            continue;
        sd_score score = sd_search_try(search, &script, candidate->source, on_all);
        if (candidate->script.count == 0 || is_better(&score, &candidate->score)) {
            candidate->script = script;
            candidate->score = score;
        }
        /* More context can only help a script that does harm. */
        if (generality > 0 && score.lost == 0 && score.astray == 0)
            return;
    }
}

/* Whether the source lies in a second copy of a model that is paired already. What the student
 * lacks must not be taken from the teacher. */
static bool is_in_twin(sd_candidate *candidate, sd_search *search, const sd_alignment *a)
{
    if (search->paired.count == 0 || a->hunks[0].from > 0 || a->hunks[0].removed == 0 ||
        !sd_make_script(&candidate->script, a, &search->vocabulary, 0))
        return false;
    sd_score score = sd_search_try(search, &candidate->script, candidate->source, false);
    return score.crowded > score.gained;
}

/* Every layer has a "weight", so a name can say as little as a shape. A key that contains the
 * other says enough. A replacement must hold in several modules, or carry several tensors of one
 * module in a model that fits for the most part. */
static bool has_evidence(const sd_search *search, const sd_alignment *a, const sd_score *score)
{
    if (score->several_modules || a->only_synonyms)
        return true;
    bool is_first = search->paired.count == 0;
    if (a->moves_layer && !is_first)
        return false;
    const sd_word_facts *leaf = &search->vocabulary.facts.items[a->to.at[a->to.count - 1]];
    if (!a->replaces && (a->shared > 1 || is_first || leaf->uses <= 2))
        return true;
    return score->support > 1 && 2 * search->paired.count >= search->targets.count;
}

static void weigh(sd_candidate *candidate, const sd_search *search, const sd_alignment *a)
{
    candidate->sound =
        sd_net_gain(&candidate->score) > 0 && has_evidence(search, a, &candidate->score);
}

/* Tries the candidate on every source. A sample can miss both evidence and harm. */
static void confirm(sd_candidate *candidate, sd_search *search)
{
    sd_alignment a;
    sd_align(&a, &search->vocabulary, search->sources.items[candidate->source].name,
             search->targets.items[candidate->target].name);
    bool seemed_harmless = candidate->score.lost == 0;
    candidate->score = sd_search_try(search, &candidate->script, candidate->source, true);
    if (seemed_harmless && (candidate->score.lost > 0 || candidate->score.misshapen < 0))
        generalize(candidate, search, &a, true);
    weigh(candidate, search, &a);
    candidate->exact = true;
}

static void judge(finder *f, sd_candidate *candidate, const sd_alignment *a)
{
    sd_search *search = f->search;
    if (is_in_twin(candidate, search, a))
        return;
    generalize(candidate, search, a, false);
    if (candidate->script.count == 0 || sd_net_gain(&candidate->score) * NEGLIGIBLE < f->best_gain)
        return;
    candidate->exact = sd_search_is_small(search);
    weigh(candidate, search, a);
    if (!candidate->sound && !candidate->exact)
        confirm(candidate, search);
    int64_t gain = sd_net_gain(&candidate->score) / (int64_t)a->count;
    if (candidate->sound && gain > f->best_gain)
        f->best_gain = gain;
}

static bool probe(finder *f, size_t target)
{
    const sd_target_key *wanted = &f->search->targets.items[target];
    lookalikes found = find_lookalikes(f, wanted);
    for (size_t i = 0; i < found.count; i++) {
        sd_alignment a;
        sd_words name = f->search->sources.items[found.sources[i]].name;
        if (!sd_align(&a, &f->search->vocabulary, name, wanted->name) || is_explained(f, &a))
            continue;
        sd_candidate candidate = {.source = found.sources[i],
                                  .target = target,
                                  .affinity = a.affinity,
                                  .by_synonym = a.only_synonyms};
        judge(f, &candidate, &a);
        /* An unsound candidate saves judging its other pairs. */
        bool keep = candidate.sound ||
                    (candidate.script.count > 0 && f->candidates->count < MOST_CANDIDATES);
        if (keep && !SD_PUSH(f->candidates, candidate))
            return false;
    }
    return true;
}

static int64_t merit(const sd_candidate *candidate)
{
    return sd_net_gain(&candidate->score) *
           (candidate->by_synonym && candidate->script.count == 1 ? 2 : 1);
}

/* By the gain for each rewrite, so that a weak one cannot ride along with a strong one. */
static int by_merit(const void *left, const void *right)
{
    const sd_candidate *a = left;
    const sd_candidate *b = right;
    int64_t differences[] = {
        (int64_t)b->sound - (int64_t)a->sound,
        merit(b) * (int64_t)a->script.count - merit(a) * (int64_t)b->script.count,
        (int64_t)b->affinity - (int64_t)a->affinity,
        (int64_t)a->target - (int64_t)b->target,
        (int64_t)a->source - (int64_t)b->source,
    };
    for (size_t i = 0; i < SD_COUNT_OF(differences); i++) {
        if (differences[i] != 0)
            return differences[i] < 0 ? -1 : 1;
    }
    return 0;
}

bool sd_find_candidates(sd_candidates *candidates, sd_search *search)
{
    finder f = {.search = search, .candidates = candidates};
    f.in_target = calloc(search->vocabulary.facts.count + 1, sizeof *f.in_target);
    uint64_t most_work = 8 * CHEAP_WORK + MOST_WORK_PER_KEY * (uint64_t)search->sources.count;
    bool ok = f.in_target != NULL;
    candidates->count = search->work = 0;
    for (size_t i = 0, probes = 0; i < search->targets.count && search->work < most_work && ok;
         i++) {
        if (search->targets.items[i].holder != SD_ABSENT)
            continue;
        if (probes++ >= FEWEST_PROBES && search->work > CHEAP_WORK && f.best_gain > 0)
            break;
        ok = probe(&f, i);
    }
    free(f.in_target);
    while (candidates->count > 0) {
        qsort(candidates->items, candidates->count, sizeof *candidates->items, by_merit);
        sd_candidate *best = &candidates->items[0];
        if (best->exact || !best->sound)
            break;
        int64_t estimate = sd_net_gain(&best->score);
        confirm(best, search);
        if (best->sound && 2 * sd_net_gain(&best->score) >= estimate)
            break;
    }
    while (candidates->count > 0 && !candidates->items[candidates->count - 1].sound)
        candidates->count--;
    return ok;
}
