/* Writes a pairing as a recipe: first a step for each key, and then one for all the layers that
 * have the same step but for their numbers. */
#include "edit/recipe/pattern.h"
#include "fit/links.h"
#include "formats/shared/json.h"

enum { MOST_KEYS = 4, MOST_NUMBERS = 8, MOST_MATCHING = 50000000 };

typedef struct step {
    const char *op;
    const char *guess;
    sd_text keys[MOST_KEYS]; /* the old ones, and then the new ones */
    size_t old_count;
    size_t count;
    int64_t parts[MOST_KEYS];
    size_t next;    /* the next of the same family, or 0 */
    bool is_listed; /* in an earlier step's family */
} step;

typedef struct drafter {
    const sd_links *links;
    SD_VECTOR(step) steps;
    json_t *list;
    uint64_t matching; /* keys that patterns were tried on */
    sd_arena arena;
    bool ok;
} drafter;

static void add_step(drafter *d, step s)
{
    d->ok = d->ok && SD_PUSH(&d->steps, s);
}

static const char *guess_of(const sd_key_link *link)
{
    if (sd_link_needs_rope(link))
        return "transformers orders these rows differently; if this is a Llama, make it a rope "
               "step";
    if (link->is_renumbered)
        return "these equal layers have other numbers there, and might be counted the other way";
    return link->module->reason == SD_BY_CHOICE ? "another module of this shape would fit as well"
                                                : NULL;
}

/* False unless the fused module and all the parts have such a member. */
static bool add_fusion(drafter *d, const sd_key_link *link)
{
    const sd_module *m = link->module;
    bool is_split = m->partner->next_part != NULL;
    const sd_module *fused = is_split ? m : m->partner;
    const sd_module_member *whole = sd_like_member(fused, link->member);
    step s = {is_split ? "split" : "join",
              .guess = "the parts lie one after another, in this order; if they alternate head by "
                       "head, set groups to the number of heads",
              .count = is_split};
    size_t count = 0;
    for (const sd_module *part = fused->partner; whole && part; part = part->next_part) {
        const sd_module_member *own = sd_like_member(part, link->member);
        if (!own)
            return false;
        s.parts[count++] = part->weight->slot->shape[0];
        s.keys[s.count++] = own->slot->key;
    }
    if (!whole)
        return false;
    s.keys[is_split ? 0 : s.count++] = whole->slot->key;
    s.old_count = is_split ? 1 : count;
    if (is_split || m == fused->partner)
        add_step(d, s);
    return true;
}

static void add_link(drafter *d, const sd_key_link *link)
{
    sd_text key = link->member->slot->key;
    bool is_transposed = sd_link_is_transposed(link);
    if (is_transposed)
        add_step(d, (step){"transpose", NULL, {key}, 1, .count = 1});
    else if (sd_link_may_be_transposed(d->links, link))
        add_step(d, (step){"transpose",
                           "it is square, and other weights are transposed",
                           {key},
                           1,
                           .count = 1});
    if (link->module->reason == SD_BY_FUSION && add_fusion(d, link))
        return;
    if (link->target && (link->loads || is_transposed)) {
        if (!sd_text_equal(key, link->target->slot->key))
            add_step(
                d, (step){"rename", guess_of(link), {key, link->target->slot->key}, 1, .count = 2});
    } else if (!sd_link_is_kept(d->links, link)) {
        add_step(d, (step){"drop",
                           link->target ? "the model has it in another shape"
                                        : "the model has no key that is known to be this one",
                           {key},
                           1,
                           .count = 1});
    }
}

/* The component that is the key's number with this index; empty if there is none. */
static sd_text number_at(sd_text key, size_t index)
{
    while (key.size > 0) {
        sd_text component = sd_take_component(&key);
        if (sd_is_number(component) && index-- == 0)
            return component;
    }
    return key;
}

/* For each key of a step, the letter that stands for each of its numbers; 0 leaves it. */
typedef char letters[MOST_KEYS][MOST_NUMBERS];

