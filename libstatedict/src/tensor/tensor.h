/* Storages and tensors. Those in a checkpoint live in its arena; those that a caller made stand
 * alone. Either way the bytes behind them are shared by reference count. */
#ifndef SD_TENSOR_TENSOR_H
#define SD_TENSOR_TENSOR_H

#include "io/bytes.h"
#include "numeric/dtype.h"
#include "pickle/graph.h"

#include <statedict/tensor.h>

struct sd_storage {
    sd_bytes *bytes; /* NULL until the format has found them */
    uint64_t size;
    sd_text device;
    sd_text key; /* its name in the file that the checkpoint was read from, or empty */
    _Atomic uint64_t bytes_read; /* see sd_check_when_read() */
    uint32_t index;              /* in its checkpoint */
    sd_dtype class_dtype : 8;    /* of its storage class; SD_DTYPE_NONE for UntypedStorage */
    uint8_t swap_width;          /* of the elements in it */
    bool derived; /* made for a tensor of torch/composite.h, and no storage of the file */
};

/* One mention of a storage in the pickle. */
typedef struct sd_storage_use {
    sd_storage *storage;
    sd_dtype class_dtype;
    uint64_t offset; /* in bytes; a part of the storage only in the oldest legacy files */
    uint64_t size;
    sd_tensor *whole; /* set if the storage itself is a value of the checkpoint */
} sd_storage_use;

typedef struct sd_quantizer {
    sd_quantization summary;
    sd_node *scales; /* each a number, a list or a tensor */
    sd_node *zero_points;
} sd_quantizer;

struct sd_tensor {
    sd_dtype dtype;
    uint8_t rank;
    bool requires_grad : 1;
    bool conj : 1;         /* the values are the stored ones with the imaginary part negated */
    bool neg : 1;          /* the values are the stored ones negated */
    bool plain : 1;        /* this struct says all there is to say, so its call can be made anew */
    bool overexpanded : 1; /* see checkpoint/budget.h */
    int64_t *shape;
    int64_t *strides;
    int64_t offset;
    uint64_t count;
    sd_storage *storage; /* NULL for a meta tensor */
    const sd_quantizer *quantizer;
    const struct sd_composite *composite; /* see layout.h; NULL for most */
    sd_node *node;                        /* NULL if it stands alone */
    const char *fault; /* why it cannot be used; such a checkpoint does not open */
};

/* Sets count, and says what is wrong if the view does not lie within limit bytes; else NULL. */
const char *sd_tensor_check(sd_tensor *tensor, uint64_t limit);

/* The product of the sizes; UINT64_MAX if one is negative, or if it would not fit an int64_t. */
uint64_t sd_count_elements(const int64_t *shape, size_t rank);

/* False if a stride overflows. */
bool sd_row_major_strides(const int64_t *shape, size_t rank, int64_t *strides);

/* For a public function that is given what a failed look-up returned. */
static inline sd_status sd_fail_no_tensor(sd_error *err)
{
    return sd_fail(err, SD_ERR_ARGUMENT, "the tensor is NULL, as it is for a key that is absent");
}

static inline sd_status sd_fail_meta(sd_error *err)
{
    return sd_fail(err, SD_ERR_UNSUPPORTED, "a tensor on the meta device has no data");
}

/* False for a meta tensor. */
static inline bool sd_tensor_has_data(const sd_tensor *tensor)
{
    return tensor->storage != NULL;
}

bool sd_tensor_is_contiguous(const sd_tensor *tensor);

/* Whether its elements are exactly the bytes of its storage, in order. */
bool sd_tensor_fills_storage(const sd_tensor *tensor);

bool sd_tensor_same_shape(const sd_tensor *a, const sd_tensor *b);

/* A copy of a strided tensor that stands alone and keeps its bytes alive, without any quantizer.
 * Free it with sd_tensor_free(). NULL if memory ran out. */
sd_tensor *sd_tensor_detach(const sd_tensor *tensor);

/* A storage that stands alone. It takes over the reference to bytes, which may be NULL after a
 * failed allocation. NULL device means "cpu". */
sd_status sd_storage_from_bytes(sd_storage **out, sd_bytes *bytes, const char *device,
                                sd_error *err);

/* Whether torch.load would understand a tag, such as "cpu" or "cuda:1". */
sd_status sd_check_device_tag(sd_text tag, sd_error *err);

#endif
