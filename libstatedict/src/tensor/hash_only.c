#include "tensor/hash_only.h"

#include "tensor/layout.h"

typedef struct hash_only_bytes {
    sd_bytes bytes;
    bool hashed;
    sd_tensor_hashes hashes;
} hash_only_bytes;

sd_status sd_fail_listing(sd_error *err, const char *name)
{
    return sd_fail_with(err, SD_CAUSE_LISTING, "%s: is a listing, which has no tensor data", name);
}

static sd_status refuse_to_read(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size,
                                sd_error *err)
{
    (void)offset, (void)buffer, (void)size;
    return sd_fail_listing(err, sd_bytes_origin(cursor->bytes));
}

static const sd_bytes_ops hash_only_ops = {.read = refuse_to_read};

sd_bytes *sd_hash_only_bytes(sd_source *source, uint64_t size, const sd_tensor_hashes *hashes)
{
    hash_only_bytes *listed =
        (hash_only_bytes *)sd_bytes_new(sizeof *listed, &hash_only_ops, source, size);
    if (listed && hashes) {
        listed->hashed = true;
        listed->hashes = *hashes;
    }
    return listed ? &listed->bytes : NULL;
}

const sd_tensor_hashes *sd_recorded_hashes(const sd_tensor *tensor)
{
    const sd_bytes *bytes = tensor->storage ? tensor->storage->bytes : NULL;
    return bytes && bytes->ops == &hash_only_ops ? &((const hash_only_bytes *)bytes)->hashes : NULL;
}

sd_status sd_recorded_sha256(const sd_tensor *tensor, uint8_t digest[SD_SHA256_SIZE], sd_error *err)
{
    const hash_only_bytes *listed = (const hash_only_bytes *)tensor->storage->bytes;
    const char *name = sd_bytes_origin(&listed->bytes);
    /* A caller may have made another view of the storage, which the hash does not describe. */
    if (!sd_tensor_is_contiguous(tensor) || sd_tensor_size(tensor) != listed->bytes.size)
        return sd_fail_listing(err, name);
    if (!listed->hashed)
        return sd_fail_with(err, SD_CAUSE_NO_HASHES,
                            "%s: the listing has no hashes, so its values are unknown", name);
    memcpy(digest, listed->hashes.values, SD_SHA256_SIZE);
    return SD_OK;
}

sd_status sd_tensor_nesting(sd_nesting *out, const sd_tensor *tensor, sd_error *err)
{
    *out = (sd_nesting){0};
    if (sd_tensor_is_hash_only(tensor)) {
        uint8_t unused[SD_SHA256_SIZE];
        *out = sd_recorded_hashes(tensor)->nesting;
        return sd_recorded_sha256(tensor, unused, err);
    }
    if (!sd_is_nested(tensor) || !sd_tensor_has_data(tensor))
        return SD_OK;
    sd_status status = SD_OK;
    for (size_t i = 1; i < tensor->composite->part_count && status == SD_OK; i++)
        status = sd_tensor_sha256(tensor->composite->parts[i], out->tables[i - 1], err);
    return status;
}
