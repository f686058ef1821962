/* Tensors that are known only from a listing. Their storage has a size and a device, and perhaps
 * the hash of its values, but every attempt to read it fails with an error that says why. */
#ifndef SD_TENSOR_HASH_ONLY_H
#define SD_TENSOR_HASH_ONLY_H

#include "tensor/tensor.h"

enum { SD_NESTING_TABLES = 3 };

/* A nested tensor's hash covers only its flat buffer. These are the hashes of the other parts,
 * which divide that buffer. They are zero for any other tensor. */
typedef struct sd_nesting {
    uint8_t tables[SD_NESTING_TABLES][SD_SHA256_SIZE];
} sd_nesting;

typedef struct sd_tensor_hashes {
    uint8_t values[SD_SHA256_SIZE];
    sd_nesting nesting;
    bool nonfinite; /* a listing says so of running statistics only */
} sd_tensor_hashes;

/* hashes may be NULL. NULL if memory ran out. */
sd_bytes *sd_hash_only_bytes(sd_source *source, uint64_t size, const sd_tensor_hashes *hashes);

/* For a tensor that is listed or real. It fails if a listing has no hashes. */
sd_status sd_tensor_nesting(sd_nesting *out, const sd_tensor *tensor, sd_error *err);

/* NULL unless the tensor is known only from a listing. They are zero if that has none. */
const sd_tensor_hashes *sd_recorded_hashes(const sd_tensor *tensor);

static inline bool sd_tensor_is_hash_only(const sd_tensor *tensor)
{
    return sd_recorded_hashes(tensor) != NULL;
}

/* What sd_tensor_sha256() gives for a listed tensor. It fails if the listing has no hashes. */
sd_status sd_recorded_sha256(const sd_tensor *tensor, uint8_t digest[SD_SHA256_SIZE],
                             sd_error *err);

/* "name: is a listing, which has no tensor data", with advice. */
sd_status sd_fail_listing(sd_error *err, const char *name);

#endif
