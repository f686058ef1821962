/* Get at a tensor's elements in memory, whatever the file makes of them. They are copied only where
 * they must be: if they are compressed, computed, big-endian, misaligned or out of order.
 *
 *     sd_array *bias;
 *     if (sd_array_new(&bias, sd_dict_find(weights, "fc.bias"), NULL, &err) == SD_OK)
 *         use(bias->data, bias->size);
 *     sd_array_free(bias); */
#ifndef STATEDICT_ARRAY_H
#define STATEDICT_ARRAY_H

#include <statedict/checkpoint.h>

/* DLPack's own header defines these. */
struct DLManagedTensor;
struct DLManagedTensorVersioned;

SD_BEGIN_DECLS

typedef struct sd_array_options {
    size_t struct_size;
    sd_dtype dtype;   /* convert as sd_tensor_cast() does; SD_DTYPE_NONE keeps the tensor's */
    size_t alignment; /* a power of 2 up to 4,096; 0 means the size of an element */
    bool check;       /* check the CRC of the tensor's storage, unless that was done before */
    bool writable;    /* writes then reach neither the file nor any other array */
    bool strided;     /* accept the tensor's own strides; otherwise the elements are row-major */
    const sd_work_options *work;
} sd_array_options;

typedef struct sd_array {
    void *data;    /* the first element; never NULL, and read-only unless writable was asked for */
    uint64_t size; /* in bytes, from there to the end of the last element */
    sd_dtype dtype;
    size_t rank;
    const int64_t *shape;
    const int64_t *strides; /* in elements */
    /* Otherwise data lies in the caller's memory, or in a mapping of the file. The file must then
     * not be overwritten or truncated while the array is in use; replacing it is harmless. */
    bool is_copy;
} sd_array;

/* The array may outlive the tensor and its checkpoint. A quantized tensor gives its stored
 * integers, and a sparse one its dense form. */
SD_API sd_status sd_array_new(sd_array **out, const sd_tensor *tensor,
                              const sd_array_options *options, sd_error *err);
SD_API void sd_array_free(sd_array *array);

/* The same as a DLPack tensor, which its deleter frees. A tensor on a GPU stays there unless it has
 * to be converted, and is then never copied, so writes reach every tensor on its storage.
 * SD_ERR_UNSUPPORTED for a nested tensor, and for a dtype that DLPack lacks, such as qint8. */
SD_API sd_status sd_tensor_to_dlpack(struct DLManagedTensorVersioned **out, const sd_tensor *tensor,
                                     const sd_array_options *options, sd_error *err);

/* For a consumer from before DLPack 1.0. It cannot be told not to write, so this is writable. */
SD_API sd_status sd_tensor_to_legacy_dlpack(struct DLManagedTensor **out, const sd_tensor *tensor,
                                            const sd_array_options *options, sd_error *err);

/* Each calls the deleter, for a program that has no DLPack header. */
SD_API void sd_dlpack_free(struct DLManagedTensorVersioned *tensor);
SD_API void sd_legacy_dlpack_free(struct DLManagedTensor *tensor);

typedef struct sd_copy_options {
    size_t struct_size;
    bool unchecked; /* leave out the check of CRCs */
    const sd_work_options *work;
} sd_copy_options;

/* Copies whole storages of a checkpoint into the caller's buffers, in native byte order. This is
 * the fastest way to load many tensors, and the one that keeps their sharing. It uses several
 * threads, and checks the CRCs on the way. Each buffer has room for sd_storage_size(). */
SD_API sd_status sd_checkpoint_copy_storages(const sd_checkpoint *checkpoint,
                                             const sd_storage *const *storages,
                                             void *const *buffers, size_t count,
                                             const sd_copy_options *options, sd_error *err);

SD_END_DECLS

#endif
