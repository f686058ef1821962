/* The host as a device. Work is done as soon as it is queued. */
#include "device/device.h"
#include "numeric/widen.h"

#include <stdlib.h>

enum { ALIGNMENT = 256 };

/* Nothing is ever pending, so all streams can be this one. */
static const char THE_STREAM;

static const sd_outcome DONE = {0};

static sd_outcome count(int *result)
{
    *result = 1;
    return DONE;
}

static sd_outcome current(int *device)
{
    *device = 0;
    return DONE;
}

/* The kernels use only exactly rounded operations up to the model's output, so all CPUs agree. */
static sd_outcome describe(int device, sd_device_facts *facts)
{
    (void)device;
    *facts = (sd_device_facts){.model = "CPU"};
    return DONE;
}

/* The host's memory is for other programs too, so a stress test gets only a little. */
static sd_outcome free_memory(int device, size_t *size)
{
    (void)device;
    *size = 16 << 20;
    return DONE;
}

static sd_outcome adopt(const void *memory, size_t size, int *device)
{
    (void)memory, (void)size;
    return current(device);
}

static sd_outcome connect(int from, int to, bool *direct)
{
    *direct = from == to;
    return DONE;
}

static sd_outcome allocate(int device, size_t size, bool pinned, void **memory)
{
    (void)device, (void)pinned;
    if (posix_memalign(memory, ALIGNMENT, size) == 0)
        return DONE;
    return (sd_outcome){.trouble = SD_TROUBLE_MEMORY, .call = "posix_memalign"};
}

static void release(int device, void *memory, bool pinned)
{
    (void)device, (void)pinned;
    free(memory);
}

static sd_outcome open_stream(int device, sd_stream **stream)
{
    (void)device;
    *stream = (sd_stream *)&THE_STREAM;
    return DONE;
}

static void close_stream(sd_stream *stream)
{
    (void)stream;
}

static sd_outcome wait_for_stream(sd_stream *stream, double seconds)
{
    (void)stream, (void)seconds;
    return DONE;
}

static void copy(sd_stream *stream, void *to, const void *from, size_t size)
{
    (void)stream;
    memcpy(to, from, size);
}

static void send(sd_stream *stream, int to_device, void *to, const void *from, size_t size)
{
    (void)to_device;
    copy(stream, to, from, size);
}

static void fill(sd_stream *stream, void *to, uint8_t byte, size_t size)
{
    (void)stream;
    memset(to, byte, size);
}

static void multiply(sd_stream *stream, const sd_product *product)
{
    (void)stream;
    size_t rows = (size_t)product->rows;
    size_t columns = (size_t)product->columns;
    size_t depth = (size_t)product->depth;
    for (size_t row = 0; row < rows; row++) {
        float *restrict sums = product->c + row * columns;
        memset(sums, 0, columns * sizeof *sums);
        for (size_t k = 0; k < depth; k++) {
            float a = product->a[product->flip_a ? k * rows + row : row * depth + k];
            for (size_t i = 0; i < columns; i++)
                sums[i] += a * product->b[product->flip_b ? i * depth + k : k * columns + i];
        }
    }
}

#define RUN_ITEMS(name)                         \
    case SD_KERNEL_##name:                      \
        for (size_t i = 0; i < job->items; i++) \
            sd_##name(&job->args.name, i);      \
        break;

static void launch(sd_stream *stream, const sd_launch *job)
{
    (void)stream;
    switch (job->kernel) {
        SD_EACH_KERNEL(RUN_ITEMS)
    }
}

static void compare(sd_stream *stream, const sd_comparison_job *job)
{
    (void)stream;
    sd_device_tally tally = {0};
    for (uint64_t i = 0; i < job->count; i++)
        sd_compare_element(job, i, &tally);
    sd_device_tally_merge(job->tally, &tally);
}

static void checksum(sd_stream *stream, const void *data, size_t size, uint64_t *sum)
{
    (void)stream;
    for (uint64_t i = 0; i < sd_checksum_items(size); i++)
        *sum += sd_checksum_item(data, size, i);
}

static void sweep(sd_stream *stream, const sd_sweep_job *job)
{
    (void)stream;
    for (uint64_t i = 0; i < job->count; i++)
        sd_sweep_word(job, i, job->tally);
}

/* A CPU has no arithmetic of its own for the narrow dtypes, so it sums all in float64. */
static bool multiply_matrices(sd_stream *stream, const sd_matrices *m)
{
    (void)stream;
    size_t row_size = m->side * sd_scalar_width(m->dtype);
    sd_dtype result = sd_result_dtype(m->dtype);
    double *a = m->workspace;
    double *b = a + m->side;
    for (size_t i = 0; i < m->side; i++) {
        sd_to_doubles(m->dtype, (const char *)m->a + i * row_size, m->side, a);
        for (size_t j = 0; j < m->side; j++) {
            double sum = 0;
            sd_to_doubles(m->dtype, (const char *)m->b + j * row_size, m->side, b);
            for (size_t k = 0; k < m->side; k++)
                sum += a[k] * b[k];
            sd_scalar_store(m->c, i * m->side + j, sd_scalar_width(result), sd_encode(result, sum));
        }
    }
    return true;
}

const sd_backend sd_cpu_backend = {
    .version = SD_BACKEND_VERSION,
    .count = count,
    .current = current,
    .describe = describe,
    .free_memory = free_memory,
    .adopt = adopt,
    .connect = connect,
    .allocate = allocate,
    .release = release,
    .open = open_stream,
    .close = close_stream,
    .wait = wait_for_stream,
    .upload = copy,
    .download = copy,
    .send = send,
    .fill = fill,
    .multiply = multiply,
    .launch = launch,
    .compare = compare,
    .checksum = checksum,
    .sweep = sweep,
    .multiply_matrices = multiply_matrices,
};
