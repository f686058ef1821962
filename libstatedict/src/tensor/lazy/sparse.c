/* The entries are never all in memory. For each zone of them we keep only the span of the dense
 * form that it touches, so a range costs little if they are in row-major order, and a pass over the
 * indices if they are not. */
#include "tensor/lazy/sparse.h"

#include "numeric/decode.h"
#include "numeric/half.h"
#include "tensor/lazy/computed.h"

enum { VALUES, INDICES, COMPRESSED, PART_COUNT };
enum { ZONE_ENTRIES = 4096, WINDOW_SIZE = 32 << 10 };

static bool same_sizes(const int64_t *a, const int64_t *b, size_t count)
{
    return memcmp(a, b, count * sizeof *a) == 0;
}

static bool is_index(const sd_tensor *tensor)
{
    return tensor->dtype == SD_INT64 || tensor->dtype == SD_INT32;
}

/* indices is [sparse dimensions, entries], and values [entries, dense dimensions...]. */
static bool coordinates_fit(const sd_sparse *s)
{
    if (s->indices->rank != 2 || s->values->rank == 0 ||
        s->indices->shape[0] != s->dense->rank - (s->values->rank - 1))
        return false;
    return s->indices->shape[1] == s->values->shape[0] &&
           same_sizes(s->values->shape + 1, s->dense->shape + s->indices->shape[0],
                      s->values->rank - 1U);
}

/* After the batch dimensions, compressed is [rows + 1], indices [entries], and values [entries,
 * block's rows, block's columns, dense dimensions...]. Columns may take the place of rows. */
static bool compressed_fits(const sd_sparse *s)
{
    size_t batch = s->compressed->rank - 1U;
    size_t head = batch + (s->blocked ? 3 : 1);
    if (!is_index(s->compressed) || s->compressed->rank == 0 || s->indices->rank != batch + 1 ||
        s->values->rank < head || s->dense->rank != batch + 2 + (s->values->rank - head))
        return false;
    const int64_t *matrix = s->dense->shape + batch;
    const int64_t *block = s->blocked ? s->values->shape + batch + 1 : (const int64_t[]){1, 1};
    return block[0] > 0 && block[1] > 0 && matrix[0] % block[0] == 0 && matrix[1] % block[1] == 0 &&
           s->compressed->shape[batch] - 1 == matrix[s->by_column] / block[s->by_column] &&
           same_sizes(s->compressed->shape, s->dense->shape, batch) &&
           same_sizes(s->indices->shape, s->dense->shape, batch) &&
           same_sizes(s->values->shape, s->indices->shape, batch + 1) &&
           same_sizes(s->values->shape + head, matrix + 2, s->values->rank - head);
}

bool sd_sparse_fits(const sd_sparse *sparse)
{
    return is_index(sparse->indices) &&
           (sparse->compressed ? compressed_fits(sparse) : coordinates_fit(sparse));
}

bool sd_sparse_supports(sd_dtype dtype)
{
    const sd_dtype_info *info = sd_dtype_describe(dtype);
    bool is_float = info->family == SD_FAMILY_FLOAT || info->family == SD_FAMILY_COMPLEX;
    return info->family == SD_FAMILY_INTEGER || dtype == SD_BOOL || (is_float && info->size > 1);
}

static uint16_t to_half(sd_convert_fn *convert, float value)
{
    uint16_t half;
    convert(&value, &half, 1);
    return half;
}

#define ADD_EACH(type, sum)                              \
    for (size_t at = 0; at < size; at += sizeof(type)) { \
        type a;                                          \
        type b;                                          \
        memcpy(&a, to + at, sizeof a);                   \
        memcpy(&b, from + at, sizeof b);                 \
        a = (type)(sum);                                 \
        memcpy(to + at, &a, sizeof a);                   \
    }

static void add(sd_dtype dtype, uint8_t *to, const uint8_t *from, size_t size)
{
    sd_dtype scalar = sd_dtype_describe(dtype)->scalar;
    size_t width = sd_dtype_size(scalar);
    if (scalar == SD_FLOAT32)
        ADD_EACH(float, a + b)
    else if (scalar == SD_FLOAT64)
        ADD_EACH(double, a + b)
    else if (scalar == SD_FLOAT16)
        ADD_EACH(uint16_t,
                 to_half(sd_portable_floats.to_float16, sd_from_float16(a) + sd_from_float16(b)))
    else if (scalar == SD_BFLOAT16)
        ADD_EACH(uint16_t,
                 to_half(sd_portable_floats.to_bfloat16, sd_from_bfloat16(a) + sd_from_bfloat16(b)))
    else if (scalar == SD_BOOL)
        ADD_EACH(uint8_t, a || b)
    else
        for (size_t at = 0; at < size; at += width) {
            uint64_t sum = sd_load_le(to + at, width) + sd_load_le(from + at, width);
            memcpy(to + at, &sum, width);
        }
}

