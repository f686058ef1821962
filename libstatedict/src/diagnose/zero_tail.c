/* A crash, or a download that reserved its space first, leaves a file of the right size that ends
 * in zeros. Without checksums only the place where they begin tells them from saved zeros: a bias
 * or a padding row begins with a tensor or a row, and lost data wherever the writing stopped. */
#include "diagnose/diagnosis.h"

#include <inttypes.h>

enum {
    SHORTEST_TAIL = 64,
    SHORTEST_INTEGER_TAIL = 4096, /* masks and padded token lists end in zeros all the time */
    SAMPLE_SIZE = 1024,
    WINDOW = 64 << 10,
};

/* One file, and the tensor in which its final zeros begin. */
typedef struct tail {
    const sd_source *source;
    uint64_t start;
    const sd_tensor *first;
    bool suspicious;
    bool reached; /* by a storage without a checksum */
} tail;

typedef SD_VECTOR(tail) tails;

static sd_status measure(tail *t, sd_error *err)
{
    uint8_t window[WINDOW];
    t->start = t->source->size;
    for (size_t wanted = SHORTEST_TAIL; t->start > 0; wanted = WINDOW) {
        size_t size = sd_min(t->start, wanted);
        sd_status status = sd_source_read(t->source, t->start - size, window, size, err);
        if (status != SD_OK)
            return status;
        size_t left = window[0] == 0 && memcmp(window, window + 1, size - 1) == 0 ? 0 : size;
        while (left > 0 && window[left - 1] == 0)
            left--;
        t->start -= size - left;
        if (left > 0)
            break;
    }
    return SD_OK;
}

/* *out is NULL for a storage that has a checksum, or does not reach the zeros. */
static sd_status tail_of(tail **out, tails *all, const sd_storage *storage, sd_error *err)
{
    const sd_bytes *bytes = storage && !storage->derived ? storage->bytes : NULL;
    *out = NULL;
    if (!bytes || bytes->ops || bytes->has_crc || bytes->size == 0)
        return SD_OK;
    size_t index = all->count;
    while (index > 0 && all->items[index - 1].source != bytes->source)
        index--;
    sd_status status = SD_OK;
    if (index == 0) {
        if (!SD_PUSH(all, (tail){.source = bytes->source}))
            return sd_fail_memory(err);
        index = all->count;
        status = measure(&all->items[index - 1], err);
    }
    tail *t = &all->items[index - 1];
    if (t->source->size - t->start >= SHORTEST_TAIL && bytes->offset + bytes->size > t->start)
        *out = t;
    return status;
}

/* Whether zeros are rare among the elements before this offset in the storage. */
static sd_status is_dense_before(bool *dense, const sd_tensor *tensor, uint64_t end, sd_error *err)
{
    uint8_t sample[SAMPLE_SIZE];
    static const uint8_t zero[16];
    size_t width = sd_dtype_size(tensor->dtype);
    size_t size = sd_min(end, sizeof sample);
    sd_status status = sd_bytes_read(tensor->storage->bytes, end - size, sample, size, err);
    size_t zeros = 0;
    for (size_t at = 0; at < size && status == SD_OK; at += width)
        zeros += memcmp(sample + at, zero, width) == 0;
    *dense = 8 * zeros * width <= size;
    return status;
}

static sd_status judge(tail *t, sd_error *err)
{
    const sd_tensor *tensor = t->first;
    const sd_bytes *bytes = tensor->storage->bytes;
    uint64_t width = sd_dtype_size(tensor->dtype);
    uint64_t kept = (t->start - bytes->offset + width - 1) / width * width;
    /* The upper bytes of a last number are often zero. */
    if (kept >= bytes->size)
        return SD_OK;
    bool spills = t->source->size - (bytes->offset + bytes->size) >= SHORTEST_TAIL;
    bool integer = sd_dtype_describe(tensor->dtype)->family == SD_FAMILY_INTEGER;
    uint64_t row = tensor->rank > 1 ? (uint64_t)tensor->strides[0] * width : 0;
    bool at_row = row > width && kept % row == 0 && t->start % SHORTEST_INTEGER_TAIL != 0;
    if (!spills && (at_row || (integer && bytes->size - kept < SHORTEST_INTEGER_TAIL)))
        return SD_OK;
    return is_dense_before(&t->suspicious, tensor, kept, err);
}

static void note(sd_diagnosis *d, const tail *t)
{
    sd_salvage_note(d->checkpoint, t->source,
                    t->suspicious ? SD_DAMAGE_STRUCTURE : SD_DAMAGE_REMARK,
                    "it ends in %" PRIu64 " zero bytes%s", t->source->size - t->start,
                    t->suspicious ? ", which begin in the middle of a tensor"
                                  : "; no checksum tells whether they were saved so");
}

static sd_status find_tails(tails *all, const sd_nodes *nodes, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < nodes->count && status == SD_OK; i++) {
        const sd_tensor *tensor = sd_node_tensor(nodes->items[i]);
        tail *t = NULL;
        if (tensor && !tensor->fault)
            status = tail_of(&t, all, tensor->storage, err);
        if (t && tensor->storage->bytes->offset < t->start)
            t->first = tensor;
        if (t)
            t->reached = true;
    }
    return status;
}

sd_status sd_judge_zero_tails(sd_diagnosis *diagnosis, const sd_nodes *nodes, sd_error *err)
{
    const sd_checkpoint *checkpoint = diagnosis->checkpoint;
    tails all = {0};
    sd_status status = find_tails(&all, nodes, err);
    for (size_t i = 0; i < all.count && status == SD_OK; i++) {
        tail *t = &all.items[i];
        if (t->first)
            status = judge(t, err);
        if (t->reached)
            note(diagnosis, t);
    }
    for (size_t i = 0; i < checkpoint->storages.count && status == SD_OK; i++) {
        tail *t;
        status = tail_of(&t, &all, checkpoint->storages.items[i], err);
        if (t && t->suspicious && diagnosis->defects[i].kind != SD_DAMAGE_LOST)
            diagnosis->defects[i] =
                (sd_defect){SD_DAMAGE_DOUBTFUL, "it reaches into the zeros at the end of the file"};
    }
    free(all.items);
    return status;
}
