#include "ops/fit/moves.h"

enum {
    MOST_LOOKALIKES = 8,
    MOST_MOVES = 512,
    /* A round looks at this many targets, and at more while that is cheap or nothing is found. */
    FEWEST_PROBES = 24,
    CHEAP_WORK = 1000000,
    MOST_WORK_PER_KEY = 200,
    /* A move that gains this many times less than the best is neither chosen nor its rival. */
    NEGLIGIBLE = 8,
};

typedef struct finder {
    sd_board *board;
    sd_moves *moves;
    bool *in_target; /* by word */
    int64_t best_gain;
} finder;

/* The sources that share the most words with a target, the shortest first. */
typedef struct lookalikes {
    size_t sources[MOST_LOOKALIKES];
    size_t count;
    size_t shared;
} lookalikes;

static void consider(lookalikes *found, const sd_board *board, size_t source, sd_words wanted)
{
    const sd_source_key *keys = board->sources.items;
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
        !sd_align(&alignment, &board->vocabulary, keys[source].name, wanted))
        return;
    found->count = sd_min(found->count + 1, MOST_LOOKALIKES);
    memmove(found->sources + place + 1, found->sources + place,
            (found->count - 1 - place) * sizeof *found->sources);
    found->sources[place] = source;
}

static lookalikes find_lookalikes(finder *f, const sd_target_key *target)
{
    sd_board *board = f->board;
    lookalikes found = {.shared = 1};
    for (size_t i = 0; i < target->name.count; i++)
        f->in_target[target->name.at[i]] = true;
    for (size_t i = 0; i < board->unpaired.count; i++) {
        const sd_source_key *key = &board->sources.items[board->unpaired.items[i]];
        size_t at_most = 0;
        for (size_t w = 0; w < key->name.count; w++)
            at_most += f->in_target[key->name.at[w]];
        if (at_most < found.shared || key->fits ||
            sd_slot_has_shape(key->slot) != sd_slot_has_shape(target->slot) ||
            !sd_slot_accepts(target->slot, key->slot))
            continue;
        consider(&found, board, board->unpaired.items[i], target->name);
        board->work += 4;
    }
    for (size_t i = 0; i < target->name.count; i++)
        f->in_target[target->name.at[i]] = false;
    board->work += board->unpaired.count;
    return found;
}

static bool is_explained(const finder *f, const sd_alignment *a)
{
    f->board->work += f->moves->count;
    for (size_t i = 0; i < f->moves->count; i++) {
        const sd_script *script = &f->moves->items[i].script;
        sd_rewritten result;
        if (script->count <= a->count &&
            sd_run_script(&result, script, &f->board->vocabulary, a->from) &&
            sd_text_equal(sd_words_bytes(result.name), sd_words_bytes(a->to)))
            return true;
    }
    return false;
}

static bool is_better(const sd_outcome *a, const sd_outcome *b)
{
    if (sd_net_gain(a) != sd_net_gain(b))
        return sd_net_gain(a) > sd_net_gain(b);
    return a->lost != b->lost ? a->lost < b->lost : a->misshapen > b->misshapen;
}

/* Gives the move the most general script among those that do best. */
static void generalize(sd_move *move, sd_board *board, const sd_alignment *a, bool on_all)
{
    move->script.count = 0;
    for (size_t generality = 0; generality < SD_GENERALITIES; generality++) {
        sd_script script;
        if (!sd_make_script(&script, a, &board->vocabulary, generality))
            continue;
        sd_outcome outcome = sd_board_try(board, &script, move->source, on_all);
        if (move->script.count == 0 || is_better(&outcome, &move->outcome)) {
            move->script = script;
            move->outcome = outcome;
        }
        /* More context can only help a script that does harm. */
        if (generality > 0 && outcome.lost == 0 && outcome.astray == 0)
            return;
    }
}

/* Whether the source lies in a second copy of a model that is paired already. What the student
 * lacks must not be taken from the teacher. */
static bool is_in_twin(sd_move *move, sd_board *board, const sd_alignment *a)
{
    if (board->paired.count == 0 || a->hunks[0].from > 0 || a->hunks[0].removed == 0 ||
        !sd_make_script(&move->script, a, &board->vocabulary, 0))
        return false;
    sd_outcome outcome = sd_board_try(board, &move->script, move->source, false);
    return outcome.crowded > outcome.gained;
}

/* Every layer has a "weight", so a name can say as little as a shape. A key that contains the
 * other says enough. A replacement must hold in several modules, or carry several tensors of one
 * module in a model that fits for the most part. */
