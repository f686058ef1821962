#include "device/compare.h"

#include "device/resident.h"

/* Kernels that are queued before the host waits for their results. */
enum { BATCH = 256 };

typedef struct results {
    sd_device_tally tallies[BATCH][SD_TALLIES];
} results;

/* The work of one GPU: the pairs whose first tensor is on it. */
typedef struct station {
    sd_queue queue;
    const sd_tolerance *tolerance;
    sd_work *work;
    results *on_device;
    results *on_host;
    const sd_offered_pair *queued[BATCH];
    size_t queued_count;
    void *borrowed; /* holds a tensor from another GPU */
    uint64_t borrowed_size;
} station;

static sd_element_kind kind_of(const sd_dtype_info *info)
{
    if (info->family == SD_FAMILY_OPAQUE || info->per_byte)
        return SD_ELEMENT_OPAQUE;
    if (info->family == SD_FAMILY_COMPLEX)
        return SD_ELEMENT_COMPLEX;
    return info->family == SD_FAMILY_INTEGER ? SD_ELEMENT_INTEGER : SD_ELEMENT_REAL;
}

void sd_describe_comparison(sd_comparison_job *job, const sd_tensor *a, const sd_tensor *b,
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

sd_tally sd_sum_tallies(const sd_device_tally *tallies)
{
    sd_device_tally sum = {0};
    for (size_t i = 0; i < SD_TALLIES; i++)
        sd_device_tally_merge(&sum, &tallies[i]);
    return (sd_tally){.count = sum.count,
                      .first_index = ~sum.first_key,
                      .nonfinite = sum.nonfinite,
                      .tolerated = sum.tolerated,
                      .max_abs = sd_key_magnitude(sum.abs_key),
                      .max_rel = sd_key_magnitude(sum.rel_key)};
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

/* The bytes from the second operand's first element to the end of its last. */
static uint64_t span_of(const sd_comparison_job *job)
{
    uint64_t elements = job->rank == 0 ? job->count : 1;
    for (size_t d = 0; d < job->rank; d++)
        elements += (uint64_t)(job->shape[d] - 1) * (uint64_t)job->b.strides[d];
    return elements * sd_element_size(&job->rule);
}

static sd_status collect(station *s, sd_error *err)
{
    size_t count = s->queued_count;
    s->queued_count = 0;
    sd_status status = count == 0 ? SD_OK
                                  : sd_queue_read(&s->queue, s->on_host, s->on_device,
                                                  count * sizeof *s->on_host->tallies, err);
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        const sd_offered_pair *pair = s->queued[i];
        *pair->tally = sd_sum_tallies(s->on_host->tallies[i]);
        *pair->done = true;
        status =
            sd_work_advance(s->work, sd_min(sd_tensor_size(pair->a), sd_tensor_size(pair->b)), err);
    }
    return status;
}

static sd_status checksum(const sd_queue *queue, const void *data, size_t size, uint64_t *result,
                          sd_error *err)
{
    void *sum;
    sd_status status = sd_device_allocate(&queue->device, sizeof *result, &sum, err);
    if (status != SD_OK)
        return status;
    queue->ops->fill(queue->stream, sum, 0, sizeof *result);
    queue->ops->checksum(queue->stream, data, size, sum);
    status = sd_queue_read(queue, result, sum, sizeof *result, err);
    sd_device_release(&queue->device, sum);
    return status;
}

/* Brings bytes over from another GPU. Such a copy is just what may be broken on this machine, so it
 * counts only if both GPUs find the same checksum. */
static sd_status borrow(station *s, const sd_device *owner, const void *data, size_t size,
                        bool *arrived, sd_error *err)
{
    sd_status status = collect(s, err);
    if (status == SD_OK && size > s->borrowed_size) {
        sd_device_release(&s->queue.device, s->borrowed);
        status = sd_device_allocate(&s->queue.device, size, &s->borrowed, err);
        s->borrowed_size = s->borrowed ? size : 0;
    }
    sd_queue sender = {0};
    bool direct;
    uint64_t sent = 0;
    uint64_t received = 0;
    if (status == SD_OK)
        status = sd_queue_open(&sender, owner, err);
    if (status == SD_OK)
        status = sd_outcome_status(
            sender.ops->connect(owner->index, s->queue.device.index, &direct), owner->name, err);
    if (status == SD_OK) {
        sd_queue_copy(&s->queue, s->borrowed, &sender, data, size);
        status = checksum(&sender, data, size, &sent, err);
    }
    sd_queue_close(&sender);
    if (status == SD_OK)
        status = checksum(&s->queue, s->borrowed, size, &received, err);
    *arrived = status == SD_OK && sent == received;
    return status == SD_ERR_MEMORY ? SD_OK : status;
}

static sd_status start_pair(station *s, const sd_offered_pair *pair, sd_error *err)
{
    if (!is_loadable(pair->a) || !is_loadable(pair->b))
        return SD_OK;
    sd_comparison_job job;
    sd_describe_comparison(&job, pair->a, pair->b, s->tolerance);
    job.a.data = sd_first_element(pair->a);
    job.b.data = sd_first_element(pair->b);
    if (!sd_same_device(device_of(pair->b), &s->queue.device)) {
        bool arrived;
        sd_status status = borrow(s, device_of(pair->b), job.b.data, span_of(&job), &arrived, err);
        if (!arrived)
            return status;
        job.b.data = s->borrowed;
    }
    if (s->queued_count == 0)
        s->queue.ops->fill(s->queue.stream, s->on_device, 0, sizeof *s->on_device);
    job.tallies = s->on_device->tallies[s->queued_count];
    s->queued[s->queued_count++] = pair;
    s->queue.ops->compare(s->queue.stream, &job);
    return s->queued_count == BATCH ? collect(s, err) : SD_OK;
}

static sd_status compare_on(station *s, const sd_device *device, const sd_offered_pair *pairs,
                            size_t count, sd_error *err)
{
    void *memory = NULL;
    sd_status status = sd_queue_open(&s->queue, device, err);
    if (status == SD_OK)
        status = sd_device_allocate(device, sizeof(results), &memory, err);
    s->on_device = memory;
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        if (sd_same_device(device_of(pairs[i].a), device))
            status = start_pair(s, &pairs[i], err);
    }
    if (status == SD_OK)
        status = collect(s, err);
    sd_queue_close(&s->queue);
    sd_device_release(device, s->borrowed);
    sd_device_release(device, memory);
    /* On a GPU that is full, the host takes over. */
    return status == SD_ERR_MEMORY ? SD_OK : status;
}

static sd_status compare(const sd_offered_pair *pairs, size_t count, const sd_tolerance *tolerance,
                         sd_work *work, sd_error *err)
{
    results *on_host = malloc(sizeof *on_host);
    bool visited[UINT8_MAX + 1] = {0};
    sd_status status = on_host ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        const sd_device *device = device_of(pairs[i].a);
        station s = {.tolerance = tolerance, .work = work, .on_host = on_host};
        if (!visited[(uint8_t)device->index])
            status = compare_on(&s, device, pairs + i, count - i, err);
        visited[(uint8_t)device->index] = true;
    }
    free(on_host);
    return status;
}

const sd_comparer sd_gpu_comparer = {compare};
