#include "tensor/reduce.h"

#include "numeric/arithmetic.h"
#include "tensor/elements.h"

enum { BATCH = 16 << 10 };

sd_axis sd_axis_of(const sd_tensor *tensor, size_t dim)
{
    sd_axis axis = {1, 1, 1};
    for (size_t d = 0; d < tensor->rank; d++) {
        bool is_outer = d < dim && dim < tensor->rank;
        *(d == dim   ? &axis.size
          : is_outer ? &axis.outer
                     : &axis.inner) *= (uint64_t)tensor->shape[d];
    }
    return axis;
}

typedef struct reduction {
    sd_axis axis;
    const double *vector; /* NULL to sum the slices */
    double *sums;
} reduction;

static void add_values(const reduction *r, const double *values, uint64_t first, size_t count)
{
    sd_axis axis = r->axis;
    for (size_t done = 0, run; done < count; done += run) {
        uint64_t line = (first + done) / axis.inner;
        uint64_t column = (first + done) % axis.inner;
        uint64_t within = line / axis.size * axis.inner + column;
        run = sd_min(count - done, axis.inner - column);
        for (size_t i = 0; i < run && !r->vector; i++)
            r->sums[within + i] += values[done + i];
        for (size_t i = 0; i < run && r->vector; i++)
            r->sums[line % axis.size] += values[done + i] * r->vector[within + i];
    }
}

static sd_status reduce(double **out, const sd_tensor *tensor, sd_axis axis, const double *vector,
                        sd_error *err)
{
    size_t room = sd_min(tensor->count, BATCH);
    *out = calloc((vector ? axis.size : axis.outer * axis.inner) + 1, sizeof **out);
    double *values = malloc((2 * room + 1) * sizeof *values);
    sd_status status = *out && values ? SD_OK : sd_fail_memory(err);
    const sd_float_path *path = sd_fastest_floats();
    sd_elements elements = sd_elements_open(tensor, 0, sd_tensor_size(tensor));
    for (uint64_t done = 0; done < tensor->count && status == SD_OK; done += BATCH) {
        size_t count = sd_min(tensor->count - done, BATCH);
        status =
            sd_elements_next(&elements, values + room, count * sd_dtype_size(tensor->dtype), err);
        if (status != SD_OK)
            break;
        sd_clear_sums(values, count);
        sd_add_numbers(path, values, 1, tensor->dtype, values + room, count);
        add_values(&(reduction){axis, vector, *out}, values, done, count);
    }
    sd_elements_close(&elements);
    free(values);
    return status;
}

sd_status sd_read_doubles(double **out, const sd_tensor *tensor, sd_error *err)
{
    sd_status status = reduce(out, tensor, (sd_axis){1, 1, tensor->count}, NULL, err);
    return status == SD_OK ? sd_bytes_verify(tensor->storage->bytes, NULL, err) : status;
}

sd_status sd_sum_slices(double **out, const sd_tensor *tensor, size_t dim, sd_error *err)
{
    return reduce(out, tensor, sd_axis_of(tensor, dim), NULL, err);
}

sd_status sd_multiply_slices(double **out, const sd_tensor *tensor, size_t dim,
                             const double *vector, sd_error *err)
{
    return reduce(out, tensor, sd_axis_of(tensor, dim), vector, err);
}
