/* Keys as rows of numbered words, their dot-separated components, and rewrites of such rows.
 * Many rewrites are tried this way, and only those that are kept become regular expressions. */
#ifndef SD_FIT_RULES_WORDS_H
#define SD_FIT_RULES_WORDS_H

#include "base/map.h"
#include "base/memory.h"

#include <statedict/rename.h>

enum { SD_MOST_WORDS = 32 }; /* the rest of a longer key counts as one */

typedef uint32_t sd_word;

#define SD_ANY_NUMBER UINT32_MAX

typedef struct sd_words {
    const sd_word *at;
    size_t count;
} sd_words;

typedef struct sd_word_facts {
    sd_text text;
    bool is_number;
    bool spellable; /* it can stand in a printed rule */
} sd_word_facts;

typedef struct sd_vocabulary {
    sd_map index;
    SD_VECTOR(sd_word_facts) facts;
    bool has_odd_words; /* such that \b is not the same as the start of a word */
} sd_vocabulary;

/* The key's text must outlive the vocabulary. False if memory ran out. */
bool sd_split_words(sd_words *out, sd_vocabulary *vocabulary, sd_arena *arena, sd_text key);
void sd_vocabulary_free(sd_vocabulary *vocabulary);

/* For use as a key of a map. */
static inline sd_text sd_words_bytes(sd_words words)
{
    return (sd_text){(const char *)words.at, words.count * sizeof(sd_word)};
}

/* Wherever the pattern occurs, the words between its context give way to the insertion. */
typedef struct sd_rewrite {
    sd_word pattern[SD_MOST_WORDS]; /* before, removed, after; the context may have SD_ANY_NUMBER */
    sd_word insertion[SD_MOST_WORDS];
    size_t before;
    size_t removed;
    size_t after;
    size_t inserted;
    bool at_start;
    bool at_end; /* otherwise it never takes in a key's last word */
} sd_rewrite;

/* If the rewrite matches, points *name at the result in buffer and returns true. A result that is
 * too long has no words. */
bool sd_rewrite_words(const sd_rewrite *rewrite, const sd_vocabulary *vocabulary, sd_words *name,
                      sd_word buffer[SD_MOST_WORDS]);

/* Appends the regular expression that does the same. */
sd_status sd_spell_rewrite(sd_rules *rules, const sd_rewrite *rewrite,
                           const sd_vocabulary *vocabulary, sd_error *err);

#endif