static void add_pattern(sd_buffer *out, sd_text key, const char *own)
{
    for (size_t number = 0; key.size > 0;) {
        sd_text rest = key;
        sd_text component = sd_take_component(&rest);
        bool is_number = sd_is_number(component) && number < MOST_NUMBERS;
        bool stays = !is_number || !own[number];
        if (!stays)
            sd_buffer_printf(out, "{%c}", own[number]);
        for (size_t i = stays ? 0 : component.size; i < key.size - rest.size; i++) {
            sd_buffer_add(out, &key.data[i], key.data[i] == '{' || key.data[i] == '}');
            sd_buffer_add(out, &key.data[i], 1);
        }
        number += is_number;
        key = rest;
    }
    sd_buffer_add(out, "", 1);
}

/* The patterns of its keys, each with a NUL, and then all else that makes the step. */
static sd_text spell(drafter *d, const step *s, letters names)
{
    sd_buffer text = {0};
    for (size_t k = 0; k < s->count; k++)
        add_pattern(&text, s->keys[k], names[k]);
    sd_buffer_add(&text, s->op, strlen(s->op));
    sd_buffer_add(&text, &s->guess, sizeof s->guess);
    sd_buffer_add(&text, s->parts, sizeof s->parts);
    const char *kept = text.failed ? NULL : sd_arena_copy(&d->arena, text.data, text.size);
    sd_text result = kept ? (sd_text){kept, text.size} : sd_text_of("");
    sd_buffer_free(&text);
    d->ok = d->ok && kept;
    return result;
}

static void find_families(drafter *d)
{
    letters all;
    sd_map last = {0};
    memset(all, 'n', sizeof all);
    for (size_t i = 0; i < d->steps.count && d->ok; i++) {
        size_t *before = sd_map_put(&last, spell(d, &d->steps.items[i], all), i);
        d->ok = d->ok && before;
        if (!before || *before == i)
            continue;
        d->steps.items[*before].next = i;
        d->steps.items[i].is_listed = true;
        *before = i;
    }
    sd_map_free(&last);
}

static const step *next_of(const drafter *d, const step *s)
{
    return s->next ? &d->steps.items[s->next] : NULL;
}

/* Whether the first key's number i varies within a family, and is always key k's number j. */
static bool goes_along(const drafter *d, const step *first, size_t i, size_t k, size_t j)
{
    bool varies = false;
    for (const step *s = first; s; s = next_of(d, s)) {
        sd_text number = number_at(s->keys[0], i);
        if (!sd_text_equal(number, number_at(s->keys[k], j)))
            return false;
        varies |= !sd_text_equal(number, number_at(first->keys[0], i));
    }
    return varies;
}

static void choose_letters(letters names, const drafter *d, const step *first)
{
    memset(names, 0, sizeof(letters));
    for (size_t i = 0, used = 0; i < MOST_NUMBERS; i++) {
        size_t places[MOST_KEYS] = {i};
        bool is_everywhere = goes_along(d, first, i, 0, i);
        for (size_t k = 1; k < first->count && is_everywhere; k++) {
            while (places[k] < MOST_NUMBERS &&
                   (names[k][places[k]] || !goes_along(d, first, i, k, places[k])))
                places[k]++;
            is_everywhere = places[k] < MOST_NUMBERS;
        }
        for (size_t k = 0; k < first->count && is_everywhere; k++)
            names[k][places[k]] = "nmijklpq"[used];
        used += is_everywhere;
    }
}

/* How many keys a pattern would catch, under their old names or their new ones. */
static size_t count_matches(drafter *d, const char *text)
{
    sd_pattern pattern;
    sd_placeholders known = {0};
    sd_binding binding;
    size_t count = 0;
    d->matching += d->links->count;
    if (d->matching > MOST_MATCHING || sd_pattern_parse(&pattern, &known, text))
        return 0;
    for (const sd_key_link *link = d->links->items; link < d->links->items + d->links->count;
         link++) {
        uint64_t steps;
        count += sd_pattern_match(&binding, &pattern, &known, link->member->slot->key, &steps) ||
                 (link->target &&
                  sd_pattern_match(&binding, &pattern, &known, link->target->slot->key, &steps));
    }
    return count;
}

