#include "edit/data/lora.h"

#include "tensor/lazy/low_rank.h"
#include "tensor/lazy/normalized.h"
#include "tensor/lazy/rearranged.h"
#include "tensor/lazy/summed.h"

void sd_lora_free(sd_lora *lora)
{
    json_decref(lora->config.json);
    json_decref(lora->model);
    free(lora->layers.items);
    free(lora->tied.items);
}

void sd_lora_find_ties(sd_lora *lora)
{
    sd_weights *w = lora->base;
    /* The first pass notes each view, and the second use of one. The second collects those. */
    for (int pass = 0; pass < 2; pass++) {
        for (sd_named *e = NULL; (e = sd_weights_next(w, e));) {
            if (!e->tensor)
                continue;
            const sd_tensor **once = sd_pool_result(&w->pool, "once", 0, &e->tensor, 1);
            const sd_tensor **twice = sd_pool_result(&w->pool, "twice", 0, &e->tensor, 1);
            if (once && twice && pass == 0)
                *(*once ? twice : once) = e->tensor;
            else
                w->out_of_memory |= !once || !twice || (*twice && !SD_PUSH(&lora->tied, e));
        }
    }
}

sd_status sd_lora_set(sd_lora *lora, sd_named *entry, const sd_tensor *tensor, const char *how,
                      sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < lora->tied.count && status == SD_OK; i++) {
        sd_named *other = lora->tied.items[i];
        if (other == entry || !sd_same_view(other->tensor, entry->tensor))
            continue;
        other->is_lossy = true;
        status = sd_weights_set(lora->base, other, tensor, how, err);
    }
    entry->is_lossy = true;
    return status == SD_OK ? sd_weights_set(lora->base, entry, tensor, how, err) : status;
}

static sd_status check_parts(const sd_lora *lora, const sd_lora_layer *layer, sd_error *err)
{
    static const char *const names[] = {"lora_A", "lora_B", "lora_B's bias",
                                        "lora_magnitude_vector"};
    bool wanted[] = {true, true, sd_lora_flag(&lora->config, "lora_bias") && !layer->is_embedding,
                     sd_lora_flag(&lora->config, "use_dora")};
    for (size_t i = 0; i < SD_LORA_ROLES; i++) {
        if (wanted[i] && !layer->parts[i])
            return sd_weights_fail(lora->source, err, SD_ERR_NOT_FOUND,
                                   "Use the whole adapter, with its own configuration.",
                                   "'%.*s' lacks its %s", (int)layer->stem.size, layer->stem.data,
                                   names[i]);
        if (!wanted[i] && layer->parts[i] && lora->config.json)
            return sd_weights_fail(lora->source, err, SD_ERR_CONFLICT,
                                   "Use the configuration that PEFT saved with the adapter.",
                                   "%s has no use for '%s'", lora->config.path,
                                   layer->parts[i]->key.data);
    }
    return SD_OK;
}

static sd_status find_weight(sd_lora *lora, sd_lora_layer *layer, sd_error *err)
{
    layer->weight = sd_weights_find(lora->base, layer->module, ".weight");
    if (!layer->weight)
        layer->weight = sd_weights_find(lora->base, layer->module, ".in_proj_weight");
    if (layer->weight)
        return sd_weights_need_floats(lora->base, layer->weight, err);
    const char *factor = layer->parts[SD_LORA_A]->key.data;
    if (lora->source == lora->base)
        return sd_fail_with(err, SD_CAUSE_LONE_ADAPTER, "%s: it has '%s', but no weight for it",
                            lora->base->checkpoint->name, factor);
    return sd_weights_fail(lora->base, err, SD_ERR_CONFLICT, SD_LORA_WRONG_BASE,
                           "it lacks '%s.weight', so the adapter's '%s' has no use",
                           layer->module.data, factor);
}

enum { FITS_PLAIN = 1, FITS_TRANSPOSED = 2, FITS_BOTH = 3 };

/* A convolution's A has its kernel, and its B a kernel of size 1. */
static int fit_of(const sd_lora_layer *layer)
{
    const sd_tensor *a = layer->parts[SD_LORA_A]->tensor;
    const sd_tensor *b = layer->parts[SD_LORA_B]->tensor;
    const sd_tensor *w = layer->weight->tensor;
    if (w->rank < 2 || a->rank != w->rank || b->rank != w->rank || a->count == 0 || b->count == 0 ||
        b->shape[1] != a->shape[0] || b->count != (uint64_t)(b->shape[0] * b->shape[1]))
        return 0;
    bool plain = !layer->is_embedding && w->shape[0] == b->shape[0] &&
                 memcmp(w->shape + 1, a->shape + 1, (w->rank - 1U) * sizeof *w->shape) == 0;
    bool transposed = w->rank == 2 && w->shape[0] == a->shape[1] && w->shape[1] == b->shape[0];
    return plain * FITS_PLAIN + transposed * FITS_TRANSPOSED;
}

