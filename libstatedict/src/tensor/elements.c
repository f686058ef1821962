#include "tensor/elements.h"

#include "tensor/gather.h"
#include "tensor/hash_only.h"
#include "tensor/layout.h"

#include <inttypes.h>
#include <openssl/evp.h>

enum { MEGABYTE = 1 << 20, SMALLEST_TILE = 4 * MEGABYTE, LARGEST_TILE = 14 * MEGABYTE };

static bool is_packed(const sd_tensor *tensor)
{
    return sd_dtype_describe(tensor->dtype)->per_byte != 0;
}

static bool is_one_run(const sd_tensor *tensor)
{
    return is_packed(tensor) || sd_tensor_is_contiguous(tensor);
}

static uint64_t run_start(const sd_tensor *tensor)
{
    bool from_start = is_packed(tensor) || tensor->count == 0;
    return from_start ? 0 : (uint64_t)tensor->offset * sd_dtype_size(tensor->dtype);
}

uint64_t sd_stored_size(const sd_tensor *tensor)
{
    if (sd_is_sparse(tensor) && tensor->composite)
        tensor = tensor->composite->parts[tensor->composite->part_count - 1];
    return tensor->storage->size;
}

sd_status sd_check_expansion(const sd_tensor *tensor, sd_error *err)
{
    if (!tensor->overexpanded)
        return SD_OK;
    return sd_fail_with(err, SD_CAUSE_MAX_EXPANSION,
                        "%s: its tensors expand too far: one makes %" PRIu64
                        " bytes of the %" PRIu64 " that are stored",
                        sd_bytes_origin(tensor->storage->bytes), sd_tensor_size(tensor),
                        sd_stored_size(tensor));
}

sd_elements sd_elements_open(const sd_tensor *tensor, uint64_t start, uint64_t end)
{
    return (sd_elements){.tensor = tensor,
                         .cursor.bytes = tensor->storage ? tensor->storage->bytes : NULL,
                         .position = start,
                         .end = end};
}

void sd_elements_seek(sd_elements *elements, uint64_t position)
{
    if (position < elements->tile_start)
        elements->tile_start = elements->tile_end = 0;
    elements->position = position;
}

void sd_elements_close(sd_elements *elements)
{
    sd_cursor_close(&elements->cursor);
    free(elements->tile);
    elements->tile = NULL;
}

static bool is_transposed(const sd_tensor *tensor)
{
    return tensor->rank > 1 && tensor->strides[tensor->rank - 1] > 1;
}

/* A tile of a transposed matrix takes one read for each element of a row. So it has enough rows to
 * make those reads long, and no part of a row, which would double their number. */
static size_t tile_size(const sd_tensor *tensor)
{
    enum { READS_PER_MEGABYTE = 256 };
    uint64_t reads = is_transposed(tensor) ? (uint64_t)tensor->shape[tensor->rank - 1] : 0;
    return sd_max(SMALLEST_TILE,
                  sd_min(reads / READS_PER_MEGABYTE, LARGEST_TILE / MEGABYTE) * MEGABYTE);
}

static size_t tile_unit(const sd_tensor *tensor)
{
    size_t width = sd_dtype_size(tensor->dtype);
    uint64_t row = is_transposed(tensor) ? (uint64_t)tensor->shape[tensor->rank - 1] * width : 0;
    return row > 0 && row <= SD_BLOCK_SIZE ? row : width;
}

static size_t tile_room(const sd_tensor *tensor)
{
    return sd_min(sd_tensor_size(tensor), tile_size(tensor) + 2 * tile_unit(tensor));
}

size_t sd_elements_memory(const sd_tensor *tensor)
{
    size_t own = is_one_run(tensor) ? 0 : tile_room(tensor) + SD_BLOCK_SIZE;
    return own + (tensor->storage ? tensor->storage->bytes->read_memory : 0);
}

bool sd_elements_divisible(const sd_tensor *tensor)
{
    return !tensor->storage || !tensor->storage->bytes->sequential;
}

static sd_status collect(sd_elements *e, uint64_t start, void *buffer, size_t size, sd_error *err)
{
    size_t width = sd_dtype_size(e->tensor->dtype);
    return sd_gather(e->tensor, &e->cursor, start / width, size / width, buffer, err);
}

static sd_status load_tile(sd_elements *e, uint64_t at, size_t ahead, sd_error *err)
{
    size_t unit = tile_unit(e->tensor);
    uint64_t start = at - at % unit;
    uint64_t end = (at + ahead + unit - 1) / unit * unit;
    if (!e->tile)
        e->tile = malloc(tile_room(e->tensor));
    sd_status status = e->tile ? collect(e, start, e->tile, end - start, err) : sd_fail_memory(err);
    e->tile_start = status == SD_OK ? start : 0;
    e->tile_end = status == SD_OK ? end : 0;
    return status;
}

static sd_status read_scattered(sd_elements *e, uint8_t *buffer, size_t size, sd_error *err)
{
    for (uint64_t at = e->position, stop = at + size; at < stop;) {
        if (at >= e->tile_end) {
            size_t ahead = sd_min(e->end - at, tile_size(e->tensor));
            if (stop - at >= ahead)
                return collect(e, at, buffer, stop - at, err);
            sd_status status = load_tile(e, at, ahead, err);
            if (status != SD_OK)
                return status;
        }
        size_t part = sd_min(stop, e->tile_end) - at;
        memcpy(buffer, e->tile + (at - e->tile_start), part);
        buffer += part;
        at += part;
    }
    return SD_OK;
}

