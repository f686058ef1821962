/* Storages and tensors. A storage is a range of bytes with a device tag. A tensor is a view of one:
 * a dtype, a shape, strides and an offset. Tied weights are tensors that share a storage. */
#ifndef STATEDICT_TENSOR_H
#define STATEDICT_TENSOR_H

#include <statedict/dtype.h>

SD_BEGIN_DECLS

#define SD_MAX_RANK 64
#define SD_SHA256_SIZE 32

typedef struct sd_storage sd_storage;
typedef struct sd_tensor sd_tensor;

typedef void sd_release_fn(void *context);

typedef struct sd_storage_options {
    size_t struct_size;
    const char *device;     /* the tag to save, such as "cuda:0"; NULL: "cpu" */
    sd_release_fn *release; /* called once nothing uses wrapped or produced bytes */
    void *context;
} sd_storage_options;

/* Uses the caller's host memory without copying. It must stay valid until the storage and every
 * tensor, dictionary and checkpoint given a part of it are freed. After a failure it is still the
 * caller's, and release is not called. */
SD_API sd_status sd_storage_wrap(sd_storage **out, const void *data, size_t size,
                                 const sd_storage_options *options, sd_error *err);

/* Makes a storage from a copy of the data. */
SD_API sd_status sd_storage_copy(sd_storage **out, const void *data, size_t size,
                                 const sd_storage_options *options, sd_error *err);

/* Writes size bytes of a storage, from offset on, into buffer. Returns false after a failure. */
typedef bool sd_produce_fn(void *context, uint64_t offset, void *buffer, size_t size);

/* A storage whose bytes are produced when they are read, so that a save can write a tensor that is
 * larger than memory. produce gets the options' context, and must give the same bytes each time.
 * It is asked for any ranges, in any order, and by several threads at once unless the operation
 * has only one. Its failure gives SD_ERR_IO. */
SD_API sd_status sd_storage_produce(sd_storage **out, sd_produce_fn *produce, uint64_t size,
                                    const sd_storage_options *options, sd_error *err);

/* May be called while tensors still use the storage, since they keep its bytes alive. */
SD_API void sd_storage_free(sd_storage *storage);

SD_API uint64_t sd_storage_size(const sd_storage *storage); /* the size is in bytes */
SD_API const char *sd_storage_device(const sd_storage *storage);

typedef struct sd_tensor_options {
    size_t struct_size;
    const int64_t *strides; /* in elements, one per dimension; NULL: row-major */
    int64_t offset;         /* in elements */
    bool requires_grad;     /* floating-point and complex dtypes only */
} sd_tensor_options;

/* Makes a view, which must lie within the storage. Rank 0 is a scalar. Quantized dtypes are
 * refused, since they need a scale. */
SD_API sd_status sd_tensor_new(sd_tensor **out, const sd_storage *storage, sd_dtype dtype,
                               size_t rank, const int64_t *shape, const sd_tensor_options *options,
                               sd_error *err);

/* These three make a tensor from another without reading it, and the result may outlive that one.
 * Meta, nested and quantized tensors give SD_ERR_UNSUPPORTED.
 *
 * A slice has count indices of one dimension: start, start + step and so on. */
SD_API sd_status sd_tensor_slice(sd_tensor **out, const sd_tensor *tensor, size_t dimension,
                                 uint64_t start, uint64_t count, uint64_t step, sd_error *err);

/* Takes one index of a dimension, which the result lacks. */
SD_API sd_status sd_tensor_select(sd_tensor **out, const sd_tensor *tensor, size_t dimension,
                                  uint64_t index, sd_error *err);

/* A row-major tensor that is converted as it is read, with the bits of PyTorch's Tensor.to(). dtype
 * is the tensor's own, or for real numbers SD_FLOAT16, SD_BFLOAT16, SD_FLOAT32 or SD_FLOAT64.
 * Reading a conversion checks the CRC of the whole storage, once. */
SD_API sd_status sd_tensor_cast(sd_tensor **out, const sd_tensor *tensor, sd_dtype dtype,
                                sd_error *err);

/* Frees a tensor that a call made. The others are lent by their checkpoint or dictionary. */
SD_API void sd_tensor_free(sd_tensor *tensor);

SD_API sd_dtype sd_tensor_dtype(const sd_tensor *tensor);
SD_API size_t sd_tensor_rank(const sd_tensor *tensor);
SD_API const int64_t *sd_tensor_shape(const sd_tensor *tensor);
SD_API const int64_t *sd_tensor_strides(const sd_tensor *tensor); /* strides are in elements */
SD_API int64_t sd_tensor_offset(const sd_tensor *tensor);         /* the offset is in elements */
SD_API uint64_t sd_tensor_count(const sd_tensor *tensor);         /* PyTorch's numel() */
SD_API bool sd_tensor_requires_grad(const sd_tensor *tensor);
SD_API bool sd_tensor_is_parameter(const sd_tensor *tensor); /* a torch.nn.Parameter */

