#include "tensor/lazy/normalized.h"

#include "tensor/lazy/numbers.h"

#include <math.h>

/* Slices that are short rows are measured where they are needed, on every thread. Others take a
 * pass over the whole tensor, whose result the threads share. */
enum { LONGEST_ROW = 4 * SD_BATCH };

typedef struct normalized {
    sd_computed computed;
    const sd_float_path *path;
    sd_axis axis;
    sd_dtype dtype;
    pthread_mutex_t lock;
    double *factors; /* of all slices; NULL until that pass is made */
} normalized;

typedef struct scratch {
    sd_batch batch;
    double factors[SD_BATCH];
} scratch;

static double sum_of_squares(const double *values, size_t count)
{
    enum { LANES = 8 };
    double lanes[LANES] = {0};
    size_t done = 0;
    for (; done + LANES <= count; done += LANES) {
        for (size_t i = 0; i < LANES; i++)
            lanes[i] += values[done + i] * values[done + i];
    }
    double sum = 0;
    for (; done < count; done++)
        sum += values[done] * values[done];
    for (size_t i = 0; i < LANES; i++)
        sum += lanes[i];
    return sum;
}

/* Adds up the squares of a range of whole lines. Each line is cut at the same places wherever the
 * range starts, so that its sum does not depend on how the tensor is read. */
static sd_status add_squares(sd_computed_reader *reader, uint64_t first, uint64_t end, double *sums,
                             sd_error *err)
{
    const normalized *self = (const normalized *)reader->of;
    double *values = ((sd_batch *)reader->block)->values;
    uint64_t inner = self->axis.inner;
    sd_status status = SD_OK;
    for (uint64_t at = first, part; at < end && status == SD_OK; at += part) {
        part = inner <= SD_BATCH ? sd_min(end - at, SD_BATCH - SD_BATCH % inner)
                                 : sd_min(inner - at % inner, SD_BATCH);
        status = sd_read_values(reader, self->path, 0, at, part, values, err);
        for (size_t done = 0; done < part; done += inner)
            sums[(at + done - first) / inner % self->axis.size] +=
                sum_of_squares(values + done, sd_min(inner, part));
    }
    return status;
}

static sd_status find_factors(sd_computed_reader *reader, uint64_t slice, uint64_t count,
                              double *factors, sd_error *err)
{
    const normalized *self = (const normalized *)reader->of;
    double *magnitudes = ((sd_batch *)reader->block)->values;
    uint64_t first = slice * self->axis.inner;
    sd_clear_sums(factors, count);
    sd_status status = add_squares(
        reader, first, first + self->axis.outer * count * self->axis.inner, factors, err);
    for (uint64_t done = 0; done < count && status == SD_OK; done += SD_BATCH) {
        size_t part = sd_min(count - done, SD_BATCH);
        status = sd_read_values(reader, self->path, 1, slice + done, part, magnitudes, err);
        for (size_t i = 0; i < part; i++)
            factors[done + i] = magnitudes[i] / sqrt(factors[done + i]);
    }
    return status;
}

static sd_status find_all_factors(sd_computed_reader *reader, sd_error *err)
{
    normalized *self = (normalized *)reader->of;
    sd_status status = SD_OK;
    pthread_mutex_lock(&self->lock);
    if (!self->factors) {
        double *factors = malloc(self->axis.size * sizeof *factors);
        status =
            factors ? find_factors(reader, 0, self->axis.size, factors, err) : sd_fail_memory(err);
        if (status == SD_OK)
            self->factors = factors;
        else
            free(factors);
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

/* factors starts with that of the slice first_slice. */
static sd_status scale(sd_computed_reader *reader, const double *factors, uint64_t first_slice,
                       uint64_t first, uint64_t count, uint8_t *output, sd_error *err)
{
    const normalized *self = (const normalized *)reader->of;
    double *values = ((sd_batch *)reader->block)->values;
    sd_axis axis = self->axis;
    sd_status status = SD_OK;
    for (uint64_t at = first, end = first + count; at < end && status == SD_OK; at += SD_BATCH) {
        size_t part = sd_min(end - at, SD_BATCH);
        status = sd_read_values(reader, self->path, 0, at, part, values, err);
        for (size_t done = 0, run; done < part; done += run) {
            run = sd_min(part - done, axis.inner - (at + done) % axis.inner);
            sd_multiply(values + done, factors[(at + done) / axis.inner % axis.size - first_slice],
                        run);
        }
        sd_round_numbers(self->path, values, self->dtype,
                         output + (at - first) * self->computed.width, part);
    }
    return status;
}

static sd_status fill(sd_computed_reader *reader, uint64_t first, uint64_t count, uint8_t *output,
                      sd_error *err)
{
    const normalized *self = (const normalized *)reader->of;
    uint64_t inner = self->axis.inner;
    sd_status status = SD_OK;
    /* Going back within an input is costly if it is compressed, or is collected ahead. */
    if (self->axis.outer > 1 || inner > LONGEST_ROW || self->computed.bytes.sequential ||
        !sd_tensor_is_contiguous(self->computed.inputs[0])) {
        status = find_all_factors(reader, err);
        return status == SD_OK ? scale(reader, self->factors, 0, first, count, output, err)
                               : status;
    }
    double *factors = ((scratch *)reader->block)->factors;
    for (uint64_t at = first, end = first + count, stop; at < end && status == SD_OK; at = stop) {
        uint64_t row = at / inner;
        stop = sd_min(end, (row + SD_BATCH) * inner);
        status = find_factors(reader, row, (stop - 1) / inner + 1 - row, factors, err);
        if (status == SD_OK)
            status = scale(reader, factors, row, at, stop - at,
                           output + (at - first) * self->computed.width, err);
    }
    return status;
}

static void destroy(sd_computed *computed)
{
    normalized *self = (normalized *)computed;
    pthread_mutex_destroy(&self->lock);
    free(self->factors);
}

sd_bytes *sd_normalize_bytes(const sd_tensor *tensor, const sd_tensor *magnitudes, sd_axis axis,
                             sd_dtype dtype)
{
    const sd_tensor *inputs[] = {tensor, magnitudes};
    normalized *self = (normalized *)sd_computed_new(sizeof *self, dtype, tensor->count, inputs, 2);
    if (!self)
        return NULL;
    self->path = sd_fastest_floats();
    self->axis = axis;
    self->dtype = dtype;
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self->computed.fill = fill;
    self->computed.destroy = destroy;
    sd_computed_plan_reads(&self->computed, sizeof(scratch), false);
    return &self->computed.bytes;
}
