#include "tensor/hash_only.h"

#include "torch/composite.h"
#include "view/view.h"

#include <math.h>

/* The room that a listing gives to the description of a key, with its NUL. */
enum { DESCRIPTION_SIZE = 201 };

typedef struct hash_only_bytes {
    sd_bytes bytes;
    bool hashed;
    sd_tensor_hashes hashes;
} hash_only_bytes;

sd_status sd_fail_listing(sd_error *err, const char *name)
{
    sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: is a listing, which has no tensor data", name);
    sd_advise(err, "Use the checkpoint that it was made from.");
    return SD_ERR_UNSUPPORTED;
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

bool sd_tensor_is_hash_only(const sd_tensor *tensor)
{
    return tensor->storage && tensor->storage->bytes->ops == &hash_only_ops;
}

sd_status sd_recorded_sha256(const sd_tensor *tensor, uint8_t digest[SD_SHA256_SIZE], sd_error *err)
{
    const hash_only_bytes *listed = (const hash_only_bytes *)tensor->storage->bytes;
    const char *name = sd_bytes_origin(&listed->bytes);
    /* A caller may have made another view of the storage, which the hash does not describe. */
    if (!sd_tensor_is_contiguous(tensor) || sd_tensor_size(tensor) != listed->bytes.size)
        return sd_fail_listing(err, name);
    if (!listed->hashed) {
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: the listing has no hashes, so its values are unknown", name);
        sd_advise(err, "Make it again with: sd-load CHECKPOINT --json --hash");
        return SD_ERR_UNSUPPORTED;
    }
    memcpy(digest, listed->hashes.values, SD_SHA256_SIZE);
    return SD_OK;
}

sd_status sd_tensor_nesting(sd_nesting *out, const sd_tensor *tensor, sd_error *err)
{
    *out = (sd_nesting){0};
    if (sd_tensor_is_hash_only(tensor)) {
        uint8_t unused[SD_SHA256_SIZE];
        *out = ((const hash_only_bytes *)tensor->storage->bytes)->hashes.nesting;
        return sd_recorded_sha256(tensor, unused, err);
    }
    if (!sd_is_nested(tensor) || !sd_tensor_has_data(tensor))
        return SD_OK;
    sd_status status = SD_OK;
    for (size_t i = 1; i < tensor->composite->part_count && status == SD_OK; i++)
        status = sd_tensor_sha256(tensor->composite->parts[i], out->tables[i - 1], err);
    return status;
}

/* Unlike a pickle, JSON has no place for surrogates. */
static bool fits_json(sd_text text)
{
    for (uint32_t code = 0; text.size > 0;) {
        size_t size = sd_utf8_decode(text, &code);
        if (size == 0 || (code >= 0xd800 && code <= 0xdfff))
            return false;
        text = sd_text_from(text, size);
    }
    return true;
}

sd_node *sd_listed_key(sd_graph *graph, const sd_node *key)
{
    const sd_node *plain = sd_plain(key);
    if (sd_is_string(plain) && fits_json(plain->text))
        return sd_make_text(graph, SD_NODE_STRING, plain->text);
    if (sd_is_string(plain)) {
        const char *escaped = sd_arena_escaped(&graph->arena, plain->text);
        return escaped ? sd_adopt_text(graph, SD_NODE_STRING, escaped, strlen(escaped)) : NULL;
    }
    if (plain->kind == SD_NODE_NONE)
        return sd_make_none(graph);
    if (plain->kind == SD_NODE_BOOL)
        return sd_make_bool(graph, plain->integer != 0);
    if (plain->kind == SD_NODE_INT)
        return sd_make_int(graph, plain->integer);
    if (plain->kind == SD_NODE_FLOAT && isfinite(plain->real))
        return sd_make_float(graph, plain->real);
    char text[DESCRIPTION_SIZE];
    return sd_make_string(graph, sd_value_describe(key, text, sizeof text));
}
