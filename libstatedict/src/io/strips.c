#include "io/strips.h"

#include "base/memory.h"

/* A short read costs about the same whatever its size, so a wider strip would gain little. */
enum { STRIP_SIZE = 6000000, WIDEST = 1024, FEWEST_SETS = 4 };

/* Threads may be on both sides of the edge between two strips. */
typedef struct sd_strips {
    sd_runs held[2];  /* with offsets in the source; a count of 0 if there is none */
    uint64_t ends[2]; /* of the bytes that each was read from */
    size_t newest;
    uint8_t data[2][STRIP_SIZE];
} sd_strips;

static uint64_t strip_width(sd_runs runs)
{
    return sd_min(sd_min(runs.stride, WIDEST), STRIP_SIZE / runs.count) / runs.size * runs.size;
}

bool sd_fits_strip(const sd_bytes *bytes, sd_runs runs)
{
    return !bytes->ops && strip_width(runs) >= FEWEST_SETS * runs.size;
}

static bool holds(const sd_strips *strips, size_t which, sd_runs runs, uint64_t end)
{
    sd_runs held = strips->held[which];
    return held.count >= runs.count && held.stride == runs.stride && strips->ends[which] == end &&
           held.offset <= runs.offset && runs.offset + runs.size <= held.offset + held.size;
}

static sd_status fill(uint8_t *data, const sd_source *source, sd_runs runs, uint64_t end,
                      sd_error *err)
{
    sd_window window = {0};
    sd_status status = SD_OK;
    for (uint64_t i = 0; i < runs.count && status == SD_OK; i++, data += runs.size) {
        uint64_t at = runs.offset + i * runs.stride;
        size_t size = sd_min(runs.size, end - at);
        status = runs.stride <= SD_WINDOW_STRIDE
                     ? sd_window_read(&window, source, at, data, size, err)
                     : sd_source_read(source, at, data, size, err);
    }
    sd_window_free(&window);
    return status;
}

static sd_status read_locked(const sd_bytes *bytes, sd_runs runs, sd_strip_fn *use, void *context,
                             sd_error *err)
{
    sd_source *source = bytes->source;
    if (!source->strips && !(source->strips = calloc(1, sizeof *source->strips)))
        return sd_fail_memory(err);
    sd_strips *strips = source->strips;
    uint64_t end = bytes->offset + bytes->size;
    uint64_t width = strip_width(runs);
    uint64_t before = runs.offset % runs.stride % width / runs.size * runs.size;
    runs.offset += bytes->offset;
    size_t which = holds(strips, strips->newest, runs, end) ? strips->newest : !strips->newest;
    if (!holds(strips, which, runs, end)) {
        sd_runs strip = {runs.offset - before, width, runs.stride, runs.count};
        strips->held[which].count = 0;
        sd_status status = fill(strips->data[which], source, strip, end, err);
        if (status != SD_OK)
            return status;
        strips->held[which] = strip;
        strips->ends[which] = end;
        strips->newest = which;
    }
    sd_runs held = strips->held[which];
    use(context, strips->data[which] + (runs.offset - held.offset), held.size);
    return SD_OK;
}

sd_status sd_read_through_strip(const sd_bytes *bytes, sd_runs runs, sd_strip_fn *use,
                                void *context, sd_error *err)
{
    if (runs.offset + (runs.count - 1) * runs.stride + runs.size > bytes->size)
        return sd_fail_damaged(err, sd_bytes_origin(bytes), "a read reaches past its storage");
    pthread_mutex_lock(&bytes->source->strips_lock);
    sd_status status = read_locked(bytes, runs, use, context, err);
    pthread_mutex_unlock(&bytes->source->strips_lock);
    return status;
}