/* What one index runs over. All distances here are in elements of the dense form. */
typedef struct axis {
    uint64_t size;
    uint64_t stride;
} axis;

typedef struct zone {
    uint64_t lowest; /* of the places where its entries start */
    uint64_t highest;
    uint64_t group; /* the element of the compressed indices from which to seek its first entry */
} zone;

typedef struct densifier {
    sd_computed computed;
    uint64_t entries;
    uint64_t entries_per_batch;
    uint64_t batch_stride;
    axis compressed;
    uint64_t run; /* an entry is `rows` runs of neighbours */
    axis rows;
    pthread_mutex_t lock;
    zone *zones; /* made by the first read */
    size_t axis_count;
    axis axes[]; /* of the indices that are not compressed */
} densifier;

typedef struct window {
    uint64_t first;
    uint64_t end;
    uint8_t data[WINDOW_SIZE];
} window;

/* One thread's pass over the entries. The first failure sticks in status. */
typedef struct pass {
    const densifier *of;
    sd_status status;
    sd_error *err;
    window windows[PART_COUNT];
    uint64_t places[ZONE_ENTRIES];
} pass;

/* Points at a part's element, which the window's later ones follow. */
static const uint8_t *element_at(pass *p, size_t part, uint64_t index)
{
    const sd_tensor *tensor = p->of->computed.inputs[part];
    size_t width = sd_dtype_size(tensor->dtype);
    window *w = &p->windows[part];
    if (index < w->first || index >= w->end) {
        w->first = index;
        w->end = sd_min(tensor->count, index + WINDOW_SIZE / width);
        if (p->status == SD_OK)
            p->status =
                sd_tensor_read(tensor, index * width, w->data, (w->end - index) * width, p->err);
    }
    return w->data + (index - w->first) * width;
}

/* A negative one comes out too large for any use. */
static uint64_t index_at(pass *p, size_t part, uint64_t index)
{
    const uint8_t *element = element_at(p, part, index);
    if (p->of->computed.inputs[part]->dtype == SD_INT64)
        return sd_load_le(element, 8);
    return (uint64_t)(int32_t)sd_load_le(element, 4);
}

static void require(pass *p, bool condition)
{
    if (!condition && p->status == SD_OK)
        p->status = sd_fail_damaged(p->err, sd_bytes_origin(&p->of->computed.bytes),
                                    "damaged: a sparse tensor has an index outside its shape");
}

/* The place of the row or column that holds an entry. *group moves on to it. */
static uint64_t find_group(pass *p, uint64_t entry, uint64_t *group)
{
    const densifier *d = p->of;
    uint64_t batch = entry / d->entries_per_batch;
    uint64_t within = entry % d->entries_per_batch;
    uint64_t start = batch * (d->compressed.size + 1);
    uint64_t end = start + d->compressed.size;
    *group = sd_max(*group, start);
    while (*group < end && p->status == SD_OK && index_at(p, COMPRESSED, *group + 1) <= within)
        ++*group;
    require(p, *group < end);
    return batch * d->batch_stride + (*group - start) * d->compressed.stride;
}

/* Works out where each entry of a zone starts, and returns how many it has. */
static size_t decode_zone(pass *p, size_t number, uint64_t *group)
{
    const densifier *d = p->of;
    uint64_t first = (uint64_t)number * ZONE_ENTRIES;
    size_t count = sd_min(d->entries - first, ZONE_ENTRIES);
    for (size_t i = 0; i < count; i++)
        p->places[i] = d->computed.input_count > COMPRESSED ? find_group(p, first + i, group) : 0;
    for (size_t a = 0; a < d->axis_count; a++) {
        for (size_t i = 0; i < count; i++) {
            uint64_t index = index_at(p, INDICES, a * d->entries + first + i);
            require(p, index < d->axes[a].size);
            p->places[i] += index * d->axes[a].stride;
        }
    }
    return p->status == SD_OK ? count : 0;
}

static size_t zone_count(const densifier *d)
{
    return (d->entries + ZONE_ENTRIES - 1) / ZONE_ENTRIES;
}

static void measure_zones(densifier *d, pass *p, const sd_computed_reader *reader)
{
    for (size_t part = 0; part < d->computed.input_count && p->status == SD_OK; part++)
        p->status = sd_computed_verify(reader, part, p->err);
    zone *zones = calloc(zone_count(d) + 1, sizeof *zones);
    if (!zones && p->status == SD_OK)
        p->status = sd_fail_memory(p->err);
    uint64_t group = 0;
    for (size_t z = 0; z < zone_count(d) && p->status == SD_OK; z++) {
        zones[z] = (zone){.lowest = UINT64_MAX, .group = group};
        for (size_t i = 0, count = decode_zone(p, z, &group); i < count; i++) {
            zones[z].lowest = sd_min(zones[z].lowest, p->places[i]);
            zones[z].highest = sd_max(zones[z].highest, p->places[i]);
        }
    }
    if (p->status == SD_OK)
        d->zones = zones;
    else
        free(zones);
}

