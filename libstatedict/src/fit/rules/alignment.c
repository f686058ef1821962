#include "fit/rules/alignment.h"

typedef uint8_t common_lengths[SD_MOST_WORDS + 1][SD_MOST_WORDS + 1];

/* The longest common subsequence of each pair of starts. */
static size_t fill_lengths(common_lengths lengths, sd_words a, sd_words b)
{
    memset(lengths[0], 0, sizeof lengths[0]);
    for (size_t i = 0; i < a.count; i++) {
        lengths[i + 1][0] = 0;
        for (size_t j = 0; j < b.count; j++)
            lengths[i + 1][j + 1] =
                (uint8_t)(a.at[i] == b.at[j] ? lengths[i][j] + 1U
                                             : sd_max(lengths[i][j + 1], lengths[i + 1][j]));
    }
    return lengths[a.count][b.count];
}

size_t sd_word_distance(sd_words a, sd_words b)
{
    common_lengths lengths;
    size_t shorter = sd_min(a.count, b.count);
    size_t start = 0;
    size_t end = 0;
    while (start < shorter && a.at[start] == b.at[start])
        start++;
    while (start + end < shorter && a.at[a.count - 1 - end] == b.at[b.count - 1 - end])
        end++;
    a = (sd_words){a.at + start, a.count - start - end};
    b = (sd_words){b.at + start, b.count - start - end};
    return 2 * (a.count + b.count - fill_lengths(lengths, a, b));
}

/* Goes backwards and matches as soon as it can, since wrappers come before what they wrap. */
static bool find_hunks(sd_alignment *a)
{
    common_lengths lengths;
    fill_lengths(lengths, a->from, a->to);
    bool in_hunk = false;
    for (size_t i = a->from.count, j = a->to.count; i > 0 || j > 0;) {
        if (i > 0 && j > 0 && a->from.at[i - 1] == a->to.at[j - 1]) {
            i--;
            j--;
            in_hunk = false;
            continue;
        }
        if (!in_hunk && a->count == SD_MOST_HUNKS)
            return false;
        if (!in_hunk) {
            memmove(a->hunks + 1, a->hunks, a->count++ * sizeof *a->hunks);
            a->hunks[0] = (sd_hunk){0};
        }
        in_hunk = true;
        sd_hunk *hunk = &a->hunks[0];
        bool removes = j == 0 || (i > 0 && lengths[i - 1][j] >= lengths[i][j - 1]);
        hunk->removed += removes;
        hunk->inserted += !removes;
        hunk->from = i -= removes;
        hunk->to = j -= !removes;
    }
    return true;
}

bool sd_align(sd_alignment *out, sd_words from, sd_words to)
{
    *out = (sd_alignment){.from = from, .to = to};
    return find_hunks(out);
}

/* How much of a key around a hunk a rewrite insists on. */
typedef struct context {
    size_t before;
    size_t after;
    bool floats;        /* even a hunk at the start matches anywhere */
    bool exact_numbers; /* otherwise one layer stands for all */
} context;

enum { ALL = SD_MOST_WORDS };

static const context contexts[SD_GENERALITIES] = {
    {0, 0, false, false},   {0, 0, true, false},    {1, 0, true, false},
    {2, 0, true, false},    {0, 1, false, false},   {1, 1, false, false},
    {3, 0, false, false},   {2, 1, false, false},   {ALL, 0, false, false},
    {ALL, 1, false, false}, {ALL, 2, false, false}, {ALL, 0, false, true},
    {ALL, 1, false, true},  {ALL, 2, false, true},  {ALL, 3, false, true},
    {ALL, ALL, false, true}};

bool sd_make_rewrite(sd_rewrite *r, const sd_alignment *a, const sd_hunk *hunk,
                     const sd_vocabulary *vocabulary, size_t generality)
{
    context c = contexts[generality];
    size_t rest = a->from.count - hunk->from - hunk->removed;
    /* Words that come or go at the end take the dot before them along. */
    size_t needed = rest == 0 && (hunk->removed == 0 || hunk->inserted == 0);
    c.floats &= c.before == 0 || hunk->from > 0;
    *r = (sd_rewrite){.before = sd_min(sd_max(c.before, needed), hunk->from),
                      .removed = hunk->removed,
                      .after = sd_min(c.after, rest),
                      .inserted = hunk->inserted};
    r->at_start = r->before == hunk->from && !(c.floats && r->before + r->removed > 0);
    r->at_end = r->after == rest;
    memcpy(r->insertion, a->to.at + hunk->to, hunk->inserted * sizeof(sd_word));
    bool has_name = false;
    bool is_spellable = true;
    for (size_t i = 0; i < r->inserted; i++)
        is_spellable &= vocabulary->facts.items[r->insertion[i]].spellable;
    for (size_t i = 0, groups = 0; i < r->before + r->removed + r->after; i++) {
        enum { MOST_GROUPS = 9 };
        sd_word word = a->from.at[hunk->from - r->before + i];
        const sd_word_facts *facts = &vocabulary->facts.items[word];
        bool is_context = i < r->before || i >= r->before + r->removed;
        bool is_any = is_context && facts->is_number && !c.exact_numbers && groups++ < MOST_GROUPS;
        r->pattern[i] = is_any ? SD_ANY_NUMBER : word;
        has_name |= !facts->is_number;
        is_spellable &= facts->spellable;
    }
    return is_spellable && (has_name || r->at_start);
}