static void apply_signs(const sd_tensor *tensor, uint8_t *data, size_t size)
{
    const sd_dtype_info *info = sd_dtype_describe(tensor->dtype);
    size_t width = sd_dtype_size(info->scalar);
    for (size_t i = 0; i < size / width; i++, data += width) {
        bool imaginary = info->family == SD_FAMILY_COMPLEX && i % 2 == 1;
        if (tensor->neg == (imaginary && tensor->conj))
            continue;
        if (info->family == SD_FAMILY_INTEGER) {
            uint64_t negated = 0 - sd_load_le(data, width);
            memcpy(data, &negated, width);
        } else {
            data[width - 1] ^= 0x80;
        }
    }
}

sd_status sd_elements_next(sd_elements *elements, void *buffer, size_t size, sd_error *err)
{
    const sd_tensor *tensor = elements->tensor;
    if (!tensor->storage)
        return sd_fail_meta(err);
    if (tensor->overexpanded)
        return sd_check_expansion(tensor, err);
    sd_status status = is_one_run(tensor) ? sd_cursor_read(&elements->cursor,
                                                           run_start(tensor) + elements->position,
                                                           buffer, size, err)
                                          : read_scattered(elements, buffer, size, err);
    if (status != SD_OK)
        return status;
    elements->position += size;
    if (tensor->storage->bytes->big_endian)
        sd_swap_bytes(buffer, size, sd_dtype_swap_width(tensor->dtype));
    if (tensor->conj || tensor->neg)
        apply_signs(tensor, buffer, size);
    return SD_OK;
}

void sd_elements_sum_into(sd_elements *elements, sd_sum *sum)
{
    const sd_bytes *bytes = elements->cursor.bytes;
    if (bytes && bytes->has_crc && !bytes->read_through && is_one_run(elements->tensor) &&
        sd_tensor_size(elements->tensor) == bytes->size)
        elements->cursor.sum = sum;
}

sd_status sd_check_when_read(const sd_tensor *tensor, uint64_t size, sd_sum sum, sd_error *err)
{
    sd_storage *storage = tensor->storage;
    if (!storage || !storage->bytes->has_crc || storage->bytes->read_through || size == 0)
        return SD_OK;
    if (sum.size == storage->bytes->size)
        return sd_bytes_accept(storage->bytes, sum.crc, err);
    return atomic_fetch_add(&storage->bytes_read, size) + size < storage->bytes->size
               ? SD_OK
               : sd_bytes_verify(storage->bytes, NULL, err);
}

sd_status sd_elements_hash(const sd_tensor *tensor, void *block, sd_work *work,
                           uint8_t digest[SD_SHA256_SIZE], sd_error *err)
{
    if (sd_tensor_is_hash_only(tensor))
        return sd_recorded_sha256(tensor, digest, err);
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool hashed = hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL);
    sd_elements elements = sd_elements_open(tensor, 0, sd_tensor_size(tensor));
    sd_sum sum = {0};
    sd_elements_sum_into(&elements, &sum);
    sd_status status;
    do {
        size_t size = sd_min(elements.end - elements.position, SD_BLOCK_SIZE);
        status = sd_elements_next(&elements, block, size, err);
        if (status == SD_OK) {
            hashed = hashed && EVP_DigestUpdate(hash, block, size);
            status = sd_work_advance(work, size, err);
        }
    } while (status == SD_OK && hashed && elements.position < elements.end);
    if (status == SD_OK && !(hashed && EVP_DigestFinal_ex(hash, digest, NULL)))
        status = sd_fail(err, SD_ERR_MEMORY, "libcrypto could not compute a SHA-256");
    sd_elements_close(&elements);
    EVP_MD_CTX_free(hash);
    return status == SD_OK ? sd_check_when_read(tensor, elements.end, sum, err) : status;
}

sd_status sd_same_elements(bool *same, const sd_tensor *a, const sd_tensor *b, sd_error *err)
{
    enum { HALF = SD_BLOCK_SIZE / 2 };
    *same = a->dtype == b->dtype && sd_tensor_same_shape(a, b) && !a->storage == !b->storage;
    if (!*same || !a->storage)
        return SD_OK;
    uint8_t *block = malloc(SD_BLOCK_SIZE);
    sd_elements x = sd_elements_open(a, 0, sd_tensor_size(a));
    sd_elements y = sd_elements_open(b, 0, sd_tensor_size(b));
    sd_status status = block ? SD_OK : sd_fail_memory(err);
    while (status == SD_OK && *same && x.position < x.end) {
        size_t size = sd_min(x.end - x.position, HALF);
        status = sd_elements_next(&x, block, size, err);
        if (status == SD_OK)
            status = sd_elements_next(&y, block + HALF, size, err);
        *same = status == SD_OK && memcmp(block, block + HALF, size) == 0;
    }
    sd_elements_close(&x);
    sd_elements_close(&y);
    free(block);
    return status;
}

const void *sd_tensor_data(const sd_tensor *tensor, size_t alignment)
{
    if (!sd_tensor_storage(tensor) || !is_one_run(tensor) || tensor->conj || tensor->neg)
        return NULL;
    const sd_bytes *bytes = tensor->storage->bytes;
    const uint8_t *memory = sd_bytes_memory(bytes);
    if (!memory || (bytes->big_endian && sd_dtype_swap_width(tensor->dtype) > 1))
        return NULL;
    memory += run_start(tensor);
    return alignment > 1 && (uintptr_t)memory % alignment != 0 ? NULL : memory;
}
