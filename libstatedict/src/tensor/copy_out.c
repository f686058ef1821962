/* The public ways to copy a tensor's values into the caller's memory. */
#include "numeric/widen.h"
#include "tensor/elements.h"

#include <inttypes.h>

enum { BATCH = 4096 };

static sd_status unless_changed(const sd_tensor *tensor, sd_status status, sd_error *err)
{
    return tensor->storage ? sd_unless_bytes_changed(tensor->storage->bytes, status, err) : status;
}

sd_status sd_tensor_read(const sd_tensor *tensor, uint64_t offset, void *buffer, size_t size,
                         sd_error *err)
{
    if (!tensor)
        return sd_fail_no_tensor(err);
    uint64_t whole = sd_tensor_size(tensor);
    size_t width = sd_dtype_size(tensor->dtype);
    if (offset > whole || size > whole - offset || offset % width != 0 || size % width != 0)
        return sd_fail(err, SD_ERR_ARGUMENT,
                       "%zu bytes at %" PRIu64 " are not whole elements of a tensor of %" PRIu64
                       " bytes",
                       size, offset, whole);
    sd_elements elements = sd_elements_open(tensor, offset, offset + size);
    sd_sum sum = {0};
    if (size == whole)
        sd_elements_sum_into(&elements, &sum);
    sd_status status = sd_elements_next(&elements, buffer, size, err);
    sd_elements_close(&elements);
    if (status == SD_OK)
        status = sd_check_when_read(tensor, size, sum, err);
    return unless_changed(tensor, status, err);
}

sd_status sd_tensor_copy(const sd_tensor *tensor, void *buffer, size_t size, sd_error *err)
{
    uint64_t whole = sd_tensor_size(tensor);
    if (size < whole)
        return sd_fail(err, SD_ERR_ARGUMENT,
                       "a buffer of %zu bytes is too small for a tensor of %" PRIu64, size, whole);
    return sd_tensor_read(tensor, 0, buffer, whole, err);
}

sd_status sd_tensor_sha256(const sd_tensor *tensor, uint8_t digest[SD_SHA256_SIZE], sd_error *err)
{
    if (!tensor)
        return sd_fail_no_tensor(err);
    void *block = malloc(SD_BLOCK_SIZE);
    sd_status status =
        block ? sd_elements_hash(tensor, block, NULL, digest, err) : sd_fail_memory(err);
    free(block);
    return unless_changed(tensor, status, err);
}

/* Fills whichever of floats and doubles is not NULL. */
static sd_status read_numbers(const sd_tensor *tensor, uint64_t first, size_t count, float *floats,
                              double *doubles, sd_error *err)
{
    const sd_dtype_info *info = sd_dtype_describe(tensor->dtype);
    size_t batch = sd_min(count, SD_BLOCK_SIZE / info->size);
    void *block = malloc(batch * info->size + 1);
    sd_elements elements =
        sd_elements_open(tensor, first * info->size, (first + count) * info->size);
    sd_sum sum = {0};
    if (count == tensor->count)
        sd_elements_sum_into(&elements, &sum);
    sd_status status = block ? SD_OK : sd_fail_memory(err);
    for (size_t done = 0; done < count && status == SD_OK; done += batch) {
        size_t part = sd_min(count - done, batch);
        status = sd_elements_next(&elements, block, part * info->size, err);
        if (status == SD_OK && floats)
            sd_to_floats(info->scalar, block, part, floats + done);
        else if (status == SD_OK)
            sd_to_doubles(info->scalar, block, part, doubles + done);
    }
    sd_elements_close(&elements);
    free(block);
    return status == SD_OK ? sd_check_when_read(tensor, count * info->size, sum, err) : status;
}