static sd_status match_layer(sd_lora *lora, sd_lora_layer *layer, sd_error *err)
{
    sd_status status = check_parts(lora, layer, err);
    if (status == SD_OK)
        status = find_weight(lora, layer, err);
    if (status != SD_OK || fit_of(layer))
        return status;
    return sd_weights_fail(lora->base, err, SD_ERR_CONFLICT, SD_LORA_WRONG_BASE,
                           "%s does not fit the factors %s and %s", SD_LABEL(layer->weight),
                           SD_LABEL(layer->parts[SD_LORA_A]), SD_LABEL(layer->parts[SD_LORA_B]));
}

/* The c_attn beside a square c_proj is oblong, and of the same class. 0 if there is none. */
static int fit_of_sibling(sd_lora *lora, const sd_lora_layer *layer)
{
    if (!sd_ends_in_component(layer->module, "c_proj"))
        return 0;
    sd_text parent = {layer->module.data, layer->module.size - strlen("c_proj")};
    const sd_named *sibling = sd_weights_find(lora->base, parent, "c_attn.weight");
    const sd_tensor *tensor = sibling ? sibling->tensor : NULL;
    if (!tensor || tensor->rank != 2 || tensor->shape[0] == tensor->shape[1])
        return 0;
    return tensor->shape[0] < tensor->shape[1] ? FITS_TRANSPOSED : FITS_PLAIN;
}

/* PEFT goes by a layer's class, and saves fan_in_fan_out as its last layer had it. So a square
 * weight follows the layers whose shapes tell, and only without those the configuration. GPT-2's
 * head is a Linear among Conv1D layers. */
static sd_status orient(sd_lora *lora, sd_error *err)
{
    int seen = 0;
    for (size_t i = 0; i < lora->layers.count; i++) {
        const sd_lora_layer *layer = &lora->layers.items[i];
        if (fit_of(layer) != FITS_BOTH && !layer->is_embedding &&
            !sd_ends_in_component(layer->module, "lm_head"))
            seen |= fit_of(layer);
    }
    for (size_t i = 0; i < lora->layers.count; i++) {
        sd_lora_layer *layer = &lora->layers.items[i];
        int fit = fit_of(layer);
        if (fit == FITS_BOTH && fit_of_sibling(lora, layer))
            fit = fit_of_sibling(lora, layer);
        else if (fit == FITS_BOTH && seen)
            fit = seen;
        else if (fit == FITS_BOTH && lora->config.json)
            fit = sd_lora_flag(&lora->config, "fan_in_fan_out") ? FITS_TRANSPOSED : FITS_PLAIN;
        else if (fit == FITS_BOTH && !sd_ends_in_component(layer->module, "c_proj"))
            fit = FITS_PLAIN;
        layer->is_transposed = fit == FITS_TRANSPOSED;
        if (fit != FITS_BOTH)
            continue;
        sd_weights_fill_error(
            lora->base, err, SD_ERR_NOT_FOUND,
            seen ? "Merge it with PEFT's merge_and_unload()." : "Give the adapter's configuration.",
            "the square weight %s may be a Linear's or a Conv1D's", SD_LABEL(layer->weight));
        return SD_ERR_NOT_FOUND;
    }
    return SD_OK;
}

static sd_status find_scale(double *scale, const sd_lora *lora, const sd_lora_layer *layer,
                            sd_error *err)
{
    const sd_named *a = layer->parts[SD_LORA_A];
    if (lora->config.json)
        return sd_lora_scale(scale, &lora->config, sd_lora_inner_name(layer), a->tensor->shape[0],
                             err);
    *scale = lora->config.alpha / (double)a->tensor->shape[0];
    return lora->config.alpha != 0
               ? SD_OK
               : sd_fail_with(err, SD_CAUSE_NO_LORA_CONFIG,
                              "%s: it has LoRA factors such as '%s', but not their alpha",
                              lora->base->checkpoint->name, a->key.data);
}

static const sd_tensor *add_product(sd_pool *pool, const sd_lora_layer *layer, double scale,
                                    sd_dtype dtype)
{
    const sd_tensor *a = layer->parts[SD_LORA_A]->tensor;
    const sd_tensor *b = layer->parts[SD_LORA_B]->tensor;
    const sd_tensor *left = layer->is_transposed ? sd_swap_dimensions(pool, a, 0, 1) : b;
    const sd_tensor *right = layer->is_transposed ? sd_swap_dimensions(pool, b, 0, 1) : a;
    const sd_tensor *weight = layer->weight->tensor;
    dtype = weight->dtype == SD_FLOAT64 ? SD_FLOAT64 : dtype;
    return left && right ? sd_pool_wrap(pool, weight, dtype,
                                        sd_add_low_rank(weight, left, right, scale, dtype))
                         : NULL;
}

