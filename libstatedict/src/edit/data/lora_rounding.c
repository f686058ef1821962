/* A small update of a 16-bit weight is lost when the sum is rounded. A sample of each weight shows
 * how often that happens. */
#include "edit/data/lora.h"
#include "numeric/arithmetic.h"
#include "tensor/elements.h"

enum { SAMPLE = 1024 };

typedef struct sample {
    double values[SAMPLE];
    uint16_t rounded[SAMPLE];
} sample;

static sd_status take(sample *out, const sd_tensor *tensor, uint64_t first, size_t count,
                      sd_dtype dtype, sd_error *err)
{
    double stored[SAMPLE];
    size_t width = sd_dtype_size(tensor->dtype);
    sd_elements elements = sd_elements_open(tensor, first * width, (first + count) * width);
    /* A sample is no copy, so the check of the weight's CRC is left to the save. */
    elements.cursor.origin_sum = &(sd_sum){0};
    sd_status status = sd_elements_next(&elements, stored, count * width, err);
    sd_elements_close(&elements);
    if (status != SD_OK)
        return status;
    sd_clear_sums(out->values, count);
    sd_add_numbers(&sd_portable_floats, out->values, 1, tensor->dtype, stored, count);
    sd_round_numbers(&sd_portable_floats, out->values, dtype, out->rounded, count);
    return SD_OK;
}

sd_status sd_lora_sample(sd_lora *lora, const sd_tensor *weight, const sd_tensor *merged,
                         sd_error *err)
{
    sd_dtype dtype = lora->later_cast ? lora->later_cast : weight->dtype;
    if (sd_dtype_size(dtype) != sizeof(uint16_t))
        return SD_OK;
    /* An embedding's first row is often for padding, and is never trained. */
    size_t count = sd_min(weight->count, SAMPLE);
    uint64_t first = sd_elements_divisible(weight) ? (weight->count - count) / 2 : 0;
    sample before;
    sample after;
    sd_status status = take(&before, weight, first, count, dtype, err);
    if (status == SD_OK)
        status = take(&after, merged, first, count, dtype, err);
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        bool changed = before.values[i] < after.values[i] || before.values[i] > after.values[i];
        lora->sampled += changed;
        lora->hidden += changed && before.rounded[i] == after.rounded[i];
    }
    lora->hiding_dtype = dtype;
    return status;
}

sd_status sd_lora_warn_of_rounding(sd_lora *lora, sd_error *err)
{
    sd_change change = {SD_CHANGE_ROUNDED_AWAY, lora->base->container->path, .count = lora->hidden,
                        .total = lora->sampled};
    return 2 * lora->hidden <= lora->sampled ||
                   sd_changes_add(lora->edit->options.changes, change, sd_text_of(""),
                                  sd_text_of(sd_dtype_name(lora->hiding_dtype)))
               ? SD_OK
               : sd_fail_memory(err);
}
