#include "tensor/lazy/low_rank.h"

#include "numeric/cast.h"
#include "tensor/lazy/numbers.h"

enum { WEIGHT, LEFT, RIGHT };

typedef struct low_rank {
    sd_computed computed;
    const sd_float_path *path;
    sd_dtype dtype;
    float scale;
    size_t depth;
    size_t columns;
    size_t most_rows; /* of left, that a reader holds */
} low_rank;

typedef struct scratch {
    double stored[SD_BATCH];
    float values[SD_BATCH];
    bool has_right;
    uint64_t first_row; /* like end_row, of the part of left that is loaded */
    uint64_t end_row;
    float factors[]; /* all of right, and then that part */
} scratch;

static sd_status read_floats(sd_computed_reader *reader, size_t input, uint64_t first,
                             uint64_t count, float *floats, sd_error *err)
{
    const low_rank *self = (const low_rank *)reader->of;
    sd_dtype dtype = self->computed.inputs[input]->dtype;
    double *stored = ((scratch *)reader->block)->stored;
    if (dtype == SD_FLOAT32)
        return sd_computed_read(reader, input, first, count, floats, err);
    sd_status status = SD_OK;
    for (uint64_t done = 0; done < count && status == SD_OK; done += SD_BATCH) {
        size_t part = sd_min(count - done, SD_BATCH);
        status = sd_computed_read(reader, input, first + done, part, stored, err);
        if (status == SD_OK)
            sd_cast(self->path, dtype, stored, SD_FLOAT32, floats + done, part);
    }
    return status;
}

/* Lends a row of left. */
static sd_status find_row(const float **out, sd_computed_reader *reader, uint64_t row,
                          sd_error *err)
{
    const low_rank *self = (const low_rank *)reader->of;
    scratch *s = (scratch *)reader->block;
    float *rows = s->factors + self->depth * self->columns;
    sd_status status = SD_OK;
    if (row < s->first_row || row >= s->end_row) {
        uint64_t count =
            sd_min(self->most_rows, (uint64_t)self->computed.inputs[LEFT]->shape[0] - row);
        status = read_floats(reader, LEFT, row * self->depth, count * self->depth, rows, err);
        s->first_row = row;
        s->end_row = status == SD_OK ? row + count : row;
    }
    *out = rows + (row - s->first_row) * self->depth;
    return status;
}

static sd_status add_update(sd_computed_reader *reader, uint64_t first, size_t count, sd_error *err)
{
    const low_rank *self = (const low_rank *)reader->of;
    scratch *s = (scratch *)reader->block;
    sd_status status = SD_OK;
    for (size_t done = 0, run; done < count && status == SD_OK; done += run) {
        size_t column = (first + done) % self->columns;
        sd_row_product product = {NULL, s->factors + column, self->depth, self->columns,
                                  self->scale};
        run = sd_min(count - done, self->columns - column);
        status = find_row(&product.row, reader, (first + done) / self->columns, err);
        if (status == SD_OK)
            sd_add_product(s->values + done, &product, run);
    }
    return status;
}

static sd_status fill_doubles(sd_computed_reader *reader, uint64_t first, size_t count,
                              uint8_t *output, sd_error *err)
{
    const low_rank *self = (const low_rank *)reader->of;
    scratch *s = (scratch *)reader->block;
    memset(s->values, 0, count * sizeof *s->values);
    sd_status status = add_update(reader, first, count, err);
    if (status == SD_OK)
        status = sd_computed_read(reader, WEIGHT, first, count, s->stored, err);
    if (status != SD_OK)
        return status;
    sd_add_numbers(self->path, s->stored, 1, SD_FLOAT32, s->values, count);
    memcpy(output, s->stored, count * sizeof *s->stored);
    return SD_OK;
}

static sd_status fill_floats(sd_computed_reader *reader, uint64_t first, size_t count,
                             uint8_t *output, sd_error *err)
{
    const low_rank *self = (const low_rank *)reader->of;
    scratch *s = (scratch *)reader->block;
    sd_status status = read_floats(reader, WEIGHT, first, count, s->values, err);
    if (status == SD_OK)
        status = add_update(reader, first, count, err);
    if (status == SD_OK && self->dtype == SD_FLOAT32)
        memcpy(output, s->values, count * sizeof *s->values);
    else if (status == SD_OK)
        sd_cast(self->path, SD_FLOAT32, s->values, self->dtype, output, count);
    return status;
}

static sd_status fill(sd_computed_reader *reader, uint64_t first, uint64_t count, uint8_t *output,
                      sd_error *err)
{
    const low_rank *self = (const low_rank *)reader->of;
    scratch *s = (scratch *)reader->block;
    sd_status status = SD_OK;
    if (!reader->each || !s->has_right) {
        s->first_row = s->end_row = 0;
        status = read_floats(reader, RIGHT, 0, self->depth * self->columns, s->factors, err);
        s->has_right = status == SD_OK;
    }
    for (uint64_t done = 0; done < count && status == SD_OK; done += SD_BATCH)
        status = (self->dtype == SD_FLOAT64 ? fill_doubles : fill_floats)(
            reader, first + done, sd_min(count - done, SD_BATCH),
            output + done * self->computed.width, err);
    return status;
}

sd_bytes *sd_add_low_rank(const sd_tensor *weight, const sd_tensor *left, const sd_tensor *right,
                          double scale, sd_dtype dtype)
{
    const sd_tensor *inputs[] = {weight, left, right};
    low_rank *self = (low_rank *)sd_computed_new(sizeof *self, dtype, weight->count, inputs, 3);
    if (!self)
        return NULL;
    self->path = sd_fastest_floats();
    self->dtype = dtype;
    self->scale = (float)scale;
    self->depth = (size_t)right->shape[0];
    self->columns = right->count / self->depth;
    self->most_rows = sd_max(1, SD_BATCH / self->depth);
    self->computed.fill = fill;
    size_t floats = self->depth * (self->columns + self->most_rows);
    sd_computed_plan_reads(&self->computed, sizeof(scratch) + floats * sizeof(float), true);
    return &self->computed.bytes;
}