/* Whether the values are the conjugates, or the negatives, of those in the storage. Only a program
 * that reads the storage itself has to ask. */
SD_API bool sd_tensor_is_conj(const sd_tensor *tensor);
SD_API bool sd_tensor_is_neg(const sd_tensor *tensor);

/* The size of a row-major copy in bytes. For quint4x2 and quint2x4, that of the packed storage. */
SD_API uint64_t sd_tensor_size(const sd_tensor *tensor);

/* The device tag: "cpu", "cuda:1", "mps", "meta" and so on. */
SD_API const char *sd_tensor_device(const sd_tensor *tensor);

/* Within one checkpoint or dictionary, tensors that share a storage give the same pointer.
 * NULL for a meta tensor, which has no data. */
SD_API const sd_storage *sd_tensor_storage(const sd_tensor *tensor);

/* Points at the row-major elements in the file's mapping or the caller's memory, for as long as the
 * tensor lives. NULL if they are not there in that form (strided, compressed, big-endian,
 * conjugated, unmapped) or not at a multiple of alignment; sd_array_new() serves every case. Many
 * files align nothing, so pass _Alignof the type that you will read, or 1 for bytes. Reading a
 * truncated file here raises SIGBUS, where the functions below give an error. See also
 * sd_checkpoint_drop_pages(). */
SD_API const void *sd_tensor_data(const sd_tensor *tensor, size_t alignment);

/* Copies the elements out, row-major and in native byte order. size is the room in buffer, at least
 * sd_tensor_size(). Quantized tensors give their stored integers. This and the next three
 * give SD_ERR_CHECKSUM if they complete the reading of a storage that does not match its CRC. The
 * buffer is then filled all the same. */
SD_API sd_status sd_tensor_copy(const sd_tensor *tensor, void *buffer, size_t size, sd_error *err);

/* Copies a part of what sd_tensor_copy() gives, for tensors larger than memory. offset and size are
 * in bytes, and are multiples of the element size. */
SD_API sd_status sd_tensor_read(const sd_tensor *tensor, uint64_t offset, void *buffer, size_t size,
                                sd_error *err);

/* Copies count elements from the row-major index first as float32, rounding to nearest and
 * dequantizing. Complex, float4 and bits dtypes give SD_ERR_UNSUPPORTED: their elements are not
 * one number each. */
SD_API sd_status sd_tensor_read_float32(const sd_tensor *tensor, uint64_t first, float *buffer,
                                        size_t count, sd_error *err);

/* Hashes what sd_tensor_copy() gives, so format, strides and device do not matter. */
SD_API sd_status sd_tensor_sha256(const sd_tensor *tensor, uint8_t digest[SD_SHA256_SIZE],
                                  sd_error *err);

/* How a tensor is stored. The functions above see a sparse tensor as its dense form, which is
 * worked out as it is read, and a nested or jagged one as its part "values". */
typedef enum sd_layout {
    SD_STRIDED = 0,
    SD_SPARSE_COO = 1,
    SD_SPARSE_CSR = 2,
    SD_SPARSE_CSC = 3,
    SD_SPARSE_BSR = 4,
    SD_SPARSE_BSC = 5,
    SD_NESTED = 6,
    SD_JAGGED = 7
} sd_layout;

SD_API sd_layout sd_tensor_layout(const sd_tensor *tensor);

/* "strided", "sparse_coo" and so on; NULL if layout is none of the above. */
SD_API const char *sd_layout_name(sd_layout layout);

/* A sparse, nested or jagged tensor is stored as several tensors. This lends one of them, or NULL
 * past the last. Unless name is NULL, *name says which: "indices", "values" and so on. */
SD_API const sd_tensor *sd_tensor_part(const sd_tensor *tensor, size_t index, const char **name);

/* The dimension in which a jagged tensor's members differ; 0 for any other tensor. */
SD_API int64_t sd_tensor_ragged_dimension(const sd_tensor *tensor);

/* A quantized element stands for (stored - zero_point) * scale. */
typedef struct sd_quantization {
    const char *scheme; /* such as "per_tensor_affine" or "per_channel_affine" */
    int axis;           /* the dimension that indexes channels; -1 if one scale serves all */
    size_t channels;
} sd_quantization;

/* NULL unless the tensor is quantized. */
SD_API const sd_quantization *sd_tensor_quantization(const sd_tensor *tensor);

/* Fills two arrays with one entry for each channel of a quantized tensor. */
SD_API sd_status sd_tensor_read_scales(const sd_tensor *tensor, double *scales, double *zero_points,
                                       sd_error *err);

SD_END_DECLS

#endif
