#include "fit/rules/words.h"

#include <stdio.h>

static bool is_word_character(char c)
{
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static bool learn(sd_vocabulary *vocabulary, sd_text text)
{
    sd_word_facts facts = {.text = text, .is_number = text.size > 0};
    facts.spellable = sd_text_escape(NULL, 0, text.data, text.size) == text.size &&
                      !memchr(text.data, '.', text.size);
    vocabulary->has_odd_words |= text.size == 0;
    for (size_t i = 0; i < text.size; i++) {
        facts.is_number &= text.data[i] >= '0' && text.data[i] <= '9';
        vocabulary->has_odd_words |= !is_word_character(text.data[i]);
    }
    return SD_PUSH(&vocabulary->facts, facts);
}

bool sd_split_words(sd_words *out, sd_vocabulary *vocabulary, sd_arena *arena, sd_text key)
{
    sd_word words[SD_MOST_WORDS];
    size_t count = 0;
    for (bool more = true; more;) {
        const char *dot = count + 1 < SD_MOST_WORDS ? memchr(key.data, '.', key.size) : NULL;
        sd_text text = {key.data, dot ? (size_t)(dot - key.data) : key.size};
        const size_t *word = sd_map_put(&vocabulary->index, text, vocabulary->facts.count);
        if (!word || (*word == vocabulary->facts.count && !learn(vocabulary, text)))
            return false;
        words[count++] = (sd_word)*word;
        more = dot != NULL;
        key = sd_text_from(key, text.size + more);
    }
    *out = (sd_words){sd_arena_copy(arena, words, count * sizeof *words), count};
    return out->at != NULL;
}

void sd_vocabulary_free(sd_vocabulary *vocabulary)
{
    sd_map_free(&vocabulary->index);
    free(vocabulary->facts.items);
}

static bool matches_at(const sd_rewrite *r, const sd_vocabulary *vocabulary, sd_words name,
                       size_t start)
{
    size_t size = r->before + r->removed + r->after;
    if ((r->at_start && start > 0) ||
        (r->at_end ? start + size != name.count : start + size >= name.count))
        return false;
    for (size_t i = 0; i < size; i++) {
        sd_word word = name.at[start + i];
        if (r->pattern[i] == SD_ANY_NUMBER ? !vocabulary->facts.items[word].is_number
                                           : r->pattern[i] != word)
            return false;
    }
    return true;
}

static void append(sd_word *buffer, size_t *count, const sd_word *words, size_t more)
{
    if (*count + more <= SD_MOST_WORDS)
        memcpy(buffer + *count, words, more * sizeof *words);
    *count += more;
}

bool sd_rewrite_words(const sd_rewrite *rewrite, const sd_vocabulary *vocabulary, sd_words *name,
                      sd_word buffer[SD_MOST_WORDS])
{
    size_t size = rewrite->before + rewrite->removed + rewrite->after;
    size_t count = 0;
    size_t copied = 0;
    bool matched = false;
    size_t end = rewrite->at_start ? 1 : name->count;
    for (size_t i = rewrite->at_end && size < name->count ? name->count - size : 0; i < end; i++) {
        if (!matches_at(rewrite, vocabulary, *name, i))
            continue;
        matched = true;
        append(buffer, &count, name->at + copied, i + rewrite->before - copied);
        append(buffer, &count, rewrite->insertion, rewrite->inserted);
        copied = i + rewrite->before + rewrite->removed;
        i += size - (size > 0);
    }
    if (!matched)
        return false;
    append(buffer, &count, name->at + copied, name->count - copied);
    *name = (sd_words){buffer, count <= SD_MOST_WORDS ? count : 0};
    return true;
}

typedef struct spelling {
    const sd_vocabulary *vocabulary;
    bool is_pattern;
    sd_buffer text;
    size_t words;
    int groups;
} spelling;

static void add(spelling *s, const char *text)
{
    sd_buffer_add(&s->text, text, strlen(text));
}

static void add_dot(spelling *s)
{
    if (s->words > 0)
        add(s, s->is_pattern ? "\\." : ".");
}

static void add_words(spelling *s, const sd_word *words, size_t count)
{
    for (size_t i = 0; i < count; i++, s->words++) {
        add_dot(s);
        if (words[i] == SD_ANY_NUMBER) {
            char reference[16];
            snprintf(reference, sizeof reference, "\\%d", ++s->groups);
            add(s, s->is_pattern ? "(\\d+)" : reference);
            continue;
        }
        sd_text text = s->vocabulary->facts.items[words[i]].text;
        for (size_t c = 0; c < text.size; c++) {
            if (strchr(s->is_pattern ? "\\^$|?*+()[]{}" : "\\", text.data[c]))
                add(s, "\\");
            sd_buffer_add(&s->text, &text.data[c], 1);
        }
    }
}

sd_status sd_spell_rewrite(sd_rules *rules, const sd_rewrite *rewrite,
                           const sd_vocabulary *vocabulary, sd_error *err)
{
    spelling from = {.vocabulary = vocabulary, .is_pattern = true};
    spelling to = {.vocabulary = vocabulary};
    add(&from, rewrite->at_start ? "^" : vocabulary->has_odd_words ? "(?<![^.])" : "\\b");
    add_words(&from, rewrite->pattern, rewrite->before + rewrite->removed + rewrite->after);
    add_words(&to, rewrite->pattern, rewrite->before);
    add_words(&to, rewrite->insertion, rewrite->inserted);
    add_words(&to, rewrite->pattern + rewrite->before + rewrite->removed, rewrite->after);
    if (rewrite->at_end) {
        add(&from, "$");
    } else {
        add_dot(&from);
        add_dot(&to);
    }
    sd_buffer_add(&from.text, "", 1);
    sd_buffer_add(&to.text, "", 1);
    sd_status status = from.text.failed || to.text.failed
                           ? sd_fail_memory(err)
                           : sd_rules_add(rules, SD_RULE_REPLACE, (const char *)from.text.data,
                                          (const char *)to.text.data, err);
    sd_buffer_free(&from.text);
    sd_buffer_free(&to.text);
    return status;
}
