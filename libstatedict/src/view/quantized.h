/* Finds quantized weights and their scales among plain tensors, by the names that bitsandbytes,
 * GPTQ, PyTorch and the float8 formats give them. Their numbers mean nothing on their own. */
#ifndef SD_VIEW_QUANTIZED_H
#define SD_VIEW_QUANTIZED_H

#include "base/map.h"
#include "checkpoint/roles.h"

typedef enum sd_quantized_part {
    SD_NOT_QUANTIZED,
    SD_PACKED_WEIGHT, /* its dtype only holds the bytes */
    SD_SCALED_WEIGHT,
    SD_WEIGHT_SCALE,
} sd_quantized_part;

/* What the keys of one state dict say of each layer. A zeroed one is empty. */
typedef struct sd_quantized_layers {
    sd_map marks;
    bool has_narrow_weight;
    bool has_table_of_scales; /* beside the state dict; the caller sets this */
} sd_quantized_layers;

/* Notes a container's members, hidden ones too, for the next function. Their keys must outlive the
 * layers. False if memory ran out. */
bool sd_note_quantized(sd_quantized_layers *layers, const sd_node *container);

sd_quantized_part sd_quantized_part_of(const sd_quantized_layers *layers, const sd_node *key,
                                       const sd_node *value);

/* A key up to and without its last dot. */
static inline sd_text sd_layer_of(sd_text key)
{
    const char *dot = sd_text_last(key, '.');
    return (sd_text){key.data, dot ? (size_t)(dot - key.data) : 0};
}

/* Whether a name, or its last dotted component, is that of a scale or a zero point. */
bool sd_names_scale(sd_text name);

/* Whether a container under this key, beside a model with narrow weights, holds their scales. */
bool sd_is_table_of_scales(const sd_node *key);

/* Whether a whole model's attribute is the object in which bitsandbytes keeps a layer's scales. */
bool sd_is_quant_state(const sd_node *key, const sd_node *value);

/* Whether the value is an object in which one of PyTorch's quantized layers keeps its weights. */
bool sd_holds_packed_weights(const sd_node *value);

#endif