static sd_status check_length(const sd_lora *lora, const sd_lora_layer *layer, const sd_named *part,
                              sd_error *err)
{
    if (!part || part->tensor->count == (uint64_t)layer->parts[SD_LORA_B]->tensor->shape[0])
        return SD_OK;
    return sd_weights_fail(lora->base, err, SD_ERR_CONFLICT, SD_LORA_WRONG_BASE,
                           "%s does not fit %s", SD_LABEL(part), SD_LABEL(layer->weight));
}

static sd_status merge_bias(sd_lora *lora, const sd_lora_layer *layer, double scale, sd_error *err)
{
    const sd_named *update = layer->parts[SD_LORA_BIAS];
    sd_named *bias = sd_weights_find(lora->base, layer->module, ".bias");
    if (!bias)
        return sd_weights_fail(lora->base, err, SD_ERR_CONFLICT, SD_LORA_WRONG_BASE,
                               "it lacks '%s.bias', so '%s' has no use", layer->module.data,
                               update->key.data);
    sd_status status = sd_weights_need_floats(lora->base, bias, err);
    if (status == SD_OK)
        status = check_length(lora, layer, bias, err);
    if (status == SD_OK)
        status = check_length(lora, layer, update, err);
    if (status != SD_OK)
        return status;
    const sd_tensor *terms[] = {bias->tensor, update->tensor};
    sd_bytes *sum = sd_sum_bytes(terms, (double[]){1, scale}, 2, 1);
    return sd_lora_set(lora, bias, sd_pool_wrap(&lora->base->pool, terms[0], terms[0]->dtype, sum),
                       "LoRA", err);
}

static sd_status merge_weight(sd_lora *lora, const sd_lora_layer *layer, double scale,
                              sd_error *err)
{
    sd_pool *pool = &lora->base->pool;
    const sd_tensor *weight = layer->weight->tensor;
    const sd_named *magnitude = layer->parts[SD_LORA_MAGNITUDE];
    const sd_tensor *sum = add_product(pool, layer, scale, SD_FLOAT32);
    sd_status status = sum ? check_length(lora, layer, magnitude, err) : sd_fail_memory(err);
    if (status != SD_OK)
        return status;
    sd_dtype dtype =
        lora->later_cast && lora->later_cast != weight->dtype ? sum->dtype : weight->dtype;
    status = sd_lora_sample(lora, weight, sum, err);
    if (status != SD_OK)
        return status;
    if (!magnitude)
        return sd_lora_set(lora, layer->weight, add_product(pool, layer, scale, dtype), "LoRA",
                           err);
    sd_bytes *scaled =
        sd_normalize_bytes(sum, magnitude->tensor, sd_axis_of(sum, layer->is_transposed), dtype);
    return sd_lora_set(lora, layer->weight, sd_pool_wrap(pool, weight, dtype, scaled), "DoRA", err);
}

/* DoRA's magnitudes were trained for a weight that the other layer's merge has changed. */
static sd_status refuse_tied_dora(sd_lora *lora, sd_error *err)
{
    const sd_lora_layer *all = lora->layers.items;
    for (size_t i = 0; i < lora->layers.count; i++) {
        for (size_t j = 0; all[i].is_embedding && j < lora->layers.count; j++) {
            if (i != j && all[j].parts[SD_LORA_MAGNITUDE] &&
                sd_same_view(all[i].weight->tensor, all[j].weight->tensor))
                return sd_weights_fail(lora->base, err, SD_ERR_UNSUPPORTED,
                                       "Merge it with PEFT's merge_and_unload().",
                                       "'%s' and '%s' are tied, and both have DoRA",
                                       all[i].weight->key.data, all[j].weight->key.data);
        }
    }
    return SD_OK;
}

sd_status sd_lora_merge_layers(sd_lora *lora, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < lora->layers.count && status == SD_OK; i++)
        status = match_layer(lora, &lora->layers.items[i], err);
    if (status == SD_OK)
        status = orient(lora, err);
    if (status == SD_OK)
        status = refuse_tied_dora(lora, err);
    for (size_t i = 0; i < lora->layers.count && status == SD_OK; i++) {
        const sd_lora_layer *layer = &lora->layers.items[i];
        double scale;
        status = find_scale(&scale, lora, layer, err);
        if (status == SD_OK)
            status = merge_weight(lora, layer, scale, err);
        if (status == SD_OK && layer->parts[SD_LORA_BIAS])
            status = merge_bias(lora, layer, scale, err);
        for (size_t role = 0; role < SD_LORA_ROLES; role++) {
            if (layer->parts[role])
                sd_weights_remove(lora->source, layer->parts[role]);
        }
    }
    return status == SD_OK ? sd_lora_warn_of_rounding(lora, err) : status;
}