static json_t *take_patterns(const char **rest, size_t count)
{
    json_t *list = json_array();
    bool ok = true;
    for (size_t i = 0; i < count; i++, *rest += strlen(*rest) + 1)
        ok &= json_array_append_new(list, json_string_nocheck(*rest)) == 0;
    json_t *result = !ok ? NULL : json_incref(count == 1 ? json_array_get(list, 0) : list);
    json_decref(list);
    return result;
}

static void set(drafter *d, json_t *object, const char *name, json_t *value)
{
    d->ok = json_object_set_new(object, name, value) == 0 && d->ok;
}

static void emit(drafter *d, const step *s, const char *patterns)
{
    json_t *object = json_object();
    set(d, object, "op", json_string(s->op));
    set(d, object, "from", take_patterns(&patterns, s->old_count));
    if (s->count > s->old_count)
        set(d, object, "to", take_patterns(&patterns, s->count - s->old_count));
    if (s->parts[0] != s->parts[1])
        set(d, object, "parts",
            json_pack(s->count == MOST_KEYS ? "[III]" : "[II]", (json_int_t)s->parts[0],
                      (json_int_t)s->parts[1], (json_int_t)s->parts[2]));
    if (s->guess)
        set(d, object, "guess", json_string(s->guess));
    d->ok = json_array_append_new(d->list, object) == 0 && d->ok;
}

/* A pattern serves only if it catches just the keys of its own steps. */
static void emit_family(drafter *d, const step *first)
{
    enum { LITERAL = 0 };
    const size_t emitted = SD_ABSENT - 1;
    letters names;
    letters none = {{0}};
    sd_map uses = {0};
    choose_letters(names, d, first);
    for (int pass = 0; pass < 2; pass++) {
        for (const step *s = first; s && d->ok; s = next_of(d, s)) {
            sd_text patterns = spell(d, s, names);
            size_t *count = sd_map_put(&uses, patterns, 0);
            d->ok = d->ok && count;
            if (!d->ok || *count == emitted)
                continue;
            if (pass == 0) {
                ++*count;
                continue;
            }
            *count = *count > 1 && count_matches(d, patterns.data) == *count ? emitted : LITERAL;
            patterns = *count == LITERAL ? spell(d, s, none) : patterns;
            if (d->ok)
                emit(d, s, patterns.data);
        }
    }
    sd_map_free(&uses);
}

void sd_write_draft(sd_buffer *out, const sd_links *links)
{
    /* A key may have to make room for another, and is transposed under its old name. */
    static const char *const order[] = {"drop", "transpose", "rename", "split", "join"};
    drafter d = {links, .list = json_array(), .ok = true};
    for (size_t i = 0; i < links->count; i++)
        add_link(&d, &links->items[i]);
    find_families(&d);
    for (size_t op = 0; op < SD_COUNT_OF(order); op++) {
        for (size_t i = 0; i < d.steps.count && d.ok; i++) {
            if (!d.steps.items[i].is_listed && strcmp(d.steps.items[i].op, order[op]) == 0)
                emit_family(&d, &d.steps.items[i]);
        }
    }
    sd_buffer_printf(out, "{\"steps\": [");
    for (size_t i = 0; i < json_array_size(d.list); i++) {
        sd_buffer_printf(out, "%s\n  ", i ? "," : "");
        sd_json_write(out, json_array_get(d.list, i), 0);
    }
    sd_buffer_printf(out, "\n]}\n");
    out->failed |= !d.ok;
    json_decref(d.list);
    free(d.steps.items);
    sd_arena_free(&d.arena);
}
