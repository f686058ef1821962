#include "tensor/lazy/scaled.h"

#include "tensor/lazy/numbers.h"

typedef struct scaled {
    sd_computed computed;
    const sd_float_path *path;
    sd_blocks blocks;
    sd_dtype dtype;
} scaled;

typedef struct scratch {
    sd_batch batch;
    double factors[SD_BATCH];
    uint64_t first_factor; /* like the count, of those that are loaded */
    size_t factor_count;
} scratch;

/* Makes sure that count factors from first on are loaded. The rows of a block share theirs. */
static sd_status load_factors(sd_computed_reader *reader, uint64_t first, size_t count,
                              sd_error *err)
{
    enum { FEWEST = 256 };
    const scaled *self = (const scaled *)reader->of;
    scratch *s = (scratch *)reader->block;
    if (first >= s->first_factor && first + count <= s->first_factor + s->factor_count)
        return SD_OK;
    s->first_factor = first;
    s->factor_count = sd_min(sd_max(count, FEWEST), self->computed.inputs[1]->count - first);
    return sd_read_values(reader, self->path, 1, first, s->factor_count, s->factors, err);
}

/* The values lie within one row. */
static sd_status scale_run(sd_computed_reader *reader, double *values, uint64_t first, size_t count,
                           sd_error *err)
{
    sd_blocks b = ((const scaled *)reader->of)->blocks;
    const scratch *s = (const scratch *)reader->block;
    uint64_t row = first / b.columns;
    uint64_t column = first % b.columns;
    uint64_t grid_row =
        row / b.rows * sd_block_count(b.rows, b.block_rows) + row % b.rows / b.block_rows;
    uint64_t start =
        grid_row * sd_block_count(b.columns, b.block_columns) + column / b.block_columns;
    sd_status status = load_factors(
        reader, start, sd_block_count(column % b.block_columns + count, b.block_columns), err);
    if (status != SD_OK)
        return status;
    const double *factor = s->factors + (start - s->first_factor);
    for (size_t i = 0; b.block_columns == 1 && i < count; i++)
        values[i] *= factor[i];
    for (size_t done = 0, part; b.block_columns > 1 && done < count; done += part) {
        part = sd_min(count - done, b.block_columns - (column + done) % b.block_columns);
        sd_multiply(values + done, *factor++, part);
    }
    return SD_OK;
}

static sd_status fill(sd_computed_reader *reader, uint64_t first, uint64_t count, uint8_t *output,
                      sd_error *err)
{
    const scaled *self = (const scaled *)reader->of;
    scratch *s = (scratch *)reader->block;
    uint64_t columns = self->blocks.columns;
    sd_status status = SD_OK;
    s->first_factor = s->factor_count = 0;
    for (uint64_t at = first, end = first + count; at < end && status == SD_OK; at += SD_BATCH) {
        size_t part = sd_min(end - at, SD_BATCH);
        status = sd_read_values(reader, self->path, 0, at, part, s->batch.values, err);
        for (size_t done = 0, run; done < part && status == SD_OK; done += run) {
            run = sd_min(part - done, columns - (at + done) % columns);
            status = scale_run(reader, s->batch.values + done, at + done, run, err);
        }
        sd_round_numbers(self->path, s->batch.values, self->dtype,
                         output + (at - first) * self->computed.width, part);
    }
    return status;
}

sd_bytes *sd_scale_bytes(const sd_tensor *tensor, const sd_tensor *factors, sd_blocks blocks,
                         sd_dtype dtype)
{
    const sd_tensor *inputs[] = {tensor, factors};
    scaled *self = (scaled *)sd_computed_new(sizeof *self, dtype, tensor->count, inputs, 2);
    if (!self)
        return NULL;
    self->path = sd_fastest_floats();
    self->blocks = blocks;
    self->dtype = dtype;
    self->computed.fill = fill;
    sd_computed_plan_reads(&self->computed, sizeof(scratch), true);
    return &self->computed.bytes;
}
