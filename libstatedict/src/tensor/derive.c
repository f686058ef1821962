/* The public functions that make a tensor from another: slices and casts. */
#include "base/map.h"
#include "numeric/arithmetic.h"
#include "tensor/layout.h"
#include "tensor/lazy/converted.h"

#include <inttypes.h>

static sd_status check_plain(const sd_tensor *tensor, sd_error *err)
{
    if (!tensor)
        return sd_fail_no_tensor(err);
    const char *kind = !tensor->storage       ? "meta"
                       : sd_is_nested(tensor) ? "nested"
                       : tensor->quantizer    ? "quantized"
                                              : NULL;
    return kind ? sd_fail(err, SD_ERR_UNSUPPORTED, "a %s tensor cannot be sliced or cast", kind)
                : SD_OK;
}

sd_status sd_tensor_slice(sd_tensor **out, const sd_tensor *tensor, size_t dimension,
                          uint64_t start, uint64_t count, uint64_t step, sd_error *err)
{
    *out = NULL;
    sd_status status = check_plain(tensor, err);
    if (status != SD_OK)
        return status;
    if (dimension >= tensor->rank)
        return sd_fail(err, SD_ERR_ARGUMENT, "a tensor of %d dimensions has no dimension %zu",
                       tensor->rank, dimension);
    uint64_t size = (uint64_t)tensor->shape[dimension];
    if (step == 0 || start > size ||
        (count > 0 && (start == size || count - 1 > (size - start - 1) / step)))
        return sd_fail(err, SD_ERR_ARGUMENT,
                       "%" PRIu64 " indices from %" PRIu64 " in steps of %" PRIu64
                       " do not lie in a dimension of size %" PRIu64,
                       count, start, step, size);
    sd_tensor *slice = *out = sd_tensor_detach(tensor);
    if (!slice)
        return sd_fail_memory(err);
    slice->shape[dimension] = (int64_t)count;
    slice->count = size > 0 ? tensor->count / size * count : 0;
    /* The strides of an empty tensor were never checked, and could overflow. */
    if (slice->count > 0) {
        slice->offset += (int64_t)start * slice->strides[dimension];
        slice->strides[dimension] *= count > 1 ? (int64_t)step : 1;
    }
    return SD_OK;
}

sd_status sd_tensor_select(sd_tensor **out, const sd_tensor *tensor, size_t dimension,
                           uint64_t index, sd_error *err)
{
    sd_status status = sd_tensor_slice(out, tensor, dimension, index, 1, 1, err);
    if (status != SD_OK)
        return status;
    sd_tensor *slice = *out;
    size_t after = (--slice->rank - dimension) * sizeof(int64_t);
    memmove(slice->shape + dimension, slice->shape + dimension + 1, after);
    memmove(slice->strides + dimension, slice->strides + dimension + 1, after);
    return SD_OK;
}

sd_status sd_tensor_cast(sd_tensor **out, const sd_tensor *tensor, sd_dtype dtype, sd_error *err)
{
    *out = NULL;
    sd_status status = check_plain(tensor, err);
    if (status != SD_OK)
        return status;
    const sd_dtype_info *from = sd_dtype_describe(tensor->dtype);
    bool is_real = from->family == SD_FAMILY_FLOAT || from->family == SD_FAMILY_INTEGER;
    if (dtype != tensor->dtype && !(is_real && sd_can_round_to(dtype)))
        return sd_fail(err, SD_ERR_UNSUPPORTED,
                       "cannot cast %s: only real numbers can be, and only to float16, bfloat16, "
                       "float32 or float64",
                       from->name);
    if (tensor->count > INT64_MAX / sd_dtype_size(dtype))
        return sd_fail(err, SD_ERR_ARGUMENT, "cannot cast the tensor: its size overflows");
    sd_bytes *bytes = sd_convert_bytes(tensor, dtype);
    if (!bytes)
        return sd_fail_memory(err);
    sd_storage storage = {bytes, bytes->size, tensor->storage->device,
                          .swap_width = sd_dtype_swap_width(dtype)};
    status = sd_tensor_new(out, &storage, dtype, tensor->rank, tensor->shape, NULL, err);
    if (status == SD_OK)
        (*out)->overexpanded = tensor->overexpanded;
    sd_bytes_release(bytes);
    return status;
}
