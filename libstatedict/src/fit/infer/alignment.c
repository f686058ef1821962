#include "fit/infer/alignment.h"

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

size_t sd_shared_words(sd_words a, sd_words b)
{
    common_lengths lengths;
    return fill_lengths(lengths, a, b);
}

/* Goes backwards and matches as soon as it can, since wrappers come before what they wrap. */
static bool find_hunks(sd_alignment *a)
{
    common_lengths lengths;
    a->shared = fill_lengths(lengths, a->from, a->to);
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
    return a->shared > 0;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Takes the next run of digits, or of anything else up to an underscore. */
static sd_text take_part(sd_text *rest)
{
    while (rest->size > 0 && rest->data[0] == '_')
        *rest = sd_text_from(*rest, 1);
    sd_text part = {rest->data, 0};
    while (part.size < rest->size && part.data[part.size] != '_' &&
           is_digit(part.data[part.size]) == is_digit(part.data[0]))
        part.size++;
    *rest = sd_text_from(*rest, part.size);
    return part;
}

/* layer3 and layer4, or 3 and 4, are different layers however alike their shapes. */
static bool differ_only_in_numbers(sd_text a, sd_text b)
{
    bool differ = false;
    while (a.size > 0 || b.size > 0) {
        sd_text x = take_part(&a);
        sd_text y = take_part(&b);
        bool numbers = x.size > 0 && y.size > 0 && is_digit(x.data[0]) && is_digit(y.data[0]);
        if (!numbers && !sd_text_equal(x, y))
            return false;
        differ |= !sd_text_equal(x, y);
    }
    return differ;
}

static size_t shared_parts(sd_text a, sd_text b)
{
    enum { MOST_PARTS = 8 };
    size_t count = 0;
    for (size_t i = 0; i < MOST_PARTS && a.size > 0; i++) {
        sd_text part = take_part(&a);
        sd_text rest = b;
        for (size_t j = 0; j < MOST_PARTS && rest.size > 0; j++)
            count += sd_text_equal(part, take_part(&rest)) && part.size > 0;
    }
    return count;
}

/* The two parameters of y = gamma * x + beta have one shape, so only their meaning tells them
 * apart. */
static bool are_synonyms(sd_text a, sd_text b)
{
    static const char *const names[][3] = {{"weight", "gamma", "scale"}, {"bias", "beta", "shift"}};
    for (size_t i = 0; i < SD_COUNT_OF(names); i++) {
        size_t found = 0;
        for (size_t j = 0; j < SD_COUNT_OF(names[i]); j++)
            found += sd_text_is(a, names[i][j]) || sd_text_is(b, names[i][j]);
        if (found == 2)
            return true;
    }
    return false;
}

typedef struct changed_words {
    const sd_word_facts *at[SD_MOST_WORDS];
    size_t count;
} changed_words;

static bool collect(changed_words *out, sd_alignment *a, const sd_vocabulary *vocabulary,
                    const sd_word *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const sd_word_facts *facts = out->at[out->count++] = &vocabulary->facts.items[words[i]];
        a->moves_layer |= facts->is_number && count > 1;
        if (!facts->spellable)
            return false;
    }
    return true;
}

bool sd_align(sd_alignment *out, const sd_vocabulary *vocabulary, sd_words from, sd_words to)
{
    *out = (sd_alignment){.from = from, .to = to};
    changed_words removed = {0};
    changed_words inserted = {0};
    bool ok = find_hunks(out) && out->count > 0;
    for (size_t i = 0; i < out->count && ok; i++) {
        const sd_hunk *hunk = &out->hunks[i];
        ok = collect(&removed, out, vocabulary, from.at + hunk->from, hunk->removed) &&
             collect(&inserted, out, vocabulary, to.at + hunk->to, hunk->inserted);
    }
    out->replaces = removed.count > 0 && inserted.count > 0;
    for (size_t i = 0; i < removed.count && ok; i++) {
        for (size_t j = 0; j < inserted.count && ok; j++) {
            sd_text a = removed.at[i]->text;
            sd_text b = inserted.at[j]->text;
            bool synonyms = are_synonyms(a, b);
            ok = !differ_only_in_numbers(a, b);
            out->affinity += synonyms + shared_parts(a, b);
            out->only_synonyms = synonyms && removed.count == 1 && inserted.count == 1;
        }
    }
    return ok;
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

/* The hunks before this one are done by now, so the context on its left comes from the new key. */
static bool make_rewrite(sd_rewrite *r, const sd_alignment *a, const sd_hunk *hunk,
                         const sd_vocabulary *vocabulary, context c)
{
    size_t rest = a->from.count - hunk->from - hunk->removed;
    /* Words that come or go at the end take the dot before them along. */
    size_t needed = rest == 0 && (hunk->removed == 0 || hunk->inserted == 0);
    *r = (sd_rewrite){.before = sd_min(sd_max(c.before, needed), hunk->to),
                      .removed = hunk->removed,
                      .after = sd_min(c.after, rest),
                      .inserted = hunk->inserted};
    r->at_start = r->before == hunk->to && !(c.floats && r->before + r->removed > 0);
    r->at_end = r->after == rest;
    size_t size = r->before + r->removed + r->after;
    if (size > SD_MOST_WORDS)
        return false;
    memcpy(r->insertion, a->to.at + hunk->to, hunk->inserted * sizeof(sd_word));
    bool has_name = false;
    for (size_t i = 0; i < size; i++) {
        sd_word word = i < r->before ? a->to.at[hunk->to - r->before + i]
                                     : a->from.at[hunk->from + i - r->before];
        const sd_word_facts *facts = &vocabulary->facts.items[word];
        bool is_context = i < r->before || i >= r->before + r->removed;
        r->pattern[i] = is_context && facts->is_number && !c.exact_numbers ? SD_ANY_NUMBER : word;
        has_name |= !facts->is_number;
        if (!facts->spellable)
            return false;
    }
    return has_name || r->at_start;
}

bool sd_make_script(sd_script *out, const sd_alignment *alignment, const sd_vocabulary *vocabulary,
                    size_t generality)
{
    out->count = alignment->count;
    for (size_t i = 0; i < alignment->count; i++) {
        context c = contexts[generality];
        const sd_hunk *hunk = &alignment->hunks[i];
        c.floats &= c.before == 0 || hunk->to > 0;
        if (!make_rewrite(&out->rewrites[i], alignment, hunk, vocabulary, c))
            return false;
    }
    sd_rewritten result;
    return sd_run_script(&result, out, vocabulary, alignment->from) &&
           sd_text_equal(sd_words_bytes(result.name), sd_words_bytes(alignment->to));
}

bool sd_run_script(sd_rewritten *out, const sd_script *script, const sd_vocabulary *vocabulary,
                   sd_words name)
{
    out->name = name;
    out->by = 0;
    for (size_t i = 0; i < script->count; i++) {
        sd_word *spare = out->buffers[out->name.at == out->buffers[0]];
        out->by |= (unsigned)sd_rewrite_words(&script->rewrites[i], vocabulary, &out->name, spare)
                   << i;
    }
    return out->by != 0;
}
