#include "device/compare.h"

#include "device/resident.h"
#include "numeric/loops.h"

enum {
    BATCH = 256,               /* kernels that are queued before the host waits for results */
    BORROWED_SIZE = 256 << 20, /* of tensors from another GPU, unless one alone is larger */
    ALIGNMENT = 256,
};

typedef struct result {
    sd_device_tally tally;
    uint64_t checksum; /* of what arrived from the other GPU */
} result;

typedef struct queued_pair {
    const sd_offered_pair *pair;
    uint64_t place; /* in the borrowed memory */
} queued_pair;

/* The work on the pairs whose first tensors are on one GPU, and whose second are on one too. The
 * first GPU compares, and borrows the second tensors if they are elsewhere. */
typedef struct route {
    const sd_tolerance *tolerance;
    sd_work *work;
    sd_queue queue;
    sd_queue sender; /* not open if there is only one GPU */
    void *results;   /* on the first GPU */
    void *checksums; /* on the second */
    void *borrowed;
    uint64_t borrowed_size;
    uint64_t borrowed_used;
    size_t count;
    queued_pair queued[BATCH];
    result found[BATCH];
    uint64_t sent[BATCH];
} route;

static sd_element_kind kind_of(const sd_dtype_info *info)
{
    if (info->family == SD_FAMILY_OPAQUE || info->per_byte)
        return SD_ELEMENT_OPAQUE;
    if (info->family == SD_FAMILY_COMPLEX)
        return SD_ELEMENT_COMPLEX;
    return info->family == SD_FAMILY_INTEGER ? SD_ELEMENT_INTEGER : SD_ELEMENT_REAL;
}

static void describe(sd_comparison_job *job, const sd_tensor *a, const sd_tensor *b,
                     const sd_tolerance *tolerance)
{
    const sd_dtype_info *info = sd_dtype_describe(a->dtype);
    /* A tolerance means nothing for the stored integers of a quantized tensor. */
    bool tolerate = tolerance->applies && info->family != SD_FAMILY_QUANTIZED;
    *job = (sd_comparison_job){
        .rule = {kind_of(info), info->scalar, tolerate, tolerance->rtol, tolerance->atol},
        .count = sd_min(sd_tensor_size(a), sd_tensor_size(b)) / info->size,
        .a = {.conj = a->conj, .neg = a->neg},
        .b = {.conj = b->conj, .neg = b->neg}};
    if (info->per_byte || (sd_tensor_is_contiguous(a) && sd_tensor_is_contiguous(b)))
        return;
    job->rank = a->rank;
    memcpy(job->shape, a->shape, a->rank * sizeof *a->shape);
    memcpy(job->a.strides, a->strides, a->rank * sizeof *a->strides);
    memcpy(job->b.strides, b->strides, a->rank * sizeof *b->strides);
}

static const sd_device *device_of(const sd_tensor *tensor)
{
    return &sd_resident_of(tensor->storage->bytes)->device;
}

/* A GPU cannot load a number from an odd address, which a caller's pointer may be. */
static bool is_loadable(const sd_tensor *tensor)
{
    return tensor->count > 0 &&
           (uintptr_t)sd_first_element(tensor) % sd_dtype_swap_width(tensor->dtype) == 0;
}

/* The bytes from a tensor's first element to the end of its last. */
static uint64_t span_of(const sd_tensor *tensor)
{
    uint64_t elements = 1;
    for (size_t d = 0; d < tensor->rank; d++)
        elements += (uint64_t)(tensor->shape[d] - 1) * (uint64_t)tensor->strides[d];
    return sd_dtype_describe(tensor->dtype)->per_byte ? sd_tensor_size(tensor)
                                                      : elements * sd_dtype_size(tensor->dtype);
}

static uint64_t room_for(const sd_tensor *tensor)
{
    return span_of(tensor) + -span_of(tensor) % ALIGNMENT;
}

static sd_status send_batch(route *r, sd_error *err)
{
    const sd_queue *q = &r->sender;
    q->ops->fill(q->stream, r->checksums, 0, r->count * sizeof *r->sent);
    for (size_t i = 0; i < r->count; i++) {
        const sd_tensor *b = r->queued[i].pair->b;
        sd_queue_copy(&r->queue, (char *)r->borrowed + r->queued[i].place, q, sd_first_element(b),
                      span_of(b));
        q->ops->checksum(q->stream, sd_first_element(b), span_of(b), (uint64_t *)r->checksums + i);
    }
    sd_status status = sd_queue_read(q, r->sent, r->checksums, r->count * sizeof *r->sent, err);
    if (status != SD_OK)
        sd_error_prepend(err, "copying to %s", r->queue.device.name);
    return status;
}

/* The squares of float64 may be beyond a double. The host has wider numbers. */
static bool is_in_range(const sd_offered_pair *pair, const sd_device_tally *found)
{
    const sd_device_distance *d = &found->distance;
    return pair->a->dtype != SD_FLOAT64 || found->count == 0 ||
           (fmin(d->gaps, fmin(d->aa, d->bb)) >= SD_LEAST_SQUARES &&
            isfinite(d->gaps + d->aa + d->bb));
}

static sd_status accept(route *r, const sd_offered_pair *pair, const sd_device_tally *found,
                        sd_error *err)
{
    *pair->tally = (sd_tally){.count = found->count,
                              .first_index = ~found->first_key,
                              .nonfinite = found->nonfinite,
                              .tolerated = found->tolerated,
                              .max_abs = sd_key_magnitude(found->abs_key),
                              .max_rel = sd_key_magnitude(found->rel_key)};
    const sd_device_distance *d = &found->distance;
    *pair->distance = (sd_distance){d->gaps, d->aa, d->bb, d->ab};
    *pair->done = true;
    return sd_work_advance(r->work, sd_min(sd_tensor_size(pair->a), sd_tensor_size(pair->b)), err);
}

