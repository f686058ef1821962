#include "edit/keys/rules.h"

#include "base/map.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <fnmatch.h>
#include <pcre2.h>
#include <stdio.h>

typedef struct compiled_rule {
    sd_rule given;
    pcre2_code *code;
    sd_text replacement; /* in PCRE2's syntax */
} compiled_rule;

/* The commonest globs, "key", "start.*" and "*.end", are looked up, so there can be many. */
typedef enum glob_form { WHOLE, START, END, GLOB_FORMS } glob_form;

struct sd_rules {
    SD_VECTOR(compiled_rule) list;
    SD_VECTOR(size_t) tried;    /* the rules that are tried on each key in turn */
    sd_map indexed[GLOB_FORMS]; /* the others, by their text without the star */
    bool has_keeps;
    sd_arena arena;
    uint32_t most_groups;
};

sd_status sd_rules_new(sd_rules **out, sd_error *err)
{
    *out = calloc(1, sizeof **out);
    return *out ? SD_OK : sd_fail_memory(err);
}

void sd_rules_free(sd_rules *rules)
{
    if (!rules)
        return;
    for (size_t i = 0; i < rules->list.count; i++)
        pcre2_code_free(rules->list.items[i].code);
    for (size_t i = 0; i < GLOB_FORMS; i++)
        sd_map_free(&rules->indexed[i]);
    free(rules->list.items);
    free(rules->tried.items);
    sd_arena_free(&rules->arena);
    free(rules);
}

size_t sd_rules_count(const sd_rules *rules)
{
    return rules ? rules->list.count : 0;
}

const sd_rule *sd_rules_at(const sd_rules *rules, size_t index)
{
    return index < sd_rules_count(rules) ? &rules->list.items[index].given : NULL;
}

static uint32_t group_count(const pcre2_code *code)
{
    uint32_t count = 0;
    pcre2_pattern_info(code, PCRE2_INFO_CAPTURECOUNT, &count);
    return count;
}

/* Reads the 1, 12, g<1> or g<name> after a backslash. Negative if the pattern has no such group. */
static int take_group(const char **rest, const pcre2_code *code)
{
    const char *start = *rest;
    bool bracketed = start[0] == 'g';
    if (bracketed && (start[1] != '<' || !strchr(start, '>')))
        return -1;
    sd_text name = bracketed ? (sd_text){start + 2, strcspn(start + 2, ">")}
                             : (sd_text){start, isdigit((unsigned char)start[1]) ? 2 : 1};
    *rest = name.data + name.size + bracketed;
    uint64_t number;
    if (sd_text_to_number(name, &number))
        return number <= group_count(code) ? (int)number : -1;
    char terminated[130];
    snprintf(terminated, sizeof terminated, "%.*s", (int)sd_min(name.size, 129), name.data);
    return pcre2_substring_number_from_name(code, (PCRE2_SPTR)terminated);
}

/* Translates the escape after a backslash, as Python reads it. Returns what is wrong, or NULL. */
static const char *translate_escape(sd_buffer *out, const char **rest, const pcre2_code *code)
{
    static const char letters[] = "\\abfnrtv";
    static const char meanings[] = "\\\a\b\f\n\r\t\v";
    char first = **rest;
    if (!first)
        return "ends in a backslash";
    if (first == 'g' || (first >= '1' && first <= '9')) {
        int group = take_group(rest, code);
        char reference[16];
        sd_buffer_add(out, reference,
                      (size_t)snprintf(reference, sizeof reference, "${%d}", group));
        return group < 0 ? "refers to a group that the pattern does not have" : NULL;
    }
    const char *letter = strchr(letters, first);
    if (!letter && isalnum((unsigned char)first))
        return "has an unknown escape";
    sd_buffer_add(out, letter ? &meanings[letter - letters] : "\\", 1);
    *rest += letter != NULL;
    return NULL;
}

