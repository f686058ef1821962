/* What an adapter's names mean in the base's files. transformers gives some modules other names in
 * memory, where PEFT sees them, and does not store a head that is tied to the embedding. */
#include "edit/data/lora.h"

/* The start of a name in an adapter, and in the base's files. The first that suits counts. */
static const sd_lora_renaming RENAMINGS[] = {
    {"model.language_model.", "language_model.model."},
    {"model.language_model.", "model."},
    {"model.vision_tower.vision_model.", "vision_tower.vision_model."},
    {"model.vision_tower.", "vision_tower.vision_model."},
    {"lm_head.", "language_model.lm_head."},
    {"lm_head.", "embed_out."},
    /* A file without a head loads into a model with one, which adds its prefix. */
    {"transformer.", ""},
    {"model.", ""},
    {"bert.", ""},
    {"roberta.", ""},
};
_Static_assert(SD_COUNT_OF(RENAMINGS) <= SD_MOST_RENAMINGS, "sd_lora has room for all");

static bool any_key_starts(sd_weights *w, sd_text start)
{
    for (const sd_named *entry = NULL; (entry = sd_weights_next(w, entry));) {
        if (sd_text_starts(entry->key, start))
            return true;
    }
    return false;
}

static bool adapts(sd_lora *lora, const char *start)
{
    return any_key_starts(lora->source,
                          sd_weights_text(lora->base, sd_text_of("base_model.model."), start));
}

void sd_lora_find_renamings(sd_lora *lora)
{
    for (size_t i = 0; i < SD_COUNT_OF(RENAMINGS); i++) {
        if (adapts(lora, RENAMINGS[i].from) &&
            !any_key_starts(lora->base, sd_text_of(RENAMINGS[i].from)) &&
            any_key_starts(lora->base, sd_text_of(RENAMINGS[i].to)))
            lora->renamings[lora->renaming_count++] = RENAMINGS[i];
    }
}

static const sd_named *find_embedding(sd_weights *w)
{
    static const char *const names[] = {"embed_tokens.weight", "wte.weight",
                                        "word_embeddings.weight", "backbone.embeddings.weight"};
    const sd_named *found = NULL;
    size_t count = 0;
    for (const sd_named *entry = NULL; (entry = sd_weights_next(w, entry));) {
        for (size_t i = 0; i < SD_COUNT_OF(names) && entry->tensor; i++) {
            if (sd_ends_in_component(entry->key, names[i]) && count++ == 0)
                found = entry;
        }
    }
    return count == 1 ? found : NULL;
}

static const char *class_of(const sd_lora *lora)
{
    return json_string_value(json_array_get(json_object_get(lora->model, "architectures"), 0));
}

static bool may_tie(const sd_lora *lora)
{
    return !json_is_false(json_object_get(lora->model, "tie_word_embeddings"));
}

void sd_lora_add_tied_head(sd_lora *lora)
{
    sd_text key = sd_text_of("lm_head.weight");
    const sd_named *embedding = find_embedding(lora->base);
    const char *task = json_string_value(json_object_get(lora->config.json, "task_type"));
    const char *class = class_of(lora);
    bool has_head = (task && strcmp(task, "CAUSAL_LM") == 0) || adapts(lora, "lm_head.") ||
                    (!task && class && (strstr(class, "CausalLM") || strstr(class, "LMHead")));
    if (embedding && has_head && may_tie(lora) && !sd_map_find(&lora->base->by_key, key) &&
        !(class && strstr(class, "Generation")) &&
        sd_text_equal(sd_lora_plain_name(lora, key), key))
        sd_weights_add_alias(lora->base, embedding, key);
}

bool sd_lora_is_head_tied(sd_weights *w)
{
    const sd_named *head = sd_weights_find(w, sd_text_of("lm_head.weight"), "");
    const sd_named *embedding = find_embedding(w);
    return head && embedding && sd_same_view(head->tensor, embedding->tensor);
}

static bool is_embedding(const sd_named *entry)
{
    const char *key = entry->key.data;
    return entry->tensor && entry->tensor->rank == 2 && !strstr(key, "pos") &&
           !strstr(key, "type") &&
           (strstr(key, "embed") || strstr(key, "wte") || strstr(key, "shared."));
}

bool sd_lora_hides_head(sd_lora *lora, const sd_named *entry)
{
    const char *class = class_of(lora);
    const char *task = json_string_value(json_object_get(lora->config.json, "task_type"));
    bool has_head = task ? sd_text_ends(sd_text_of(task), "_LM")
                         : class && (strstr(class, "LM") || strstr(class, "Generation"));
    return has_head && lora->model && may_tie(lora) && is_embedding(entry) &&
           !(find_embedding(lora->base) &&
             sd_weights_find(lora->base, sd_text_of("lm_head.weight"), ""));
}

bool sd_lora_is_new_head(sd_lora *lora, sd_text key, const sd_tensor *tensor)
{
    bool is_in_layer = false;
    for (size_t i = 0; i + 1 < key.size; i++)
        is_in_layer |= key.data[i] == '.' && key.data[i + 1] >= '0' && key.data[i + 1] <= '9';
    for (const sd_named *e = NULL; !is_in_layer && (e = sd_weights_next(lora->base, e));) {
        if (is_embedding(e) && sd_tensor_same_shape(e->tensor, tensor))
            return false;
    }
    return !is_in_layer;
}
