#include "query/zero_tail.h"

#include "tensor/lazy/computed.h"

enum {
    SHORTEST_TAIL = 64,
    SHORTEST_INTEGER_TAIL = 4096, /* masks and padded token lists end in zeros all the time */
    SHORTEST_INNER_ROW = 32,      /* elements; shorter ones would start almost anywhere */
    SECTOR = 512,
    PAGE = 4096,
    SAMPLE_SIZE = 1024,
    WINDOW = 64 << 10,
};

static bool is_unchecked_range(const sd_bytes *bytes)
{
    return bytes && !bytes->ops && !bytes->has_crc && !bytes->origin && bytes->size > 0;
}

bool sd_zero_tail_covers(const sd_zero_tail *tail, const sd_bytes *bytes)
{
    return is_unchecked_range(bytes) && bytes->source == tail->source &&
           bytes->offset + bytes->size > tail->start;
}

static sd_zero_tail *tail_in(const sd_zero_tails *tails, const sd_source *source)
{
    for (size_t i = tails->count; i > 0; i--) {
        if (tails->items[i - 1].source == source)
            return &tails->items[i - 1];
    }
    return NULL;
}

static sd_status measure(sd_zero_tail *t, sd_error *err)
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

/* Edits add storages, but those that the file had stay, and come first. */
static sd_status measure_files(sd_zero_tails *tails, const sd_checkpoint *checkpoint, sd_error *err)
{
    for (size_t i = 0; i < checkpoint->storages.count; i++) {
        const sd_storage *storage = checkpoint->storages.items[i];
        const sd_bytes *bytes = storage->bytes;
        if (storage->derived || !is_unchecked_range(bytes))
            continue;
        sd_zero_tail *t = tail_in(tails, bytes->source);
        if (!t) {
            if (!SD_PUSH(tails, (sd_zero_tail){.source = bytes->source}))
                return sd_fail_memory(err);
            t = &tails->items[tails->count - 1];
            sd_status status = measure(t, err);
            if (status != SD_OK)
                return status;
        }
        t->data_end = sd_max(t->data_end, bytes->offset + bytes->size);
        if (!t->first && bytes->offset < t->start && sd_zero_tail_covers(t, bytes))
            t->first = storage;
    }
    return SD_OK;
}

static bool is_long(const sd_zero_tail *t)
{
    return t->data_end >= t->start + SHORTEST_TAIL;
}

static bool is_reached(const sd_zero_tail *t)
{
    return t->reached;
}

static void keep_if(sd_zero_tails *tails, bool (*wanted)(const sd_zero_tail *))
{
    size_t kept = 0;
    for (size_t i = 0; i < tails->count; i++) {
        if (wanted(&tails->items[i]))
            tails->items[kept++] = tails->items[i];
    }
    tails->count = kept;
}

/* The shape is that of the tensor in use, and stored has its elements as the file has them. */
static bool may_be_padding(const sd_zero_tail *t, const sd_tensor *shape, const sd_tensor *stored)
{
    uint64_t width = sd_dtype_size(stored->dtype);
    uint64_t begin = stored->storage->bytes->offset + (uint64_t)stored->offset * width;
    if (begin >= t->start)
        return false;
    uint64_t kept = (t->start - begin + width - 1) / width;
    uint64_t zeros = t->data_end - t->start;
    if (sd_dtype_describe(stored->dtype)->family == SD_FAMILY_INTEGER &&
        zeros < SHORTEST_INTEGER_TAIL + width)
        return true;
    /* A vector that was rounded up to a handy size, as the bias of a vocabulary is. */
    if (shape->rank == 1)
        return zeros < SECTOR && (t->start - begin) % width == 0 && t->start % SECTOR != 0;
    for (size_t d = 0; d < shape->rank && t->start % PAGE != 0; d++) {
        uint64_t row = (uint64_t)shape->strides[d];
        if (row >= (d == 0 ? 2 : SHORTEST_INNER_ROW) && kept % row == 0)
            return true;
    }
    return false;
}

static void note_use(sd_zero_tails *tails, const sd_tensor *shape, const sd_tensor *stored)
{
    const sd_bytes *bytes = stored->storage->bytes;
    sd_zero_tail *t = tail_in(tails, bytes->source);
    if (!t || !sd_zero_tail_covers(t, bytes))
        return;
    t->reached = true;
    t->looks_saved |=
        may_be_padding(t, shape, stored) || (stored->rank > 1 && may_be_padding(t, stored, stored));
}

/* A cast leaves the file's tensor behind, but reads its storage and keeps its shape. */
static bool follow_to_files(sd_zero_tails *tails, const sd_tensor *tensor)
{
    SD_VECTOR(const sd_tensor *) inputs = {0};
    bool ok = SD_PUSH(&inputs, tensor);
    while (ok && inputs.count > 0) {
        const sd_tensor *stored = inputs.items[--inputs.count];
        const sd_computed *computed = sd_computed_of(stored->storage->bytes);
        for (size_t i = 0; computed && i < computed->input_count && ok; i++)
            ok = SD_PUSH(&inputs, computed->inputs[i]);
        note_use(tails, tensor, stored);
    }
    free(inputs.items);
    return ok;
}

static bool find_uses(sd_zero_tails *tails, const sd_checkpoint *checkpoint, sd_node *start)
{
    sd_nodes nodes = {0};
    bool ok = sd_reach(&nodes, checkpoint, start, NULL);
    for (size_t i = 0; i < nodes.count && ok; i++) {
        const sd_tensor *tensor = sd_node_tensor(nodes.items[i]);
        /* A composite's parts are reached on their own. */
        if (tensor && !tensor->fault && !tensor->composite && tensor->storage)
            ok = follow_to_files(tails, tensor);
    }
    free(nodes.items);
    return ok;
}

/* Whether zeros are rare among the elements before this offset in the storage. */
static sd_status is_dense_before(bool *dense, sd_bytes *bytes, size_t width, uint64_t end,
                                 sd_error *err)
{
    uint8_t sample[SAMPLE_SIZE];
    static const uint8_t zero[16];
    size_t size = sd_min(end, sizeof sample);
    sd_status status = sd_bytes_read(bytes, end - size, sample, size, err);
    size_t zeros = 0;
    for (size_t at = 0; at < size && status == SD_OK; at += width)
        zeros += memcmp(sample + at, zero, width) == 0;
    *dense = 8 * zeros * width <= size;
    return status;
}

static sd_status judge(sd_zero_tail *t, sd_error *err)
{
    sd_bytes *bytes = t->first->bytes;
    uint64_t width = sd_max(t->first->swap_width, 1);
    uint64_t kept = (t->start - bytes->offset + width - 1) / width * width;
    bool spills = t->data_end - (bytes->offset + bytes->size) >= SHORTEST_TAIL;
    /* The upper bytes of a last number are often zero. */
    if (kept >= bytes->size || (t->looks_saved && !spills))
        return SD_OK;
    return is_dense_before(&t->suspicious, bytes, width, kept, err);
}

sd_status sd_find_zero_tails(sd_zero_tails *tails, const sd_checkpoint *checkpoint, sd_node *start,
                             sd_error *err)
{
    *tails = (sd_zero_tails){0};
    sd_status status = measure_files(tails, checkpoint, err);
    keep_if(tails, is_long);
    if (status == SD_OK && tails->count > 0 && !find_uses(tails, checkpoint, start))
        status = sd_fail_memory(err);
    keep_if(tails, is_reached);
    for (size_t i = 0; i < tails->count && status == SD_OK; i++)
        status = tails->items[i].first ? judge(&tails->items[i], err) : SD_OK;
    return status;
}
