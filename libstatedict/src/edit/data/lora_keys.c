/* The names of LoRA's tensors: MODULE.lora_A.weight in an adapter, and MODULE.lora_A.NAME.weight in
 * the state dict of a model that has the adapter NAME. */
#include "edit/data/lora.h"

#define PEFT_PREFIX "base_model.model."

/* Where a word first stands at the start of a component; SD_ABSENT if it does not. */
static size_t find_word(sd_text key, const char *word)
{
    for (size_t at = 0; at < key.size; at++) {
        if ((at == 0 || key.data[at - 1] == '.') &&
            sd_text_starts(sd_text_from(key, at), sd_text_of(word)))
            return at;
    }
    return SD_ABSENT;
}

bool sd_is_lora_key(sd_text key)
{
    return find_word(key, "lora_") != SD_ABSENT;
}

/* The name ends in a NUL. */
static sd_text without(sd_weights *w, sd_text name, const char *word)
{
    size_t at = find_word(name, word);
    return at == SD_ABSENT
               ? name
               : sd_weights_text(w, (sd_text){name.data, at}, name.data + at + strlen(word));
}

sd_text sd_lora_plain_name(sd_lora *lora, sd_text name)
{
    name = without(lora->base, sd_weights_text(lora->base, name, ""), PEFT_PREFIX);
    /* The projection within a MultiheadAttention lies in two of them. */
    name = without(lora->base, without(lora->base, name, "base_layer."), "base_layer.");
    sd_text dotted = sd_weights_text(lora->base, name, ".");
    for (size_t i = 0; i < lora->renaming_count; i++) {
        sd_text from = sd_text_of(lora->renamings[i].from);
        if (!sd_text_starts(dotted, from))
            continue;
        sd_text renamed =
            sd_weights_text(lora->base, sd_text_of(lora->renamings[i].to), dotted.data + from.size);
        renamed.size -= renamed.size > 0;
        return sd_weights_text(lora->base, renamed, "");
    }
    return name;
}

sd_text sd_lora_inner_name(const sd_lora_layer *layer)
{
    size_t at = find_word(layer->stem, PEFT_PREFIX);
    return sd_text_from(layer->stem, at == SD_ABSENT ? 0 : at + strlen(PEFT_PREFIX));
}

static const struct {
    const char *name;
    sd_lora_role role;
    bool is_embedding;
    bool is_module; /* so its key ends in "weight" */
} factors[] = {
    {"lora_A", SD_LORA_A, false, true},
    {"lora_B", SD_LORA_B, false, true},
    {"lora_a", SD_LORA_A, false, true}, /* torchtune's */
    {"lora_b", SD_LORA_B, false, true},
    {"lora_embedding_A", SD_LORA_A, true, false},
    {"lora_embedding_B", SD_LORA_B, true, false},
    {"lora_magnitude_vector", SD_LORA_MAGNITUDE, false, false},
};

typedef struct parsed_key {
    sd_text stem;
    sd_text adapter; /* empty unless the key names one */
    sd_lora_role role;
    bool is_embedding;
} parsed_key;

static bool parse_key(parsed_key *out, sd_text key)
{
    size_t at = find_word(key, "lora_");
    sd_text rest = sd_text_from(key, at);
    const char *dot = memchr(rest.data, '.', rest.size);
    sd_text name = {rest.data, dot ? (size_t)(dot - rest.data) : rest.size};
    rest = sd_text_from(rest, name.size);
    bool is_bias = sd_text_ends(rest, ".bias");
    size_t ending = is_bias                         ? strlen(".bias")
                    : sd_text_ends(rest, ".weight") ? strlen(".weight")
                                                    : 0;
    rest.size -= ending;
    rest = sd_text_from(rest, rest.size > 0);
    for (size_t i = 0; i < SD_COUNT_OF(factors) && at > 0 && !sd_text_last(rest, '.'); i++) {
        if (!sd_text_is(name, factors[i].name))
            continue;
        *out = (parsed_key){{key.data, at - 1},
                            rest,
                            is_bias ? SD_LORA_BIAS : factors[i].role,
                            factors[i].is_embedding};
        return is_bias ? factors[i].role == SD_LORA_B : ending > 0 || !factors[i].is_module;
    }
    return false;
}

static sd_status add_factor(sd_lora *lora, sd_map *layers, sd_named *entry, parsed_key key,
                            sd_error *err)
{
    const size_t *index = sd_map_put(layers, key.stem, lora->layers.count);
    if (!index || (*index == lora->layers.count &&
                   !SD_PUSH(&lora->layers, (sd_lora_layer){key.stem, .module = sd_lora_plain_name(
                                                                         lora, key.stem)})))
        return sd_fail_memory(err);
    sd_lora_layer *layer = &lora->layers.items[*index];
    if (layer->parts[key.role])
        return sd_weights_fail(lora->source, err, SD_ERR_CONFLICT, "Remove one of the two.",
                               "'%s' and '%s' are the same factor",
                               layer->parts[key.role]->key.data, entry->key.data);
    layer->parts[key.role] = entry;
    layer->is_embedding |= key.is_embedding;
    return sd_weights_need_floats(lora->source, entry, err);
}

sd_status sd_lora_find_layers(sd_lora *lora, sd_error *err)
{
    sd_weights *source = lora->source;
    sd_map layers = {0};
    sd_text adapter = {0};
    sd_status status = SD_OK;
    for (sd_named *entry = NULL; status == SD_OK && (entry = sd_weights_next(source, entry));) {
        parsed_key key;
        if (!sd_is_lora_key(entry->key))
            continue;
        if (!parse_key(&key, entry->key))
            status = sd_weights_fail(
                source, err, SD_ERR_UNSUPPORTED, "Merge it with the library that trained it.",
                "'%s' is no factor of LoRA or DoRA as PEFT names them", entry->key.data);
        else if (adapter.data && !sd_text_equal(adapter, key.adapter))
            status = sd_weights_fail(
                source, err, SD_ERR_AMBIGUOUS, "Drop the keys of all but the one that you mean.",
                "it has several adapters, such as '%.*s' and '%.*s'", (int)adapter.size,
                adapter.data, (int)key.adapter.size, key.adapter.data);
        else
            status = add_factor(lora, &layers, entry, key, err);
        if (status == SD_OK)
            adapter = key.adapter;
    }
    sd_map_free(&layers);
    return status;
}
