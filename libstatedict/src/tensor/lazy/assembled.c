#include "tensor/lazy/assembled.h"

#include "tensor/lazy/computed.h"

/* With more chunks than this side by side, a block holds too little of each for one read. */
enum { FEW_CHUNKS = 8 };

static int by_offset(const void *left, const void *right)
{
    int64_t a = ((const sd_chunk *)left)->sort_key;
    int64_t b = ((const sd_chunk *)right)->sort_key;
    return (a > b) - (a < b);
}

static bool meet_along(const sd_chunk *a, const sd_chunk *b, size_t d)
{
    return a->offsets[d] < b->offsets[d] + b->tensor->shape[d] &&
           b->offsets[d] < a->offsets[d] + a->tensor->shape[d];
}

/* Sweeps along the dimension that is cut finest, where few chunks lie side by side. */
static bool any_overlap(const sd_tensor *whole, sd_chunk *chunks, size_t count)
{
    const int64_t *sizes = chunks[0].tensor->shape;
    size_t finest = 0;
    for (size_t d = 1; d < whole->rank; d++) {
        if (whole->shape[d] / sizes[d] > whole->shape[finest] / sizes[finest])
            finest = d;
    }
    for (size_t i = 0; i < count; i++)
        chunks[i].sort_key = chunks[i].offsets[finest];
    qsort(chunks, count, sizeof *chunks, by_offset);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = i + 1; j < count && meet_along(&chunks[i], &chunks[j], finest); j++) {
            size_t d = 0;
            while (d < whole->rank && meet_along(&chunks[i], &chunks[j], d))
                d++;
            if (d == whole->rank)
                return true;
        }
    }
    return false;
}

const char *sd_check_chunks(const sd_tensor *whole, sd_chunk *chunks, size_t count)
{
    static const char overlap[] = "its chunks overlap";
    uint64_t covered = 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t d = 0; d < whole->rank; d++) {
            if (chunks[i].offsets[d] < 0 ||
                chunks[i].offsets[d] > whole->shape[d] - chunks[i].tensor->shape[d])
                return "a chunk lies outside it";
        }
        covered += chunks[i].tensor->count;
        if (covered > whole->count)
            return overlap;
    }
    if (covered < whole->count)
        return "its chunks cover only a part of it";
    return count > 1 && any_overlap(whole, chunks, count) ? overlap : NULL;
}

/* Where a chunk lies, in elements of the whole. */
typedef struct box {
    const int64_t *offsets;
    uint64_t lowest;
    uint64_t highest;
    uint64_t run;      /* so many of its elements in a row are also neighbours in the whole */
    size_t outer_rank; /* the dimensions that tell its runs apart */
} box;

typedef struct assembled {
    sd_computed computed;
    size_t rank;
    int64_t *strides; /* of the whole; the boxes' offsets follow */
    box boxes[];
} assembled;

/* How many of a chunk's elements precede the whole's element at index. */
static uint64_t count_before(const assembled *a, size_t chunk, uint64_t index)
{
    const sd_tensor *tensor = a->computed.inputs[chunk];
    uint64_t before = 0;
    uint64_t inner = tensor->count;
    if (a->rank == 0)
        return index;
    for (size_t d = 0; d < a->rank; d++) {
        int64_t at = (int64_t)(index / (uint64_t)a->strides[d]) - a->boxes[chunk].offsets[d];
        index %= (uint64_t)a->strides[d];
        if (at < 0 || at >= tensor->shape[d])
            return before + (at < 0 ? 0 : inner);
        inner /= (uint64_t)tensor->shape[d];
        before += (uint64_t)at * inner;
    }
    return before;
}

/* The whole's index of a chunk's element. */
static uint64_t place_of(const assembled *a, size_t chunk, uint64_t element)
{
    const box *b = &a->boxes[chunk];
    const int64_t *shape = a->computed.inputs[chunk]->shape;
    uint64_t place = b->lowest + element % b->run;
    element /= b->run;
    for (size_t d = b->outer_rank; d-- > 0; element /= (uint64_t)shape[d])
        place += element % (uint64_t)shape[d] * (uint64_t)a->strides[d];
    return place;
}

/* The range being filled. */
typedef struct target {
    uint64_t first;
    uint64_t end;
    uint8_t *output;
    const sd_computed_reader *reader;
} target;

static void scatter(const assembled *a, size_t chunk, uint64_t from, uint64_t to, const target *t)
{
    size_t width = a->computed.width;
    uint64_t run = a->boxes[chunk].run;
    for (uint64_t at = from, count; at < to; at += count) {
        count = sd_min(to - at, run - at % run);
        memcpy(t->output + (place_of(a, chunk, at) - t->first) * width,
               t->reader->block + (at - from) * width, count * width);
    }
}

