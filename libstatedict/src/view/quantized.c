#include "view/quantized.h"

#include "torch/calls.h"
#include "torch/tensor_calls.h"
#include "view/training_state.h"

enum { HAS_SCALE = 1, HAS_NARROW_WEIGHT = 2, IS_PACKED = 4, HAS_PACKED_WEIGHT = 8 };

static const char *find(sd_text text, const char *word)
{
    return memmem(text.data, text.size, word, strlen(word));
}

bool sd_names_scale(sd_text name)
{
    name = sd_text_from(name, sd_layer_of(name).size);
    return find(name, "scale") || find(name, "scaling_factor") || find(name, "zero") ||
           find(name, "absmax") || find(name, "quant_map") || find(name, "SCB");
}

/* Masks and tables of positions are narrow too, but no weights. */
static bool is_narrow_weight(sd_text key, const sd_tensor *tensor)
{
    if (!tensor || tensor->rank < 2 || tensor->dtype == SD_BOOL)
        return false;
    sd_text name = sd_text_from(key, sd_layer_of(key).size);
    if (sd_dtype_describe(tensor->dtype)->family == SD_FAMILY_FLOAT)
        return sd_dtype_size(tensor->dtype) == 1 && !sd_names_scale(key);
    return tensor->dtype != SD_INT64 &&
           (find(name, "weight") || find(name, "proj") || find(name, "W_q"));
}

static bool mark(sd_quantized_layers *layers, sd_text name, size_t flags)
{
    size_t *marks = sd_map_put(&layers->marks, name, 0);
    layers->has_narrow_weight |= (flags & HAS_NARROW_WEIGHT) != 0;
    if (marks)
        *marks |= flags;
    return marks != NULL;
}

static bool is_marked(const sd_quantized_layers *layers, sd_text name, size_t flag)
{
    size_t marks = sd_map_get(&layers->marks, name);
    return marks != SD_ABSENT && (marks & flag);
}

/* These lie on the attention layer, and serve the narrow weights and caches within it. */
static bool names_cache_scale(sd_text key)
{
    return sd_ends_in_component(key, "k_scale") || sd_ends_in_component(key, "v_scale") ||
           sd_ends_in_component(key, "q_scale") || sd_ends_in_component(key, "kv_scale") ||
           sd_ends_in_component(key, "prob_scale");
}

bool sd_is_quant_state(const sd_node *key, const sd_node *value)
{
    return sd_is_string(key) && sd_ends_in_component(key->text, "quant_state") &&
           value->kind == SD_NODE_OBJECT;
}

static bool note_entry(sd_quantized_layers *layers, const sd_node *key, const sd_node *value)
{
    if (!sd_is_string(key))
        return true;
    sd_text name = key->text;
    if (sd_is_quant_state(key, value))
        return mark(layers, sd_layer_of(name), HAS_PACKED_WEIGHT | HAS_NARROW_WEIGHT);
    const char *state = find(name, ".quant_state.bitsandbytes__");
    const char *packed = find(name, "_packed_params");
    if (state || sd_text_ends(name, ".quant_map"))
        return mark(layers,
                    state ? (sd_text){name.data, (size_t)(state - name.data)} : sd_layer_of(name),
                    IS_PACKED | HAS_NARROW_WEIGHT);
    if (packed)
        return mark(layers, sd_layer_of((sd_text){name.data, (size_t)(packed - name.data)}),
                    HAS_NARROW_WEIGHT);
    if (sd_names_scale(name))
        return mark(layers, sd_layer_of(name), HAS_SCALE);
    return !is_narrow_weight(name, sd_node_tensor(value)) ||
           mark(layers, sd_layer_of(name), HAS_NARROW_WEIGHT);
}

bool sd_note_quantized(sd_quantized_layers *layers, const sd_node *container)
{
    const sd_node *both[] = {container, sd_extra_of(container).hidden};
    bool ok = true;
    for (size_t part = 0; part < SD_COUNT_OF(both); part++) {
        for (size_t i = 0; i < sd_value_count(both[part]) && ok; i++)
            ok = note_entry(layers, sd_value_key(both[part], i), sd_value_at(both[part], i));
    }
    return ok;
}

bool sd_is_table_of_scales(const sd_node *key)
{
    return sd_is_string(key) && sd_names_scale(key->text) && !sd_names_auxiliary_state(key);
}

sd_quantized_part sd_quantized_part_of(const sd_quantized_layers *layers, const sd_node *key,
                                       const sd_node *value)
{
    const sd_node *state = sd_any_attribute(value, "quant_state");
    if (state && state->kind != SD_NODE_NONE)
        return SD_PACKED_WEIGHT;
    if (layers->marks.count == 0 || !sd_is_string(key))
        return SD_NOT_QUANTIZED;
    sd_text layer = sd_layer_of(key->text);
    if (is_marked(layers, key->text, IS_PACKED) ||
        (sd_ends_in_component(key->text, "weight") && is_marked(layers, layer, HAS_PACKED_WEIGHT)))
        return SD_PACKED_WEIGHT;
    if (layers->has_narrow_weight && names_cache_scale(key->text))
        return SD_WEIGHT_SCALE;
    if (sd_names_scale(key->text))
        return is_marked(layers, layer, HAS_NARROW_WEIGHT) ? SD_WEIGHT_SCALE : SD_NOT_QUANTIZED;
    return is_narrow_weight(key->text, sd_node_tensor(value)) &&
                   (layers->has_table_of_scales || is_marked(layers, layer, HAS_SCALE))
               ? SD_SCALED_WEIGHT
               : SD_NOT_QUANTIZED;
}

bool sd_holds_packed_weights(const sd_node *value)
{
    static const char *const modules[] = {"__torch__.torch.classes.", "torch.ao.nn.",
                                          "torch.nn.quantized.", "torch.nn.intrinsic."};
    const sd_node *class = sd_class_of(value);
    if (!sd_is(class, SD_NODE_GLOBAL) || value->role == SD_ROLE_MODULE)
        return false;
    for (size_t i = 0; i < SD_COUNT_OF(modules); i++) {
        if (sd_text_starts(*class->module, sd_text_of(modules[i])))
            return true;
    }
    return sd_text_is(*class->name, "ScriptObject") ||
           (sd_text_starts(*class->module, sd_text_of("__torch__.")) &&
            find(*class->module, ".quantized."));
}