static bool has_evidence(const sd_board *board, const sd_alignment *a, const sd_outcome *outcome)
{
    if (outcome->several_modules || a->only_synonyms)
        return true;
    bool is_first = board->paired.count == 0;
    if (a->moves_layer && !is_first)
        return false;
    const sd_word_facts *leaf = &board->vocabulary.facts.items[a->to.at[a->to.count - 1]];
    if (!a->replaces && (a->shared > 1 || is_first || leaf->uses <= 2))
        return true;
    return outcome->support > 1 && 2 * board->paired.count >= board->targets.count;
}

static void weigh(sd_move *move, const sd_board *board, const sd_alignment *a)
{
    move->sound = sd_net_gain(&move->outcome) > 0 && has_evidence(board, a, &move->outcome);
}

/* Tries the move on every source. A sample can miss both evidence and harm. */
static void confirm(sd_move *move, sd_board *board)
{
    sd_alignment a;
    sd_align(&a, &board->vocabulary, board->sources.items[move->source].name,
             board->targets.items[move->target].name);
    bool seemed_harmless = move->outcome.lost == 0;
    move->outcome = sd_board_try(board, &move->script, move->source, true);
    if (seemed_harmless && (move->outcome.lost > 0 || move->outcome.misshapen < 0))
        generalize(move, board, &a, true);
    weigh(move, board, &a);
    move->exact = true;
}

static void judge(finder *f, sd_move *move, const sd_alignment *a)
{
    sd_board *board = f->board;
    if (is_in_twin(move, board, a))
        return;
    generalize(move, board, a, false);
    if (move->script.count == 0 || sd_net_gain(&move->outcome) * NEGLIGIBLE < f->best_gain)
        return;
    move->exact = sd_board_is_small(board);
    weigh(move, board, a);
    if (!move->sound && !move->exact)
        confirm(move, board);
    int64_t gain = sd_net_gain(&move->outcome) / (int64_t)a->count;
    if (move->sound && gain > f->best_gain)
        f->best_gain = gain;
}

static bool probe(finder *f, size_t target)
{
    const sd_target_key *wanted = &f->board->targets.items[target];
    lookalikes found = find_lookalikes(f, wanted);
    for (size_t i = 0; i < found.count; i++) {
        sd_alignment a;
        sd_words name = f->board->sources.items[found.sources[i]].name;
        if (!sd_align(&a, &f->board->vocabulary, name, wanted->name) || is_explained(f, &a))
            continue;
        sd_move move = {.source = found.sources[i],
                        .target = target,
                        .affinity = a.affinity,
                        .by_synonym = a.only_synonyms};
        judge(f, &move, &a);
        /* An unsound move saves judging its other pairs. */
        bool keep = move.sound || (move.script.count > 0 && f->moves->count < MOST_MOVES);
        if (keep && !SD_PUSH(f->moves, move))
            return false;
    }
    return true;
}

static int64_t merit(const sd_move *move)
{
    return sd_net_gain(&move->outcome) * (move->by_synonym && move->script.count == 1 ? 2 : 1);
}

/* By the gain for each rewrite, so that a weak one cannot ride along with a strong one. */
static int by_merit(const void *left, const void *right)
{
    const sd_move *a = left;
    const sd_move *b = right;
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

bool sd_find_moves(sd_moves *moves, sd_board *board)
{
    finder f = {.board = board, .moves = moves};
    f.in_target = calloc(board->vocabulary.facts.count + 1, sizeof *f.in_target);
    uint64_t most_work = 8 * CHEAP_WORK + MOST_WORK_PER_KEY * (uint64_t)board->sources.count;
    bool ok = f.in_target != NULL;
    moves->count = board->work = 0;
    for (size_t i = 0, probes = 0; i < board->targets.count && board->work < most_work && ok; i++) {
        if (board->targets.items[i].holder != SD_ABSENT)
            continue;
        if (probes++ >= FEWEST_PROBES && board->work > CHEAP_WORK && f.best_gain > 0)
            break;
        ok = probe(&f, i);
    }
    free(f.in_target);
    while (moves->count > 0) {
        qsort(moves->items, moves->count, sizeof *moves->items, by_merit);
        sd_move *best = &moves->items[0];
        if (best->exact || !best->sound)
            break;
        int64_t estimate = sd_net_gain(&best->outcome);
        confirm(best, board);
        if (best->sound && 2 * sd_net_gain(&best->outcome) >= estimate)
            break;
    }
    while (moves->count > 0 && !moves->items[moves->count - 1].sound)
        moves->count--;
    return ok;
}