/* Both are row-major, so the chunk's elements within a range of the whole are a range too. */
static sd_status copy_chunk(assembled *a, size_t chunk, const target *t, sd_error *err)
{
    uint64_t from = count_before(a, chunk, t->first);
    uint64_t to = count_before(a, chunk, t->end);
    if (from == to)
        return SD_OK;
    size_t width = a->computed.width;
    sd_status status = sd_computed_verify(t->reader, chunk, err);
    sd_elements elements = sd_elements_open(a->computed.inputs[chunk], from * width, to * width);
    if (status == SD_OK && to - from <= a->boxes[chunk].run - from % a->boxes[chunk].run) {
        status =
            sd_elements_next(&elements, t->output + (place_of(a, chunk, from) - t->first) * width,
                             (to - from) * width, err);
        from = to;
    }
    for (uint64_t count; from < to && status == SD_OK; from += count) {
        count = sd_min(to - from, SD_BLOCK_SIZE / width);
        status = sd_elements_next(&elements, t->reader->block, count * width, err);
        if (status == SD_OK)
            scatter(a, chunk, from, from + count, t);
    }
    sd_elements_close(&elements);
    return status;
}

static sd_status fill(sd_computed_reader *reader, uint64_t first, uint64_t count, uint8_t *output,
                      sd_error *err)
{
    assembled *a = (assembled *)reader->of;
    target t = {first, first + count, NULL, reader};
    t.output = output;
    sd_status status = SD_OK;
    for (size_t i = 0; i < a->computed.input_count && status == SD_OK; i++) {
        if (a->boxes[i].lowest < t.end && a->boxes[i].highest >= first)
            status = copy_chunk(a, i, &t, err);
    }
    return status;
}

static void destroy(sd_computed *self)
{
    free(((assembled *)self)->strides);
}

static box place_box(const sd_tensor *whole, const sd_tensor *tensor, const int64_t *offsets)
{
    box b = {.offsets = offsets, .run = 1, .outer_rank = whole->rank};
    for (size_t d = 0; d < whole->rank; d++) {
        b.lowest += (uint64_t)(offsets[d] * whole->strides[d]);
        b.highest += (uint64_t)((offsets[d] + tensor->shape[d] - 1) * whole->strides[d]);
    }
    while (b.outer_rank > 0 && b.run == (uint64_t)whole->strides[b.outer_rank - 1])
        b.run *= (uint64_t)tensor->shape[--b.outer_rank];
    return b;
}

/* Where the whole is just the chunks' storages in a row, their CRCs give its own. */
static void join_crcs(assembled *a)
{
    sd_computed *self = &a->computed;
    sd_sum sum = {0};
    uint64_t next = 0;
    for (size_t i = 0; i < self->input_count; i++) {
        const sd_tensor *tensor = self->inputs[i];
        const sd_bytes *bytes = tensor->storage->bytes;
        if (a->boxes[i].lowest != next || a->boxes[i].run != tensor->count ||
            !sd_tensor_fills_storage(tensor) || !bytes->has_crc)
            return;
        sd_sum_join(&sum, (sd_sum){bytes->crc, bytes->size});
        next += tensor->count;
    }
    self->bytes.crc = sum.crc;
    self->bytes.has_crc = true;
}

sd_bytes *sd_assemble(const sd_tensor *whole, const sd_chunk *chunks, size_t count)
{
    size_t rank = whole->rank;
    const sd_tensor **tensors = calloc(count, sizeof *tensors);
    int64_t *numbers = calloc((count + 1) * rank + 1, sizeof *numbers);
    for (size_t i = 0; tensors && i < count; i++)
        tensors[i] = chunks[i].tensor;
    assembled *a = tensors && numbers
                       ? (assembled *)sd_computed_new(sizeof *a + count * sizeof(box), whole->dtype,
                                                      whole->count, tensors, count)
                       : NULL;
    free(tensors);
    if (!a) {
        free(numbers);
        return NULL;
    }
    a->computed.fill = fill;
    a->computed.destroy = destroy;
    a->computed.block_size = sd_min(a->computed.bytes.size, SD_BLOCK_SIZE);
    a->rank = rank;
    a->strides = memcpy(numbers, whole->strides, rank * sizeof *numbers);
    for (size_t i = 0; i < count; i++) {
        const sd_tensor *tensor = chunks[i].tensor;
        a->boxes[i] =
            place_box(whole, tensor,
                      memcpy(numbers + (i + 1) * rank, chunks[i].offsets, rank * sizeof *numbers));
        a->computed.reads_ahead |= !sd_tensor_is_contiguous(tensor) ||
                                   (a->boxes[i].run < tensor->count && count > FEW_CHUNKS);
    }
    join_crcs(a);
    return &a->computed.bytes;
}
