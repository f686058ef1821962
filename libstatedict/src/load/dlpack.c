/* Hands tensors over by DLPack. The structs below have the layout of its version 1.1. */
#include "device/resident.h"
#include "tensor/layout.h"

#include <statedict/array.h>
#include <statedict/device.h>

enum { ON_CPU = 1, ON_CUDA = 2 };
enum { READ_ONLY = 1, COPIED = 2 };

typedef struct dl_tensor {
    void *data;
    int32_t device_type;
    int32_t device;
    int32_t rank;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides;
    uint64_t byte_offset;
} dl_tensor;

struct DLManagedTensor {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct DLManagedTensor *self);
};

struct DLManagedTensorVersioned {
    uint32_t version[2];
    void *context;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    dl_tensor tensor;
};

typedef struct exported {
    struct DLManagedTensorVersioned versioned;
    struct DLManagedTensor legacy;
    sd_array *array;     /* on the host */
    sd_tensor *resident; /* or on a GPU */
} exported;

static void destroy(exported *self)
{
    sd_array_free(self->array);
    sd_tensor_free(self->resident);
    free(self);
}

static void delete_versioned(struct DLManagedTensorVersioned *self)
{
    destroy(self->context);
}

static void delete_legacy(struct DLManagedTensor *self)
{
    destroy(self->context);
}

/* -1 if DLPack has no code for it. */
static int code_of(sd_dtype dtype)
{
    static const struct {
        sd_dtype dtype;
        int code;
    } codes[] = {{SD_INT8, 0},
                 {SD_INT16, 0},
                 {SD_INT32, 0},
                 {SD_INT64, 0},
                 {SD_UINT8, 1},
                 {SD_UINT16, 1},
                 {SD_UINT32, 1},
                 {SD_UINT64, 1},
                 {SD_FLOAT16, 2},
                 {SD_FLOAT32, 2},
                 {SD_FLOAT64, 2},
                 {SD_BFLOAT16, 4},
                 {SD_COMPLEX32, 5},
                 {SD_COMPLEX64, 5},
                 {SD_COMPLEX128, 5},
                 {SD_BOOL, 6},
                 {SD_FLOAT8_E4M3FN, 10},
                 {SD_FLOAT8_E4M3FNUZ, 11},
                 {SD_FLOAT8_E5M2, 12},
                 {SD_FLOAT8_E5M2FNUZ, 13},
                 {SD_FLOAT8_E8M0FNU, 14},
                 {SD_FLOAT4_E2M1FN_X2, 17}};
    for (size_t i = 0; i < SD_COUNT_OF(codes); i++) {
        if (codes[i].dtype == dtype)
            return codes[i].code;
    }
    return -1;
}

static sd_status locate(exported *self, const sd_tensor *tensor, const sd_array_options *options,
                        sd_error *err)
{
    dl_tensor *shown = &self->versioned.tensor;
    int gpu;
    const void *on_gpu = sd_tensor_device_data(tensor, &gpu);
    if (on_gpu && options->dtype == tensor->dtype &&
        (options->strided || sd_tensor_is_contiguous(tensor))) {
        self->resident = sd_tensor_detach(tensor);
        if (!self->resident)
            return sd_fail_memory(err);
        *shown = (dl_tensor){(void *)on_gpu, ON_CUDA, gpu, .shape = self->resident->shape,
                             .strides = self->resident->strides};
        return SD_OK;
    }
    sd_status status = sd_array_new(&self->array, tensor, options, err);
    if (status != SD_OK)
        return status;
    const sd_array *array = self->array;
    *shown = (dl_tensor){array->data, ON_CPU, .shape = array->shape, .strides = array->strides};
    self->versioned.flags = array->is_copy ? COPIED : options->writable ? 0 : READ_ONLY;
    return SD_OK;
}

static sd_status hand_over(exported **out, const sd_tensor *tensor, const sd_array_options *options,
                           bool writable, sd_error *err)
{
    *out = NULL;
    sd_array_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    if (!tensor)
        return sd_fail_no_tensor(err);
    own.struct_size = sizeof own;
    own.writable |= writable;
    own.dtype = own.dtype ? own.dtype : tensor->dtype;
    if (code_of(own.dtype) < 0 || sd_is_nested(tensor))
        return sd_fail(err, SD_ERR_UNSUPPORTED, "DLPack cannot describe a tensor that is %s",
                       sd_is_nested(tensor)       ? "nested"
                       : sd_dtype_name(own.dtype) ? sd_dtype_name(own.dtype)
                                                  : "of no dtype");
    exported *self = calloc(1, sizeof *self);
    if (!self)
        return sd_fail_memory(err);
    self->versioned = (struct DLManagedTensorVersioned){{1, 1}, self, .deleter = delete_versioned};
    sd_status status = locate(self, tensor, &own, err);
    if (status != SD_OK) {
        destroy(self);
        return status;
    }
    dl_tensor *shown = &self->versioned.tensor;
    shown->rank = tensor->rank;
    shown->code = (uint8_t)code_of(own.dtype);
    shown->lanes = own.dtype == SD_FLOAT4_E2M1FN_X2 ? 2 : 1;
    shown->bits = (uint8_t)(8 * sd_dtype_size(own.dtype) / shown->lanes);
    self->legacy = (struct DLManagedTensor){*shown, self, delete_legacy};
    *out = self;
    return SD_OK;
}

sd_status sd_tensor_to_dlpack(struct DLManagedTensorVersioned **out, const sd_tensor *tensor,
                              const sd_array_options *options, sd_error *err)
{
    exported *self;
    sd_status status = hand_over(&self, tensor, options, false, err);
    *out = self ? &self->versioned : NULL;
    return status;
}

sd_status sd_tensor_to_legacy_dlpack(struct DLManagedTensor **out, const sd_tensor *tensor,
                                     const sd_array_options *options, sd_error *err)
{
    exported *self;
    sd_status status = hand_over(&self, tensor, options, true, err);
    *out = self ? &self->legacy : NULL;
    return status;
}

void sd_dlpack_free(struct DLManagedTensorVersioned *tensor)
{
    if (tensor)
        tensor->deleter(tensor);
}

void sd_legacy_dlpack_free(struct DLManagedTensor *tensor)
{
    if (tensor)
        tensor->deleter(tensor);
}