/* Adds what an entry has within first..end of the dense form to that range's output. */
static void add_entry(pass *p, uint64_t entry, uint64_t place, uint64_t first, uint64_t end,
                      uint8_t *output)
{
    const densifier *d = p->of;
    size_t width = d->computed.width;
    for (uint64_t row = 0; row < d->rows.size && place < end; row++, place += d->rows.stride) {
        uint64_t stop = sd_min(place + d->run, end);
        for (uint64_t at = sd_max(place, first), count; at < stop; at += count) {
            uint64_t value = (entry * d->rows.size + row) * d->run + (at - place);
            const uint8_t *values = element_at(p, VALUES, value);
            count = sd_min(stop - at, p->windows[VALUES].end - value);
            add(d->computed.inputs[VALUES]->dtype, output + (at - first) * width, values,
                count * width);
        }
    }
}

static sd_status fill(sd_computed_reader *reader, uint64_t first, uint64_t count, uint8_t *output,
                      sd_error *err)
{
    densifier *d = (densifier *)reader->of;
    pass *p = calloc(1, sizeof *p);
    if (!p)
        return sd_fail_memory(err);
    p->of = d;
    p->err = err;
    pthread_mutex_lock(&d->lock);
    if (!d->zones)
        measure_zones(d, p, reader);
    pthread_mutex_unlock(&d->lock);
    memset(output, 0, count * d->computed.width);
    uint64_t extent = (d->rows.size - 1) * d->rows.stride + d->run;
    for (size_t z = 0; p->status == SD_OK && z < zone_count(d); z++) {
        zone own = d->zones[z];
        if (own.lowest >= first + count || own.highest + extent <= first)
            continue;
        for (size_t i = 0, entries = decode_zone(p, z, &own.group); i < entries; i++)
            add_entry(p, (uint64_t)z * ZONE_ENTRIES + i, p->places[i], first, first + count,
                      output);
    }
    sd_status status = p->status;
    free(p);
    return status;
}

static void destroy(sd_computed *self)
{
    free(((densifier *)self)->zones);
}

static void lay_out_coordinates(densifier *d, const sd_sparse *s)
{
    d->entries = (uint64_t)s->values->shape[0];
    d->rows.size = 1;
    d->run = s->dense->count;
    for (size_t a = 0; a < d->axis_count; a++) {
        d->axes[a] = (axis){(uint64_t)s->dense->shape[a], (uint64_t)s->dense->strides[a]};
        d->run = d->axes[a].stride;
    }
}

static void lay_out_compressed(densifier *d, const sd_sparse *s)
{
    size_t batch = s->compressed->rank - 1U;
    const int64_t *block = s->blocked ? s->values->shape + batch + 1 : (const int64_t[]){1, 1};
    axis matrix[2];
    for (size_t a = 0; a < 2; a++)
        matrix[a] = (axis){(uint64_t)(s->dense->shape[batch + a] / block[a]),
                           (uint64_t)s->dense->strides[batch + a] * (uint64_t)block[a]};
    d->entries = s->indices->count;
    d->entries_per_batch = (uint64_t)s->indices->shape[batch];
    d->batch_stride = matrix[0].size * matrix[0].stride;
    d->compressed = matrix[s->by_column];
    d->axes[0] = matrix[!s->by_column];
    d->rows = (axis){(uint64_t)block[0], (uint64_t)s->dense->strides[batch]};
    d->run = matrix[1].stride;
}

sd_bytes *sd_densify(const sd_sparse *sparse)
{
    const sd_tensor *parts[PART_COUNT] = {sparse->values, sparse->indices, sparse->compressed};
    size_t axis_count = sparse->compressed ? 1 : (size_t)sparse->indices->shape[0];
    densifier *d = (densifier *)sd_computed_new(sizeof *d + axis_count * sizeof(axis),
                                                sparse->values->dtype, sparse->dense->count, parts,
                                                sparse->compressed ? PART_COUNT : COMPRESSED);
    if (!d)
        return NULL;
    d->computed.fill = fill;
    d->computed.destroy = destroy;
    d->computed.reads_ahead = true;
    d->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    d->axis_count = axis_count;
    if (sparse->compressed)
        lay_out_compressed(d, sparse);
    else
        lay_out_coordinates(d, sparse);
    return &d->computed.bytes;
}