/* Several small integers share a byte, the first in its lowest bits. */
static sd_status read_packed(const sd_tensor *tensor, uint64_t first, size_t count, float *output,
                             sd_error *err)
{
    if (!sd_tensor_is_contiguous(tensor) || tensor->offset != 0)
        return sd_fail(err, SD_ERR_UNSUPPORTED, "a view of a %s tensor cannot be unpacked",
                       sd_dtype_name(tensor->dtype));
    size_t per_byte = sd_dtype_describe(tensor->dtype)->per_byte;
    size_t bits = 8 / per_byte;
    for (size_t done = 0; done < count; done += BATCH) {
        uint8_t bytes[BATCH];
        size_t part = sd_min(count - done, BATCH);
        size_t skip = (first + done) % per_byte;
        sd_status status = sd_tensor_read(tensor, (first + done) / per_byte, bytes,
                                          (skip + part - 1) / per_byte + 1, err);
        if (status != SD_OK)
            return status;
        for (size_t i = skip; i < skip + part; i++)
            *output++ = (float)(bytes[i / per_byte] >> (i % per_byte * bits) & ((1 << bits) - 1));
    }
    return SD_OK;
}

static double number_in(const sd_node *node)
{
    return node->kind == SD_NODE_FLOAT ? node->real : (double)node->integer;
}

static sd_status read_channels(const sd_node *node, size_t channels, double *output, sd_error *err)
{
    if (node->kind == SD_NODE_OBJECT)
        return read_numbers(node->tensor, 0, channels, NULL, output, err);
    for (size_t i = 0; i < channels; i++)
        output[i] = number_in(sd_is_sequence(node) ? node->items[i] : node);
    return SD_OK;
}

sd_status sd_tensor_read_scales(const sd_tensor *tensor, double *scales, double *zero_points,
                                sd_error *err)
{
    if (!tensor)
        return sd_fail_no_tensor(err);
    const sd_quantizer *quantizer = tensor->quantizer;
    if (!quantizer)
        return sd_fail(err, SD_ERR_ARGUMENT, "the tensor is not quantized");
    size_t channels = quantizer->summary.channels;
    sd_status status = read_channels(quantizer->scales, channels, scales, err);
    return status ? status : read_channels(quantizer->zero_points, channels, zero_points, err);
}

static sd_status dequantize(const sd_tensor *tensor, uint64_t first, size_t count, float *values,
                            sd_error *err)
{
    const sd_quantization *how = &tensor->quantizer->summary;
    double *scales = calloc(how->channels, 2 * sizeof *scales);
    if (!scales)
        return sd_fail_memory(err);
    double *zero_points = scales + how->channels;
    sd_status status = sd_tensor_read_scales(tensor, scales, zero_points, err);
    uint64_t run = 1;
    for (int d = how->axis + 1; d < tensor->rank; d++)
        run *= (uint64_t)tensor->shape[d];
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        size_t channel = (first + i) / run % how->channels;
        /* PyTorch rounds a single scale to float32 before it multiplies, but not one per channel.
         */
        double scale = how->axis < 0 ? (float)scales[0] : scales[channel];
        values[i] = (float)((values[i] - (float)zero_points[channel]) * scale);
    }
    free(scales);
    return status;
}

sd_status sd_tensor_read_float32(const sd_tensor *tensor, uint64_t first, float *buffer,
                                 size_t count, sd_error *err)
{
    if (!tensor)
        return sd_fail_no_tensor(err);
    const sd_dtype_info *info = sd_dtype_describe(tensor->dtype);
    if (info->family == SD_FAMILY_COMPLEX || info->family == SD_FAMILY_OPAQUE)
        return sd_fail(err, SD_ERR_UNSUPPORTED, "an element of %s is not one real number",
                       info->name);
    if (first > tensor->count || count > tensor->count - first)
        return sd_fail(err, SD_ERR_ARGUMENT,
                       "%zu elements at %" PRIu64 " do not lie in a tensor of %" PRIu64, count,
                       first, tensor->count);
    if (count == 0)
        return SD_OK;
    if (tensor->dtype == SD_FLOAT32)
        return sd_tensor_read(tensor, first * sizeof(float), buffer, count * sizeof(float), err);
    sd_status status = info->per_byte ? read_packed(tensor, first, count, buffer, err)
                                      : read_numbers(tensor, first, count, buffer, NULL, err);
    if (status == SD_OK && tensor->quantizer)
        status = dequantize(tensor, first, count, buffer, err);
    return unless_changed(tensor, status, err);
}
