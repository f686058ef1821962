#include "tensor/lazy/summed.h"

#include "tensor/lazy/numbers.h"

typedef struct summed {
    sd_computed computed;
    const sd_float_path *path;
    size_t parts; /* numbers in an element */
    double divisor;
    double factors[];
} summed;

static sd_dtype scalar_of(const summed *self, size_t input)
{
    return sd_dtype_describe(self->computed.inputs[input]->dtype)->scalar;
}

static sd_status fill_batch(sd_computed_reader *reader, uint64_t first, size_t count,
                            uint8_t *output, sd_error *err)
{
    const summed *self = (const summed *)reader->of;
    sd_batch *batch = (sd_batch *)reader->block;
    size_t numbers = count * self->parts;
    sd_clear_sums(batch->values, numbers);
    for (size_t turn = 1; turn <= self->computed.input_count; turn++) {
        size_t i = turn % self->computed.input_count;
        sd_status status = sd_computed_read(reader, i, first, count, batch->stored, err);
        if (status != SD_OK)
            return status;
        sd_add_numbers(self->path, batch->values, self->factors[i], scalar_of(self, i),
                       batch->stored, numbers);
    }
    sd_divide_numbers(batch->values, self->divisor, numbers);
    reader->of->overflows +=
        sd_round_numbers(self->path, batch->values, scalar_of(self, 0), output, numbers);
    return SD_OK;
}

static sd_status fill(sd_computed_reader *reader, uint64_t first, uint64_t count, uint8_t *output,
                      sd_error *err)
{
    size_t most = SD_BATCH / ((const summed *)reader->of)->parts;
    sd_status status = SD_OK;
    for (uint64_t done = 0; done < count && status == SD_OK; done += most)
        status = fill_batch(reader, first + done, sd_min(count - done, most),
                            output + done * reader->of->width, err);
    return status;
}

sd_bytes *sd_sum_bytes(const sd_tensor *const *terms, const double *factors, size_t count,
                       double divisor)
{
    sd_dtype dtype = terms[0]->dtype;
    summed *self = (summed *)sd_computed_new(sizeof *self + count * sizeof *factors, dtype,
                                             terms[0]->count, terms, count);
    if (!self)
        return NULL;
    self->path = sd_fastest_floats();
    self->parts = sd_dtype_describe(dtype)->family == SD_FAMILY_COMPLEX ? 2 : 1;
    self->divisor = divisor;
    memcpy(self->factors, factors, count * sizeof *factors);
    self->computed.fill = fill;
    sd_computed_plan_reads(&self->computed, sizeof(sd_batch), true);
    for (size_t i = 0; i < count; i++)
        self->computed.bytes.sequential |= !sd_elements_divisible(terms[i]);
    return &self->computed.bytes;
}
