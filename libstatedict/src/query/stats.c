#include "query/stats.h"

#include "base/pieces.h"
#include "numeric/moments.h"
#include "numeric/widen.h"
#include "tensor/elements.h"

#include <math.h>

enum { SAMPLE_SIZE = 16384 };

/* What the pieces of a tensor share while it is being read. */
typedef struct reading {
    size_t pieces_left;
    double sample[];
} reading;

typedef struct piece_result {
    sd_moments moments;
    sd_sum sum;
} piece_result;

typedef struct measurer {
    sd_measured *items;
    sd_work work;
    sd_pieces pieces;
    reading **readings;    /* by item */
    piece_result *results; /* by task; they are merged in order, so threads change no digit */
} measurer;

const char *sd_concern_text(sd_concern concern)
{
    switch (concern) {
    case SD_CONCERN_NAN:
        return "NaN";
    case SD_CONCERN_INFINITY:
        return "infinity";
    case SD_CONCERN_ALL_ZEROS:
        return "all zeros";
    case SD_CONCERN_ABOVE_FLOAT16:
        return "too large for float16";
    case SD_CONCERN_BELOW_FLOAT16:
        return "too small for float16";
    default:
        return NULL;
    }
}

bool sd_tensor_has_numbers(const sd_tensor *tensor)
{
    if (!tensor || !sd_tensor_has_data(tensor) || sd_dtype_is(tensor->dtype, SD_FAMILY_OPAQUE))
        return false;
    return !sd_dtype_describe(tensor->dtype)->per_byte ||
           (sd_tensor_is_contiguous(tensor) && tensor->offset == 0);
}

/* One element of each run of this many is in the sample. */
static uint64_t sample_step(const sd_tensor *tensor)
{
    return tensor->count / SAMPLE_SIZE + (tensor->count % SAMPLE_SIZE != 0 || !tensor->count);
}

/* The place within the run varies, or the sample could be one column of a matrix. */
static uint64_t sampled_index(uint64_t run, uint64_t step)
{
    uint64_t fraction = (run * UINT64_C(0x9E3779B97F4A7C15)) >> 40;
    return run * step + (fraction * sd_min(step, UINT32_MAX) >> 24);
}

/* first is the index of the first number in its tensor. */
static void add_numbers(sd_moments *moments, double *sample, const sd_tensor *tensor,
                        sd_dtype dtype, const char *numbers, uint64_t first, size_t count)
{
    uint64_t step = sample_step(tensor);
    size_t width = sd_dtype_size(dtype);
    sd_moments_add(moments, dtype, numbers, count);
    if (step == 1)
        sd_to_doubles(dtype, numbers, count, sample + first);
    for (uint64_t run = first / step; step > 1 && run * step < first + count; run++) {
        uint64_t index = sampled_index(run, step) - first;
        if (index < count)
            sd_to_doubles(dtype, numbers + index * width, 1, &sample[run]);
    }
}

static void add_magnitudes(sd_moments *moments, double *sample, const sd_tensor *tensor,
                           const char *numbers, uint64_t first, size_t count)
{
    enum { BATCH = 1024 };
    const sd_dtype_info *info = sd_dtype_describe(tensor->dtype);
    for (size_t done = 0; done < count; done += BATCH) {
        double values[2 * BATCH];
        size_t part = sd_min(count - done, BATCH);
        sd_to_doubles(info->scalar, numbers + done * info->size, 2 * part, values);
        for (size_t i = 0; i < part; i++) {
            const double *parts = &values[2 * i];
            values[i] = isnan(parts[0]) || isnan(parts[1]) ? NAN : hypot(parts[0], parts[1]);
        }
        add_numbers(moments, sample, tensor, SD_FLOAT64, (const char *)values, first + done, part);
    }
}

static sd_status read_piece(measurer *m, sd_piece piece, piece_result *result, double *sample,
                            char *block, sd_error *err)
{
    const sd_tensor *tensor = m->items[piece.item].tensor;
    size_t width = sd_dtype_size(tensor->dtype);
    sd_dtype dtype = tensor->quantizer ? SD_FLOAT32 : tensor->dtype;
    size_t most = SD_BLOCK_SIZE / sd_dtype_size(dtype);
    sd_elements elements = sd_elements_open(tensor, piece.start, piece.end);
    sd_elements_sum_into(&elements, &result->sum);
    sd_status status = SD_OK;
    for (uint64_t at = piece.start / width; at < piece.end / width && status == SD_OK; at += most) {
        size_t count = sd_min(piece.end / width - at, most);
        status = tensor->quantizer ? sd_tensor_read_float32(tensor, at, (void *)block, count, err)
                                   : sd_elements_next(&elements, block, count * width, err);
        if (status != SD_OK)
            break;
        if (sd_dtype_is(dtype, SD_FAMILY_COMPLEX))
            add_magnitudes(&result->moments, sample, tensor, block, at, count);
        else
            add_numbers(&result->moments, sample, tensor, dtype, block, at, count);
        status = sd_work_advance(&m->work, count * width, err);
    }
    sd_elements_close(&elements);
    return status;
}

