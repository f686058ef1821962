#include "view/quantized.h"

#include "torch/calls.h"
#include "torch/tensor_calls.h"

enum { HAS_SCALE = 1, HAS_NARROW_WEIGHT = 2, IS_PACKED = 4 };

static const char *find(sd_text text, const char *word)
{
    return memmem(text.data, text.size, word, strlen(word));
}

/* Up to and without the last dot. */
static sd_text layer_of(sd_text key)
{
    const char *dot = sd_text_last(key, '.');
    return (sd_text){key.data, dot ? (size_t)(dot - key.data) : 0};
}

bool sd_names_scale(sd_text name)
{
    name = sd_text_from(name, layer_of(name).size);
    return find(name, "scale") || find(name, "zero") || find(name, "absmax") ||
           find(name, "quant_map") || find(name, "SCB");
}

/* Masks and tables of positions are narrow too, but no weights. */
static bool is_narrow_weight(sd_text key, const sd_tensor *tensor)
{
    if (!tensor || tensor->rank < 2 || tensor->dtype == SD_BOOL)
        return false;
    sd_text name = sd_text_from(key, layer_of(key).size);
    if (sd_dtype_describe(tensor->dtype)->family == SD_FAMILY_FLOAT)
        return sd_dtype_size(tensor->dtype) == 1 && !sd_names_scale(key);
    return tensor->dtype != SD_INT64 &&
           (find(name, "weight") || find(name, "proj") || find(name, "W_q"));
}

static bool mark(sd_quantized_layers *layers, sd_text name, size_t flags)
{
    size_t *marks = sd_map_put(&layers->marks, name, 0);
    if (marks)
        *marks |= flags;
    return marks != NULL;
}

static bool is_marked(const sd_quantized_layers *layers, sd_text name, size_t flag)
{
    size_t marks = sd_map_get(&layers->marks, name);
    return marks != SD_ABSENT && (marks & flag);
}

bool sd_note_quantized(sd_quantized_layers *layers, const sd_node *key, const sd_node *value)
{
    if (!sd_is_string(key))
        return true;
    sd_text name = key->text;
    const char *state = find(name, ".quant_state.bitsandbytes__");
    const char *packed = find(name, "_packed_params");
    if (state || sd_text_ends(name, ".quant_map"))
        return mark(layers,
                    state ? (sd_text){name.data, (size_t)(state - name.data)} : layer_of(name),
                    IS_PACKED | HAS_NARROW_WEIGHT);
    if (packed)
        return mark(layers, layer_of((sd_text){name.data, (size_t)(packed - name.data)}),
                    HAS_NARROW_WEIGHT);
    if (sd_names_scale(name))
        return mark(layers, layer_of(name), HAS_SCALE);
    return !is_narrow_weight(name, sd_node_tensor(value)) ||
           mark(layers, layer_of(name), HAS_NARROW_WEIGHT);
}

sd_quantized_part sd_quantized_part_of(const sd_quantized_layers *layers, const sd_node *key,
                                       const sd_node *value)
{
    const sd_node *state = sd_any_attribute(value, "quant_state");
    if (state && state->kind != SD_NODE_NONE)
        return SD_PACKED_WEIGHT;
    if (layers->marks.count == 0 || !sd_is_string(key))
        return SD_NOT_QUANTIZED;
    sd_text layer = layer_of(key->text);
    if (is_marked(layers, key->text, IS_PACKED))
        return SD_PACKED_WEIGHT;
    if (sd_names_scale(key->text))
        return is_marked(layers, layer, HAS_NARROW_WEIGHT) ? SD_WEIGHT_SCALE : SD_NOT_QUANTIZED;
    return is_narrow_weight(key->text, sd_node_tensor(value)) && is_marked(layers, layer, HAS_SCALE)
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