static sd_status translate_replacement(compiled_rule *rule, sd_arena *arena, sd_error *err)
{
    const char *rest = rule->given.replacement;
    const char *fault = sd_utf8_valid(sd_text_of(rest)) ? NULL : "is not UTF-8";
    sd_buffer out = {0};
    while (*rest && !fault) {
        char next = *rest++;
        if (next == '\\')
            fault = translate_escape(&out, &rest, rule->code);
        else
            sd_buffer_add(&out, next == '$' ? "$$" : &next, next == '$' ? 2 : 1);
    }
    sd_buffer_add(&out, "", 1);
    if (!out.failed)
        rule->replacement = (sd_text){sd_arena_copy(arena, out.data, out.size), out.size - 1};
    sd_buffer_free(&out);
    if (!fault)
        return rule->replacement.data ? SD_OK : sd_fail_memory(err);
    sd_error_fill(err, SD_ERR_ARGUMENT, "the replacement '%s' %s", rule->given.replacement, fault);
    sd_advise(err, "Write \\1 or \\g<name> for a group, and \\\\ for a backslash.");
    return SD_ERR_ARGUMENT;
}

static sd_status compile(compiled_rule *rule, sd_arena *arena, sd_error *err)
{
    int code;
    PCRE2_SIZE offset;
    rule->code = pcre2_compile((PCRE2_SPTR)rule->given.pattern, PCRE2_ZERO_TERMINATED,
                               PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF |
                                   PCRE2_NEVER_BACKSLASH_C | PCRE2_DOLLAR_ENDONLY,
                               &code, &offset, NULL);
    if (rule->code) {
        /* Where this fails, PCRE2 interprets the pattern. */
        pcre2_jit_compile(rule->code, PCRE2_JIT_COMPLETE);
        return translate_replacement(rule, arena, err);
    }
    if (code == PCRE2_ERROR_HEAP_FAILED)
        return sd_fail_memory(err);
    PCRE2_UCHAR cause[200];
    pcre2_get_error_message(code, cause, sizeof cause);
    sd_error_fill(err, SD_ERR_ARGUMENT, "the pattern '%s' is malformed at offset %zu: %s",
                  rule->given.pattern, offset, (const char *)cause);
    sd_advise(err, "A pattern is a regular expression, such as ^module\\. or \\.gamma$");
    return SD_ERR_ARGUMENT;
}

static bool append(sd_rules *rules, compiled_rule rule)
{
    size_t position = rules->list.count;
    sd_text text = sd_text_of(rule.given.pattern);
    glob_form form = sd_text_ends(text, ".*")                 ? START
                     : sd_text_starts(text, sd_text_of("*.")) ? END
                                                              : WHOLE;
    text = (sd_text){text.data + (form == END), text.size - (form != WHOLE)};
    bool indexed = !rule.code && strcspn(text.data, "*?[\\") >= text.size &&
                   sd_map_get(&rules->indexed[form], text) == SD_ABSENT;
    return SD_RESERVE(&rules->list, position + 1) &&
           (indexed ? sd_map_put(&rules->indexed[form], text, position) != NULL
                    : SD_PUSH(&rules->tried, position)) &&
           SD_PUSH(&rules->list, rule);
}

sd_status sd_rules_add(sd_rules *rules, sd_rule_kind kind, const char *pattern,
                       const char *replacement, sd_error *err)
{
    bool replaces = kind == SD_RULE_REPLACE;
    if (kind < SD_RULE_REPLACE || kind > SD_RULE_DROP || !pattern || replaces == !replacement)
        return sd_fail(err, SD_ERR_ARGUMENT,
                       "a rule takes a pattern, and a replacement unless it is a glob");
    sd_arena *arena = &rules->arena;
    compiled_rule rule = {
        .given = {kind, sd_arena_text(arena, sd_text_of(pattern)),
                  replaces ? sd_arena_text(arena, sd_text_of(replacement)) : NULL}};
    if (!rule.given.pattern || (replaces && !rule.given.replacement))
        return sd_fail_memory(err);
    sd_status status = replaces ? compile(&rule, arena, err) : SD_OK;
    if (status == SD_OK && !append(rules, rule))
        status = sd_fail_memory(err);
    if (status != SD_OK)
        pcre2_code_free(rule.code);
    else if (replaces)
        rules->most_groups = (uint32_t)sd_max(rules->most_groups, group_count(rule.code));
    else
        rules->has_keeps |= kind == SD_RULE_KEEP;
    return status;
}

