#include "fit/infer/members.h"

#include "view/quantized.h"

typedef struct cutter {
    const sd_needs *side;
    sd_arena *arena;
    sd_map wrapped; /* the modules that PEFT gave a base_layer */
    sd_map keys;    /* made on first use, since weights and biases need none */
    sd_buffer key;
} cutter;

sd_text sd_take_component(sd_text *rest)
{
    const char *dot = memchr(rest->data, '.', rest->size);
    sd_text component = {rest->data, dot ? (size_t)(dot - rest->data) : rest->size};
    *rest = sd_text_from(*rest, component.size + (dot != NULL));
    return component;
}

static const char *const WEIGHTS[] = {"weight", "gamma", "scale", "w", "g", NULL};
static const char *const BIASES[] = {"bias", "beta", "shift", "b", "offset", NULL};

/* start is empty or ends in a dot. */
static bool has_key(cutter *c, sd_text start, const char *leaf)
{
    c->key.size = 0;
    sd_buffer_add(&c->key, start.data, start.size);
    sd_buffer_add(&c->key, leaf, strlen(leaf));
    c->key.failed |= !sd_index_slots(&c->keys, c->side);
    return !c->key.failed &&
           sd_map_find(&c->keys, (sd_text){(const char *)c->key.data, c->key.size});
}

static size_t count_keys(cutter *c, sd_text start, const char *const *leaves)
{
    size_t count = 0;
    while (*leaves)
        count += has_key(c, start, *leaves++);
    return count;
}

static sd_module_member member_of(sd_text start, sd_text part, sd_member_kind kind)
{
    return (sd_module_member){NULL, {start.data, start.size - (start.size > 0)}, part, kind};
}

static sd_module_member cut_parametrization(sd_text start, sd_text part)
{
    if (sd_text_is(part, "parametrizations.weight.original0"))
        return member_of(start, sd_text_of("weight_g"), SD_MEMBER_COMPANION);
    if (sd_text_is(part, "parametrizations.weight.original1"))
        return member_of(start, sd_text_of("weight_v"), SD_MEMBER_ENCODED);
    return member_of(start, part,
                     sd_text_is(part, "parametrizations.weight.original") ? SD_MEMBER_ENCODED
                                                                          : SD_MEMBER_COMPANION);
}

/* A model has the adapter's name in the middle, and the adapter's own file has not. */
static sd_module_member cut_adapter(cutter *c, sd_text start, sd_text part)
{
    sd_text rest = part;
    sd_text factor = sd_take_component(&rest);
    if (sd_text_starts(factor, sd_text_of("lora_")) && sd_text_ends(rest, ".weight"))
        part = (sd_text){sd_arena_join(c->arena, factor, sd_text_of(".weight")),
                         factor.size + strlen(".weight")};
    return member_of(start, part, SD_MEMBER_ADAPTER);
}

static bool names_lora(sd_text component)
{
    return sd_text_starts(component, sd_text_of("lora_")) || sd_text_is(component, "lora") ||
           sd_text_ends(component, "_lora");
}

static sd_module_member cut_variant_of_weight(cutter *c, sd_text start, sd_text leaf)
{
    bool is_main =
        sd_text_is_among(leaf, (const char *const[]){"weight_orig", "weight_packed", NULL}) ||
        (sd_text_is(leaf, "weight_v") && !has_key(c, start, "weight_orig"));
    bool is_companion = sd_names_scale(leaf) || sd_text_ends(leaf, "_mask") ||
                        sd_text_ends(leaf, "_orig") || leaf.data[leaf.size - 2] == '_';
    return member_of(start, leaf,
                     is_main        ? SD_MEMBER_ENCODED
                     : is_companion ? SD_MEMBER_COMPANION
                                    : SD_MEMBER_FURTHER);
}