/* A copy between GPUs is just what may be broken on this machine, so it counts only if both find
 * the same checksum. */
static sd_status compare_batch(route *r, sd_error *err)
{
    const sd_queue *q = &r->queue;
    result *results = r->results;
    sd_status status = r->borrowed ? send_batch(r, err) : SD_OK;
    if (status != SD_OK)
        return status;
    q->ops->fill(q->stream, results, 0, r->count * sizeof *results);
    for (size_t i = 0; i < r->count; i++) {
        const sd_offered_pair *pair = r->queued[i].pair;
        sd_comparison_job job;
        describe(&job, pair->a, pair->b, r->tolerance);
        job.tally = &results[i].tally;
        job.a.data = sd_first_element(pair->a);
        job.b.data =
            r->borrowed ? (uint8_t *)r->borrowed + r->queued[i].place : sd_first_element(pair->b);
        if (r->borrowed)
            q->ops->checksum(q->stream, job.b.data, span_of(pair->b), &results[i].checksum);
        q->ops->compare(q->stream, &job);
    }
    status = sd_queue_read(q, r->found, results, r->count * sizeof *results, err);
    for (size_t i = 0; i < r->count && status == SD_OK; i++) {
        if ((!r->borrowed || r->found[i].checksum == r->sent[i]) &&
            is_in_range(r->queued[i].pair, &r->found[i].tally))
            status = accept(r, r->queued[i].pair, &r->found[i].tally, err);
    }
    r->count = 0;
    r->borrowed_used = 0;
    return status;
}

static sd_status add_pair(route *r, const sd_offered_pair *pair, sd_error *err)
{
    uint64_t room = r->borrowed ? room_for(pair->b) : 0;
    bool is_full = r->count == BATCH || room > r->borrowed_size - r->borrowed_used;
    sd_status status = is_full ? compare_batch(r, err) : SD_OK;
    if (status == SD_OK) {
        r->queued[r->count++] = (queued_pair){pair, r->borrowed_used};
        r->borrowed_used += room;
    }
    return status;
}

static bool is_on_route(const sd_offered_pair *pair, const sd_offered_pair *first)
{
    return sd_same_device(device_of(pair->a), device_of(first->a)) &&
           sd_same_device(device_of(pair->b), device_of(first->b)) && is_loadable(pair->a) &&
           is_loadable(pair->b);
}

static sd_status prepare_borrowing(route *r, const sd_offered_pair *pairs, size_t count,
                                   sd_error *err)
{
    const sd_device *owner = device_of(pairs->b);
    for (size_t i = 0; i < count; i++) {
        uint64_t room = is_on_route(&pairs[i], pairs) ? room_for(pairs[i].b) : 0;
        r->borrowed_size =
            sd_max(sd_max(r->borrowed_size, room), sd_min(r->borrowed_size + room, BORROWED_SIZE));
    }
    bool direct;
    sd_status status = sd_queue_open(&r->sender, owner, err);
    if (status == SD_OK)
        status =
            sd_outcome_status(owner->backend->connect(owner->index, r->queue.device.index, &direct),
                              owner->name, err);
    if (status == SD_OK)
        status = sd_device_allocate(owner, sizeof r->sent, &r->checksums, err);
    return status == SD_OK
               ? sd_device_allocate(&r->queue.device, r->borrowed_size, &r->borrowed, err)
               : status;
}

/* The route is that of the first pair. */
static sd_status compare_on_route(route *r, const sd_offered_pair *pairs, size_t count, bool *tried,
                                  sd_error *err)
{
    const sd_device *device = device_of(pairs->a);
    sd_status status = sd_queue_open(&r->queue, device, err);
    if (status == SD_OK)
        status = sd_device_allocate(device, sizeof r->found, &r->results, err);
    if (status == SD_OK && !sd_same_device(device, device_of(pairs->b)))
        status = prepare_borrowing(r, pairs, count, err);
    for (size_t i = 0; i < count; i++) {
        tried[i] |= is_on_route(&pairs[i], pairs);
        if (status == SD_OK && is_on_route(&pairs[i], pairs))
            status = add_pair(r, &pairs[i], err);
    }
    if (status == SD_OK)
        status = compare_batch(r, err);
    sd_queue_close(&r->sender);
    sd_queue_close(&r->queue);
    sd_device_release(device_of(pairs->b), r->checksums);
    sd_device_release(device, r->borrowed);
    sd_device_release(device, r->results);
    /* On a GPU that is full, the host takes over. */
    return status == SD_ERR_MEMORY ? SD_OK : status;
}

static sd_status compare(const sd_offered_pair *pairs, size_t count, const sd_tolerance *tolerance,
                         sd_work *work, sd_error *err)
{
    route *r = malloc(sizeof *r);
    bool *tried = calloc(count + 1, sizeof *tried);
    sd_status status = r && tried ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        if (tried[i] || !is_on_route(&pairs[i], &pairs[i]))
            continue;
        memset(r, 0, sizeof *r);
        r->tolerance = tolerance;
        r->work = work;
        status = compare_on_route(r, pairs + i, count - i, tried + i, err);
    }
    free(tried);
    free(r);
    return status;
}

const sd_comparer sd_gpu_comparer = {compare};
