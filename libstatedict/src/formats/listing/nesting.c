/* How a nested tensor in a listing is divided into its members. */
#include "formats/listing/listing.h"

#include <openssl/evp.h>

static void add_int64(sd_buffer *table, uint64_t number)
{
    uint8_t bytes[sizeof number];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(number >> 8 * i);
    sd_buffer_add(table, bytes, sizeof bytes);
}

/* Members that only "shapes" describes lie one after another, each row-major. */
static bool hash_tables(sd_nesting *nesting, const json_t *shapes)
{
    enum { SHAPES, STRIDES, OFFSETS };
    sd_buffer tables[SD_NESTING_TABLES] = {0};
    uint64_t offset = 0;
    for (size_t i = 0; i < json_array_size(shapes); i++) {
        const json_t *shape = json_array_get(shapes, i);
        size_t rank = sd_min(json_array_size(shape), SD_MAX_RANK);
        uint64_t strides[SD_MAX_RANK];
        uint64_t count = 1;
        for (size_t d = rank; d-- > 0;) {
            strides[d] = count;
            count *= (uint64_t)json_number_value(json_array_get(shape, d));
        }
        for (size_t d = 0; d < rank; d++) {
            add_int64(&tables[SHAPES], (uint64_t)json_number_value(json_array_get(shape, d)));
            add_int64(&tables[STRIDES], strides[d]);
        }
        add_int64(&tables[OFFSETS], offset);
        offset += count;
    }
    bool ok = true;
    for (size_t i = 0; i < SD_NESTING_TABLES; i++) {
        ok = ok && !tables[i].failed &&
             EVP_Digest(tables[i].data, tables[i].size, nesting->tables[i], NULL, EVP_sha256(),
                        NULL);
        sd_buffer_free(&tables[i]);
    }
    return ok;
}

bool sd_listing_nesting(sd_nesting *nesting, const json_t *item, const char **fault)
{
    const json_t *parts = json_object_get(item, "parts");
    if (!json_is_null(json_object_get(item, "shape")))
        return true;
    if (json_array_size(parts) == 0)
        return hash_tables(nesting, json_object_get(item, "shapes"));
    /* The first part holds the values. */
    for (size_t i = 1; i < json_array_size(parts); i++) {
        const json_t *sha256 = json_object_get(json_array_get(parts, i), "sha256");
        if (i > SD_NESTING_TABLES || !sd_listing_digest(sha256, nesting->tables[i - 1])) {
            *fault = "its \"parts\" are not those of a nested tensor, each with a \"sha256\"";
            return false;
        }
    }
    return true;
}