/* start may hold a wrapper that the module's path leaves out. */
static sd_module_member cut_leaf(cutter *c, sd_text start, sd_text leaf)
{
    sd_text weight = sd_text_of("weight");
    sd_text bias = sd_text_of("bias");
    bool is_weight = sd_text_is_among(leaf, WEIGHTS);
    bool is_usual = sd_text_equal(leaf, weight) || sd_text_equal(leaf, bias);
    /* The two numbers of y = gamma * x + beta show what they are only together. */
    if (is_usual || ((is_weight || sd_text_is_among(leaf, BIASES)) &&
                     count_keys(c, start, WEIGHTS) == 1 && count_keys(c, start, BIASES) == 1))
        return member_of(start, is_weight ? weight : bias,
                         is_weight ? SD_MEMBER_WEIGHT : SD_MEMBER_BIAS);
    if (sd_text_is(leaf, "running_mean") || sd_text_is(leaf, "running_var"))
        return member_of(start, leaf, SD_MEMBER_BIAS);
    if (sd_text_is(leaf, "num_batches_tracked") || sd_text_is(leaf, "_extra_state"))
        return member_of(start, leaf, SD_MEMBER_OPTIONAL);
    if (sd_text_starts(leaf, sd_text_of("weight_")) || sd_text_starts(leaf, sd_text_of("bias_")))
        return cut_variant_of_weight(c, start, leaf);
    if (sd_text_is(leaf, "qweight"))
        return member_of(start, leaf, SD_MEMBER_ENCODED);
    if (sd_names_scale(leaf) && (has_key(c, start, "weight") || has_key(c, start, "qweight")))
        return member_of(start, leaf, SD_MEMBER_COMPANION);
    sd_text key = {start.data, start.size + leaf.size};
    /* As in MultiheadAttention's in_proj_weight and in_proj_bias. */
    if (sd_text_ends(leaf, "_bias"))
        return member_of((sd_text){key.data, key.size - bias.size}, bias, SD_MEMBER_BIAS);
    if (sd_text_ends(leaf, "_weight"))
        return member_of((sd_text){key.data, key.size - weight.size}, weight, SD_MEMBER_WEIGHT);
    return (sd_module_member){NULL, key, weight, SD_MEMBER_WEIGHT};
}

static sd_module_member cut(cutter *c, sd_text key)
{
    for (sd_text rest = key;;) {
        sd_text start = {key.data, key.size - rest.size};
        sd_text part = rest;
        sd_text component = sd_take_component(&rest);
        bool is_last = component.size == part.size;
        if (!is_last && sd_text_is(component, "parametrizations"))
            return cut_parametrization(start, part);
        if (!is_last && sd_text_is(component, "weight") && has_key(c, start, "weight"))
            return member_of(start, part, SD_MEMBER_COMPANION);
        if (sd_text_is(component, "base_layer") && rest.size > 0 && !sd_text_last(rest, '.')) {
            sd_module_member inner = cut_leaf(c, (sd_text){key.data, key.size - rest.size}, rest);
            bool is_direct = inner.module.size == start.size + component.size;
            return is_direct ? member_of(start, inner.part, inner.kind) : inner;
        }
        if (names_lora(component) ||
            (!sd_text_is(component, "base_layer") && sd_map_find(&c->wrapped, start)))
            return cut_adapter(c, start, part);
        if (is_last)
            return cut_leaf(c, start, component);
    }
}

int sd_compare_texts(sd_text a, sd_text b)
{
    int order = memcmp(a.data, b.data, sd_min(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static size_t count_digits(sd_text text, size_t at)
{
    size_t end = at;
    while (end < text.size && sd_is_digit(text.data[end]))
        end++;
    return end - at;
}

static int place_in_order(sd_text text, size_t at)
{
    return at == text.size ? -2 : text.data[at] == '.' ? -1 : (unsigned char)text.data[at];
}

int sd_compare_paths(sd_text a, sd_text b)
{
    size_t at = 0;
    size_t size = sd_min(a.size, b.size);
    while (at + 8 <= size && memcmp(a.data + at, b.data + at, 8) == 0)
        at += 8;
    while (at < size && a.data[at] == b.data[at])
        at++;
    size_t left = count_digits(a, at);
    size_t right = count_digits(b, at);
    bool in_numbers = (left > 0 && right > 0) || (at > 0 && sd_is_digit(a.data[at - 1]));
    if (in_numbers && left != right)
        return left < right ? -1 : 1;
    return place_in_order(a, at) - place_in_order(b, at);
}

static int by_module(const void *left, const void *right)
{
    const sd_module_member *a = left;
    const sd_module_member *b = right;
    int order = sd_compare_paths(a->module, b->module);
    order = order ? order : sd_compare_texts(a->part, b->part);
    return order ? order : sd_compare_texts(a->slot->key, b->slot->key);
}

sd_module_member *sd_find_members(const sd_needs *side, sd_arena *arena)
{
    static const char wrapped[] = "base_layer.weight";
    cutter c = {side, .arena = arena};
    const sd_slot *slots = side->slots.items;
    size_t count = side->slots.count;
    sd_module_member *members = sd_arena_alloc(arena, (count + 1) * sizeof *members);
    bool ok = members != NULL;
    for (size_t i = 0; i < count && ok; i++) {
        sd_text key = slots[i].key;
        ok = !sd_ends_in_component(key, wrapped) ||
             sd_map_put(&c.wrapped, (sd_text){key.data, key.size - strlen(wrapped)}, 0);
    }
    for (size_t i = 0; i < count && ok; i++) {
        members[i] = cut(&c, slots[i].key);
        members[i].slot = &slots[i];
        ok = members[i].part.data && !c.key.failed;
    }
    if (ok)
        qsort(members, count, sizeof *members, by_module);
    sd_map_free(&c.wrapped);
    sd_map_free(&c.keys);
    sd_buffer_free(&c.key);
    return ok ? members : NULL;
}
