#include "tensor/tensor.h"

static const char *count_elements(sd_tensor *tensor)
{
    int64_t size = (int64_t)sd_dtype_size(tensor->dtype);
    bool empty = false;
    bool overflow = false;
    for (size_t d = 0; d < tensor->rank; d++) {
        if (tensor->shape[d] < 0 || tensor->strides[d] < 0)
            return "a size or stride is negative";
        empty |= tensor->shape[d] == 0;
        overflow |= __builtin_mul_overflow(size, tensor->shape[d], &size);
    }
    if (overflow && !empty)
        return "its size overflows";
    tensor->count = empty ? 0 : (uint64_t)size / sd_dtype_size(tensor->dtype);
    return tensor->offset < 0 ? "its offset is negative" : NULL;
}

const char *sd_tensor_check(sd_tensor *tensor, uint64_t limit)
{
    const char *fault = count_elements(tensor);
    if (fault || tensor->count == 0 || !tensor->storage)
        return fault;
    int64_t last = tensor->offset;
    for (size_t d = 0; d < tensor->rank; d++) {
        int64_t reach;
        if (__builtin_mul_overflow(tensor->shape[d] - 1, tensor->strides[d], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return "its strides overflow";
    }
    const sd_dtype_info *info = sd_dtype_describe(tensor->dtype);
    uint64_t last_cell = info->per_byte ? (uint64_t)last / info->per_byte : (uint64_t)last;
    return last_cell < limit / info->size ? NULL : "it reaches past the end of its storage";
}

uint64_t sd_count_elements(const int64_t *shape, size_t rank)
{
    int64_t count = 1;
    for (size_t d = 0; d < rank; d++) {
        if (shape[d] < 0 || __builtin_mul_overflow(count, shape[d], &count))
            return UINT64_MAX;
    }
    return (uint64_t)count;
}

bool sd_row_major_strides(const int64_t *shape, size_t rank, int64_t *strides)
{
    int64_t stride = 1;
    bool overflow = false;
    for (size_t d = rank; d-- > 0;) {
        strides[d] = stride;
        if (d > 0 && shape[d] > 1)
            overflow |= __builtin_mul_overflow(stride, shape[d], &stride);
    }
    return !overflow;
}

bool sd_tensor_is_contiguous(const sd_tensor *tensor)
{
    int64_t expected = 1;
    for (size_t d = tensor->rank; tensor->count > 0 && d-- > 0;) {
        if (tensor->shape[d] != 1 && tensor->strides[d] != expected)
            return false;
        expected *= tensor->shape[d];
    }
    return true;
}

bool sd_tensor_fills_storage(const sd_tensor *tensor)
{
    const sd_bytes *bytes = tensor->storage ? tensor->storage->bytes : NULL;
    return bytes && sd_tensor_is_contiguous(tensor) && sd_tensor_size(tensor) == bytes->size &&
           !tensor->conj && !tensor->neg && !bytes->big_endian;
}

bool sd_tensor_same_shape(const sd_tensor *a, const sd_tensor *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

typedef struct lone_tensor {
    sd_tensor tensor;
    sd_storage storage;
    int64_t numbers[]; /* the shape, the strides, then the device tag's text */
} lone_tensor;

sd_tensor *sd_tensor_detach(const sd_tensor *tensor)
{
    const sd_storage *storage = tensor->storage;
    size_t rank = tensor->rank;
    size_t size = rank * sizeof(int64_t);
    lone_tensor *lone = calloc(1, sizeof *lone + 2 * size + storage->device.size + 1);
    if (!lone)
        return NULL;
    lone->storage = *storage;
    lone->storage.key = (sd_text){0};
    lone->storage.device.data =
        memcpy(lone->numbers + 2 * rank, storage->device.data, storage->device.size);
    sd_bytes_retain(storage->bytes);
    lone->tensor = *tensor;
    lone->tensor.shape = memcpy(lone->numbers, tensor->shape, size);
    lone->tensor.strides = memcpy(lone->numbers + rank, tensor->strides, size);
    lone->tensor.storage = &lone->storage;
    lone->tensor.quantizer = NULL;
    lone->tensor.composite = NULL;
    lone->tensor.node = NULL;
    lone->tensor.plain = true;
    return &lone->tensor;
}

static const char *check_request(const sd_storage *storage, sd_dtype dtype, size_t rank,
                                 const int64_t *shape, bool requires_grad)
{
    const sd_dtype_info *info = sd_dtype_describe(dtype);
    if (!storage || (!shape && rank > 0))
        return "its storage or shape is NULL";
    if (info->size == 0 || info->family == SD_FAMILY_QUANTIZED)
        return "its dtype is unknown or quantized";
    if (requires_grad && info->family != SD_FAMILY_FLOAT && info->family != SD_FAMILY_COMPLEX)
        return "only floating-point and complex tensors can require gradients";
    if (storage->bytes->big_endian && storage->swap_width != sd_dtype_swap_width(dtype))
        return "its storage holds big-endian elements of another size";
    return rank > SD_MAX_RANK ? "it has too many dimensions" : NULL;
}

sd_status sd_tensor_new(sd_tensor **out, const sd_storage *storage, sd_dtype dtype, size_t rank,
                        const int64_t *shape, const sd_tensor_options *options, sd_error *err)
{
    *out = NULL;
    sd_tensor_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    int64_t sizes[SD_MAX_RANK];
    int64_t strides[SD_MAX_RANK];
    sd_tensor view = {.dtype = dtype,
                      .rank = (uint8_t)rank,
                      .requires_grad = own.requires_grad,
                      .shape = sizes,
                      .strides = strides,
                      .offset = own.offset,
                      .storage = (sd_storage *)storage};
    const char *fault = check_request(storage, dtype, rank, shape, own.requires_grad);
    for (size_t d = 0; !fault && d < rank; d++) {
        sizes[d] = shape[d];
        strides[d] = own.strides ? own.strides[d] : 0;
    }
    if (!fault && !own.strides && !sd_row_major_strides(sizes, rank, strides))
        fault = "its size overflows";
    if (!fault)
        fault = sd_tensor_check(&view, storage->size);
    if (fault)
        return sd_fail(err, SD_ERR_ARGUMENT, "cannot make the tensor: %s", fault);
    *out = sd_tensor_detach(&view);
    return *out ? SD_OK : sd_fail_memory(err);
}

void sd_tensor_free(sd_tensor *tensor)
{
    if (tensor)
        sd_bytes_release(tensor->storage->bytes);
    free(tensor);
}

sd_dtype sd_tensor_dtype(const sd_tensor *tensor)
{
    return tensor ? tensor->dtype : SD_DTYPE_NONE;
}

size_t sd_tensor_rank(const sd_tensor *tensor)
{
    return tensor ? tensor->rank : 0;
}

const int64_t *sd_tensor_shape(const sd_tensor *tensor)
{
    return tensor ? tensor->shape : NULL;
}

const int64_t *sd_tensor_strides(const sd_tensor *tensor)
{
    return tensor ? tensor->strides : NULL;
}

int64_t sd_tensor_offset(const sd_tensor *tensor)
{
    return tensor ? tensor->offset : 0;
}

uint64_t sd_tensor_count(const sd_tensor *tensor)
{
    return tensor ? tensor->count : 0;
}

bool sd_tensor_requires_grad(const sd_tensor *tensor)
{
    return tensor && tensor->requires_grad;
}

bool sd_tensor_is_conj(const sd_tensor *tensor)
{
    return tensor && tensor->conj;
}

bool sd_tensor_is_neg(const sd_tensor *tensor)
{
    return tensor && tensor->neg;
}

uint64_t sd_tensor_size(const sd_tensor *tensor)
{
    if (!tensor)
        return 0;
    const sd_dtype_info *info = sd_dtype_describe(tensor->dtype);
    return info->per_byte && tensor->storage ? tensor->storage->size : tensor->count * info->size;
}

const char *sd_tensor_device(const sd_tensor *tensor)
{
    if (!tensor)
        return NULL;
    return tensor->storage ? tensor->storage->device.data : "meta";
}

const sd_storage *sd_tensor_storage(const sd_tensor *tensor)
{
    return tensor ? tensor->storage : NULL;
}

const sd_quantization *sd_tensor_quantization(const sd_tensor *tensor)
{
    return tensor && tensor->quantizer ? &tensor->quantizer->summary : NULL;
}
