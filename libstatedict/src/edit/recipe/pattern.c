#include "edit/recipe/pattern.h"

enum { MOST_USES = 32, MOST_STEPS = 1 << 22 };

typedef struct piece {
    sd_text text; /* literal, or a placeholder's name; NULL data for a stray brace */
    bool is_placeholder;
    bool is_starred;
} piece;

/* A doubled brace stands for itself. */
static piece next_piece(const char **rest)
{
    const char *start = *rest;
    size_t size = strcspn(start, "{}");
    if (size > 0 || start[1] == start[0]) {
        *rest += size ? size : 2;
        return (piece){.text = {start, size ? size : 1}};
    }
    size = strcspn(start + 1, "{}*. ");
    bool is_starred = start[1 + size] == '*';
    if (start[0] != '{' || size == 0 || start[1 + size + is_starred] != '}')
        return (piece){0};
    *rest += size + is_starred + 2;
    return (piece){{start + 1, size}, true, is_starred};
}

static size_t index_of(const sd_placeholders *known, sd_text name)
{
    size_t i = 0;
    while (i < known->count && !sd_text_equal(known->names[i], name))
        i++;
    return i;
}

const char *sd_pattern_parse(sd_pattern *out, sd_placeholders *known, const char *text)
{
    *out = (sd_pattern){.text = text};
    size_t uses = 0;
    for (const char *rest = text; *rest;) {
        piece p = next_piece(&rest);
        if (!p.text.data)
            return "has a brace that is no part of {name} or {name*}";
        if (!p.is_placeholder)
            continue;
        size_t index = index_of(known, p.text);
        if (index == SD_MOST_PLACEHOLDERS || ++uses > MOST_USES)
            return "has too many placeholders";
        known->names[index] = p.text;
        known->count += index == known->count;
        known->starred |= (uint32_t)p.is_starred << index;
        out->placeholders |= 1U << index;
    }
    return text[0] ? NULL : "is empty";
}

typedef struct matcher {
    const sd_placeholders *known;
    sd_binding *binding;
    uint64_t steps;
} matcher;

/* NOLINTNEXTLINE(misc-no-recursion): once for each placeholder */
static bool match_rest(matcher *m, const char *rest, sd_text key)
{
    while (*rest && ++m->steps < MOST_STEPS) {
        piece p = next_piece(&rest);
        size_t index = p.is_placeholder ? index_of(m->known, p.text) : 0;
        sd_text *value = p.is_placeholder ? &m->binding->values[index] : &p.text;
        if (value->data && !sd_text_starts(key, *value))
            return false;
        if (value->data) {
            key = sd_text_from(key, value->size);
            continue;
        }
        const char *dot = m->known->starred >> index & 1 ? NULL : memchr(key.data, '.', key.size);
        for (size_t size = dot ? (size_t)(dot - key.data) : key.size;
             size > 0 && ++m->steps < MOST_STEPS; size--) {
            *value = (sd_text){key.data, size};
            if (match_rest(m, rest, sd_text_from(key, size)))
                return true;
        }
        *value = (sd_text){0};
        return false;
    }
    return !*rest && key.size == 0;
}

bool sd_pattern_match(sd_binding *out, const sd_pattern *pattern, const sd_placeholders *known,
                      sd_text key, uint64_t *steps)
{
    *out = (sd_binding){0};
    matcher m = {known, out, 0};
    bool matches = match_rest(&m, pattern->text, key);
    *steps = m.steps < MOST_STEPS ? m.steps : UINT64_MAX;
    return matches;
}

sd_text sd_pattern_fill(sd_arena *arena, const sd_pattern *pattern, const sd_placeholders *known,
                        const sd_binding *binding)
{
    sd_buffer key = {0};
    for (const char *rest = pattern->text; *rest;) {
        piece p = next_piece(&rest);
        sd_text text = p.is_placeholder ? binding->values[index_of(known, p.text)] : p.text;
        sd_buffer_add(&key, text.data, text.size);
    }
    sd_text result = {(const char *)key.data, key.size};
    result.data = key.failed ? NULL : sd_arena_text(arena, result);
    sd_buffer_free(&key);
    return result;
}