static unsigned concerns_of(const sd_stats *stats, const sd_tensor *tensor)
{
    static const double rounds_to_infinity = 65520;
    static const double rounds_to_zero = 0x1p-25;
    if (tensor->count == 0 || sd_dtype_is(tensor->dtype, SD_FAMILY_INTEGER))
        return 0;
    double largest = fmax(-stats->min, stats->max);
    return (stats->nans ? SD_CONCERN_NAN : 0U) | (stats->infinities ? SD_CONCERN_INFINITY : 0U) |
           (stats->zeros == tensor->count ? SD_CONCERN_ALL_ZEROS : 0U) |
           (largest >= rounds_to_infinity ? SD_CONCERN_ABOVE_FLOAT16 : 0U) |
           (largest > 0 && largest <= rounds_to_zero ? SD_CONCERN_BELOW_FLOAT16 : 0U);
}

/* Halves keep the widest range within a double. */
static uint16_t *bin_of(sd_stats *stats, double value)
{
    double range = stats->max / 2 - stats->min / 2;
    double place = range > 0 ? (value / 2 - stats->min / 2) / range : 0.5;
    return &stats->histogram[place < 1 ? (int)(place * SD_HISTOGRAM_BINS) : SD_HISTOGRAM_BINS - 1];
}

static sd_stats stats_of(const sd_moments *all, const sd_tensor *tensor, const double *sample)
{
    sd_stats stats = {NAN, NAN, NAN, NAN, 0, all->zeros, all->nans, .infinities = all->infinities};
    if (all->finite > 0) {
        long double spread = fmaxl(all->spread, 0);
        stats.min = all->min;
        stats.max = all->max;
        stats.mean = (double)all->mean;
        stats.std = (double)sqrtl(spread / (long double)all->finite);
        stats.l2 = (double)sqrtl(spread + all->mean * all->mean * (long double)all->finite);
        uint64_t step = sample_step(tensor);
        for (uint64_t run = 0; sampled_index(run, step) < tensor->count; run++) {
            if (isfinite(sample[run]))
                ++*bin_of(&stats, sample[run]);
        }
        if (*bin_of(&stats, stats.min) == 0)
            *bin_of(&stats, stats.min) = 1;
        if (*bin_of(&stats, stats.max) == 0)
            *bin_of(&stats, stats.max) = 1;
    }
    stats.concerns = concerns_of(&stats, tensor);
    return stats;
}

static sd_status finish_item(measurer *m, size_t index, sd_error *err)
{
    sd_measured *item = &m->items[index];
    piece_result all = {0};
    for (size_t i = 0; i < sd_pieces_of_item(&m->pieces, index); i++) {
        const piece_result *part = &m->results[m->pieces.items.items[index].first_task + i];
        sd_moments_merge(&all.moments, &part->moments);
        sd_sum_join(&all.sum, part->sum);
    }
    item->stats = stats_of(&all.moments, item->tensor, m->readings[index]->sample);
    free(m->readings[index]);
    m->readings[index] = NULL;
    return sd_check_when_read(item->tensor, sd_tensor_size(item->tensor), all.sum, err);
}

/* Tasks are dealt in order, so only a few tensors have a sample at any time. */
static reading *join_reading(measurer *m, size_t index)
{
    pthread_mutex_lock(&m->work.lock);
    size_t size = sd_min(m->items[index].tensor->count, SAMPLE_SIZE) * sizeof(double);
    if (!m->readings[index] && (m->readings[index] = malloc(sizeof(reading) + size)))
        m->readings[index]->pieces_left = sd_pieces_of_item(&m->pieces, index);
    reading *shared = m->readings[index];
    pthread_mutex_unlock(&m->work.lock);
    return shared;
}

static bool is_last_to_leave(measurer *m, reading *shared)
{
    pthread_mutex_lock(&m->work.lock);
    bool is_last = --shared->pieces_left == 0;
    pthread_mutex_unlock(&m->work.lock);
    return is_last;
}

static sd_status measure_piece(void *context, size_t task, void *block, sd_error *err)
{
    measurer *m = context;
    sd_piece piece = sd_pieces_at(&m->pieces, task);
    const sd_measured *item = &m->items[piece.item];
    if (!item->tensor)
        return SD_OK;
    reading *shared = join_reading(m, piece.item);
    if (!shared)
        return sd_fail_memory(err);
    piece_result result = {0};
    sd_status status = read_piece(m, piece, &result, shared->sample, block, err);
    m->results[task] = result;
    if (status == SD_OK && is_last_to_leave(m, shared))
        status = finish_item(m, piece.item, err);
    return sd_name_damaged_tensor(status, item->tensor, item->path, err);
}

sd_status sd_measure(sd_measured *items, size_t count, const sd_work_options *options,
                     sd_error *err)
{
    measurer m = {.items = items, .work = sd_work_start(options)};
    bool ok = true;
    for (size_t i = 0; i < count && ok; i++) {
        const sd_tensor *tensor = items[i].tensor;
        ok = sd_pieces_add(&m.pieces, tensor ? tensor->count * sd_dtype_size(tensor->dtype) : 0,
                           tensor && sd_elements_divisible(tensor));
        m.work.task_memory = sd_max(m.work.task_memory, tensor ? sd_elements_memory(tensor) : 0);
    }
    m.work.total = m.pieces.bytes;
    m.work.task_memory += SAMPLE_SIZE * sizeof(double);
    m.readings = calloc(count + 1, sizeof *m.readings);
    m.results = calloc(m.pieces.tasks + 1, sizeof *m.results);
    sd_status status =
        ok && m.readings && m.results
            ? sd_work_run(&m.work, m.pieces.tasks, measure_piece, &m, SD_BLOCK_SIZE, err)
            : sd_fail_memory(err);
    for (size_t i = 0; m.readings && i < count; i++)
        free(m.readings[i]);
    free(m.readings);
    free(m.results);
    free(m.pieces.items.items);
    return status;
}
