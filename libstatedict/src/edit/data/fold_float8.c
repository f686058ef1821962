/* A float8 weight is multiplied by its scale, which serves all of it, a row or a block. That holds
 * for weight_scale_inv too: it is the inverse of what the weight was scaled by. */
#include "edit/data/fold.h"
#include "formats/shared/text_file.h"
#include "tensor/lazy/scaled.h"

enum { USUAL_BLOCK = 128 };

static sd_text layer_of(sd_text key)
{
    const char *dot = sd_text_last(key, '.');
    return (sd_text){key.data, dot ? (size_t)(dot - key.data) + 1 : 0};
}

static sd_named *find_scale(sd_weights *w, sd_text key)
{
    sd_named *scale = sd_weights_find(w, key, "_scale_inv");
    scale = scale ? scale : sd_weights_find(w, key, "_scale");
    if (scale || !sd_ends_in_component(key, "weight"))
        return scale;
    scale = sd_weights_find(w, layer_of(key), "scale_weight");
    return scale ? scale : sd_weights_find(w, layer_of(key), "scale");
}

/* The stated size of a block along the rows or columns; 0 if there is none. */
static uint64_t stated_size(const sd_folding *f, size_t side)
{
    if (f->how.block_rows)
        return side ? f->how.block_columns : f->how.block_rows;
    const json_t *sizes =
        json_object_get(json_object_get(f->config, "quantization_config"), "weight_block_size");
    int64_t size;
    return sd_json_integer(json_array_get(sizes, side), &size) && size > 0 ? (uint64_t)size : 0;
}

/* The last block may be short, so sizes alone prove only a power of two that divides evenly. 0 if
 * the size is unknown, or the stated one does not fit. */
static uint64_t block_size(uint64_t size, uint64_t count, uint64_t stated, bool is_deepseek)
{
    if (count == 1 || count == size)
        return size / count;
    if (stated)
        return sd_block_count(size, stated) == count ? stated : 0;
    if (is_deepseek && sd_block_count(size, USUAL_BLOCK) == count)
        return USUAL_BLOCK;
    uint64_t even = size % count == 0 ? size / count : 0;
    return (even & (even - 1)) == 0 ? even : 0;
}

/* The scales of one matrix, as rows and columns. False if the shapes do not go together. */
static bool find_grid(uint64_t grid[2], const sd_tensor *weight, const sd_tensor *scale)
{
    size_t outer = weight->rank - 2U;
    if (weight->rank < 2 || scale->count == 0 || scale->rank < outer ||
        scale->rank > weight->rank ||
        memcmp(scale->shape, weight->shape, outer * sizeof *scale->shape) != 0)
        return false;
    for (size_t side = 0; side < 2; side++)
        grid[side] = outer + side < scale->rank ? (uint64_t)scale->shape[outer + side] : 1;
    bool is_one_for_each_row =
        scale->rank + 1 != weight->rank || grid[0] == (uint64_t)weight->shape[outer];
    return is_one_for_each_row && grid[0] <= (uint64_t)weight->shape[outer] &&
           grid[1] <= (uint64_t)weight->shape[outer + 1];
}

static sd_status find_blocks(sd_blocks *blocks, const sd_folding *f, const sd_named *weight,
                             const sd_named *scale, sd_error *err)
{
    const sd_tensor *tensor = weight->tensor;
    uint64_t grid[2];
    *blocks = (sd_blocks){1, tensor->count, 1, tensor->count};
    if (scale->tensor->count == 1)
        return SD_OK;
    if (!find_grid(grid, tensor, scale->tensor))
        return sd_weights_fail(
            &f->weights, err, SD_ERR_UNSUPPORTED, "Dequantize it with the library that wrote it.",
            "%s is no scale for each row or block of %s", SD_LABEL(scale), SD_LABEL(weight));
    bool is_deepseek = sd_text_ends(scale->key, "_scale_inv");
    blocks->rows = (uint64_t)tensor->shape[tensor->rank - 2];
    blocks->columns = (uint64_t)tensor->shape[tensor->rank - 1];
    blocks->block_rows = block_size(blocks->rows, grid[0], stated_size(f, 0), is_deepseek);
    blocks->block_columns = block_size(blocks->columns, grid[1], stated_size(f, 1), is_deepseek);
    if (blocks->block_rows && blocks->block_columns)
        return SD_OK;
    return sd_fail_with(err, SD_CAUSE_NO_BLOCK_SIZE, "%s: %s and %s %s",
                        f->weights.checkpoint->name, SD_LABEL(weight), SD_LABEL(scale),
                        stated_size(f, 0) ? "do not fit the stated size of a block"
                                          : "do not show the size of a block");
}

static sd_status check_scale(sd_weights *w, const sd_named *weight, const sd_named *scale,
                             sd_error *err)
{
    const sd_named *odd = sd_weights_find(w, weight->key, "_zero_point");
    odd = odd ? odd : sd_weights_find(w, weight->key, "_scale_2");
    sd_status status = sd_weights_need_tensor(w, weight, err);
    if (status == SD_OK)
        status = sd_weights_need_tensor(w, scale, err);
    if (status == SD_OK && sd_dtype_describe(scale->tensor->dtype)->family != SD_FAMILY_FLOAT)
        odd = scale;
    return status != SD_OK || !odd
               ? status
               : sd_weights_fail(w, err, SD_ERR_UNSUPPORTED,
                                 "Dequantize it with the library that wrote it.",
                                 "'%s' is quantized with '%s', which is no plain scale",
                                 weight->key.data, odd->key.data);
}

/* These serve only to run the layer in float8. */
static sd_status drop_settings(sd_folding *f, sd_text layer, sd_error *err)
{
    static const char *const names[] = {"input_scale", "input_scale_ub", "scale_input",
                                        "activation_scale", "comfy_quant"};
    sd_status status = SD_OK;
    for (size_t i = 0; i < SD_COUNT_OF(names) && status == SD_OK; i++)
        status = sd_fold_drop(f, sd_weights_find(&f->weights, layer, names[i]), err);
    return status;
}

sd_status sd_fold_float8(sd_folding *f, sd_named *entry, sd_error *err)
{
    sd_weights *w = &f->weights;
    if (!entry->tensor || sd_dtype_size(entry->tensor->dtype) != 1 ||
        sd_dtype_describe(entry->tensor->dtype)->family != SD_FAMILY_FLOAT)
        return SD_OK;
    /* ComfyUI's sign that the file has scales. */
    if (sd_ends_in_component(entry->key, "scaled_fp8"))
        return sd_fold_drop(f, entry, err);
    sd_named *scale = find_scale(w, entry->key);
    if (!scale)
        return SD_OK;
    sd_blocks blocks;
    sd_status status = check_scale(w, entry, scale, err);
    if (status == SD_OK)
        status = find_blocks(&blocks, f, entry, scale, err);
    if (status == SD_OK)
        status = drop_settings(f, layer_of(entry->key), err);
    if (status != SD_OK)
        return status;
    sd_bytes *bytes = sd_scale_bytes(entry->tensor, scale->tensor, blocks, SD_FLOAT32);
    sd_weights_remove(w, scale);
    entry->part = SD_NOT_QUANTIZED;
    entry->is_lossy = f->has_float8 = true;
    return sd_weights_set(w, entry, sd_pool_wrap(&w->pool, entry->tensor, SD_FLOAT32, bytes),
                          "float8 scale", err);
}