sd_status sd_matcher_start(sd_matcher *matcher, const sd_rules *rules, sd_error *err)
{
    *matcher = (sd_matcher){.rules = rules};
    matcher->matched = calloc(rules->list.count + 1, sizeof *matcher->matched);
    matcher->match_data = pcre2_match_data_create(rules->most_groups + 1, NULL);
    return matcher->matched && matcher->match_data && SD_RESERVE(&matcher->result, 256)
               ? SD_OK
               : sd_fail_memory(err);
}

void sd_matcher_free(sd_matcher *matcher)
{
    free(matcher->matched);
    free(matcher->result.items);
    pcre2_match_data_free(matcher->match_data);
}

/* Returns the rule's kind as a bit, or 0 for SD_ABSENT. */
static unsigned note_match(sd_matcher *matcher, size_t position)
{
    if (position == SD_ABSENT)
        return 0;
    matcher->matched[position] = true;
    return 1U << matcher->rules->list.items[position].given.kind;
}

bool sd_matcher_keeps(sd_matcher *matcher, sd_text key)
{
    const sd_rules *rules = matcher->rules;
    unsigned kinds = note_match(matcher, sd_map_get(&rules->indexed[WHOLE], key));
    for (size_t i = 0; i < key.size; i++) {
        if (key.data[i] != '.')
            continue;
        kinds |=
            note_match(matcher, sd_map_get(&rules->indexed[START], (sd_text){key.data, i + 1}));
        kinds |= note_match(matcher, sd_map_get(&rules->indexed[END], sd_text_from(key, i)));
    }
    for (size_t i = 0; i < rules->tried.count; i++) {
        const compiled_rule *rule = &rules->list.items[rules->tried.items[i]];
        if (!rule->code && fnmatch(rule->given.pattern, key.data, 0) == 0)
            kinds |= note_match(matcher, rules->tried.items[i]);
    }
    return !(kinds & 1U << SD_RULE_DROP) && (kinds & 1U << SD_RULE_KEEP || !rules->has_keeps);
}

/* Returns how many matches there were, or one of PCRE2's errors. */
static int substitute(sd_matcher *matcher, const compiled_rule *rule, sd_text name, size_t *size)
{
    for (;;) {
        *size = matcher->result.capacity;
        int count =
            pcre2_substitute(rule->code, (PCRE2_SPTR)name.data, name.size, 0,
                             PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_UNSET_EMPTY |
                                 PCRE2_SUBSTITUTE_OVERFLOW_LENGTH,
                             matcher->match_data, NULL, (PCRE2_SPTR)rule->replacement.data,
                             rule->replacement.size, (PCRE2_UCHAR *)matcher->result.items, size);
        if (count != PCRE2_ERROR_NOMEMORY || *size == PCRE2_UNSET ||
            *size <= matcher->result.capacity || !SD_RESERVE(&matcher->result, *size))
            return count;
    }
}

static sd_status fail_match(int code, const sd_rule *rule, sd_text name, sd_error *err)
{
    if (code == PCRE2_ERROR_NOMEMORY)
        return sd_fail_memory(err);
    PCRE2_UCHAR cause[200];
    pcre2_get_error_message(code, cause, sizeof cause);
    sd_error_fill(err, SD_ERR_ARGUMENT, "the pattern '%s' cannot be tried on '%.*s': %s",
                  rule->pattern, (int)sd_min(name.size, 400), name.data, (const char *)cause);
    sd_advise(err, "Nothing was changed. Simplify the pattern.");
    return SD_ERR_ARGUMENT;
}

sd_status sd_matcher_replace(sd_matcher *matcher, sd_arena *arena, sd_text *name, sd_error *err)
{
    for (size_t i = 0; i < matcher->rules->tried.count; i++) {
        size_t position = matcher->rules->tried.items[i];
        const compiled_rule *rule = &matcher->rules->list.items[position];
        size_t size = 0;
        int count = rule->code ? substitute(matcher, rule, *name, &size) : 0;
        if (count < 0)
            return fail_match(count, &rule->given, *name, err);
        if (count == 0)
            continue;
        matcher->matched[position] = true;
        *name = (sd_text){sd_arena_text(arena, (sd_text){matcher->result.items, size}), size};
        if (!name->data)
            return sd_fail_memory(err);
    }
    return SD_OK;
}
