#include "formats/safetensors/safetensors.h"
#include "formats/shared/json.h"
#include "formats/shared/salvage.h"
#include "io/lost.h"
#include "torch/synthesize.h"

#include <inttypes.h>

typedef struct member {
    const char *key;
    const json_t *description;
    uint64_t begin;
    uint64_t end;
    size_t position; /* in the header */
} member;

typedef struct reader {
    sd_checkpoint *checkpoint;
    sd_source *source;
    uint64_t data_start;
    SD_VECTOR(member) members;
    const char *doubt; /* of all the data, in a salvage */
} reader;

static sd_status fail_member(const reader *r, const member *m, const char *fault, sd_error *err)
{
    return sd_fail_damaged(err, r->source->name, "the tensor '%.400s' cannot be read: %s", m->key,
                           fault);
}

static bool is_count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static sd_status add_member(reader *r, const char *key, const json_t *description, sd_error *err)
{
    const json_t *offsets = json_object_get(description, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0);
    const json_t *end = json_array_get(offsets, 1);
    member m = {key, description, (uint64_t)json_integer_value(begin),
                (uint64_t)json_integer_value(end), r->members.count};
    if (json_array_size(offsets) != 2 || !is_count(begin) || !is_count(end) || m.begin > m.end)
        return fail_member(r, &m, "its data_offsets are not a start and an end", err);
    return SD_PUSH(&r->members, m) ? SD_OK : sd_fail_memory(err);
}

static sd_status read_notes(reader *r, json_t *notes, sd_error *err)
{
    if (json_is_null(notes))
        return SD_OK;
    bool all_text = json_is_object(notes);
    for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at))
        all_text = all_text && json_is_string(json_object_iter_value(at));
    if (!all_text)
        return sd_fail_damaged(err, r->source->name, "its __metadata__ is not a table of strings");
    r->checkpoint->notes = sd_notes_from_json(&r->checkpoint->graph, notes);
    return r->checkpoint->notes ? SD_OK : sd_fail_memory(err);
}

static int by_offset(const void *first, const void *second)
{
    const member *a = first;
    const member *b = second;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return a->position < b->position ? -1 : 1;
}

/* Bytes to spare are the end of a longer save, and nothing shows where else that one wrote. */
static void note_wrong_size(reader *r, uint64_t covered)
{
    uint64_t size = r->source->size - r->data_start;
    if (covered > size) {
        sd_salvage_note_cut(r->checkpoint, r->source, r->data_start + covered);
        return;
    }
    sd_salvage_note(r->checkpoint, r->source, SD_DAMAGE_STRUCTURE,
                    "%" PRIu64 " bytes follow its last tensor", size - covered);
    r->doubt = SD_DOUBT_OVERWRITTEN;
}

static sd_status check_coverage(reader *r, sd_error *err)
{
    uint64_t covered = 0;
    for (size_t i = 0; i < r->members.count; i++) {
        const member *m = &r->members.items[i];
        if (m->begin != covered)
            return fail_member(r, m,
                               m->begin < covered ? "its data overlaps that of another tensor"
                                                  : "there is a hole before its data",
                               err);
        covered = m->end;
    }
    uint64_t size = r->source->size - r->data_start;
    if (covered != size && r->checkpoint->salvage) {
        note_wrong_size(r, covered);
        return SD_OK;
    }
    if (covered > size)
        return sd_fail_damaged(err, r->source->name,
                               "cut off: it has %" PRIu64 " of its %" PRIu64 " bytes",
                               r->source->size, r->data_start + covered);
    if (covered < size)
        return sd_fail_damaged(err, r->source->name,
                               "damaged: %" PRIu64 " bytes follow its last tensor", size - covered);
    return SD_OK;
}

/* Says what is wrong with the shape, or returns NULL. */
static const char *read_shape(sd_tensor *tensor, const json_t *shape)
{
    size_t rank = json_array_size(shape);
    if (!json_is_array(shape) || rank > SD_MAX_RANK)
        return "its shape is not a list of at most 64 sizes";
    for (size_t d = 0; d < rank; d++) {
        if (!is_count(json_array_get(shape, d)))
            return "a size is negative or not a whole number";
        tensor->shape[d] = json_integer_value(json_array_get(shape, d));
    }
    if (tensor->dtype == SD_FLOAT4_E2M1FN_X2) {
        if (rank == 0 || tensor->shape[rank - 1] % 2 != 0)
            return "its rows of 4-bit numbers do not fill whole bytes";
        tensor->shape[rank - 1] /= 2;
    }
    tensor->rank = (uint8_t)rank;
    if (!sd_row_major_strides(tensor->shape, rank, tensor->strides))
        return "its size overflows";
    return sd_tensor_check(tensor, 0);
}

static sd_status add_tensor(reader *r, sd_node *root, const member *m, sd_error *err)
{
    int64_t shape[SD_MAX_RANK];
    int64_t strides[SD_MAX_RANK];
    const char *dtype = json_string_value(json_object_get(m->description, "dtype"));
    if (!dtype)
        return fail_member(r, m, "it has no dtype", err);
    sd_tensor tensor = {.dtype = sd_safetensors_dtype(dtype), .shape = shape, .strides = strides};
    if (!tensor.dtype) {
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: the tensor '%.400s' has the dtype '%.40s', which PyTorch lacks",
                      r->source->name, m->key, dtype);
        sd_advise(err, "Open the file with the program that wrote it.");
        return SD_ERR_UNSUPPORTED;
    }
    const char *fault = read_shape(&tensor, json_object_get(m->description, "shape"));
    uint64_t size = m->end - m->begin;
    if (fault || sd_tensor_size(&tensor) != size)
        return fail_member(r, m, fault ? fault : "its shape and dtype do not match its size", err);

    sd_graph *graph = &r->checkpoint->graph;
    bool typed = sd_dtype_describe(tensor.dtype)->class_stem != NULL;
    tensor.storage = sd_checkpoint_add_storage(r->checkpoint, size, sd_text_of("cpu"),
                                               typed ? tensor.dtype : SD_DTYPE_NONE);
    if (!tensor.storage)
        return sd_fail_memory(err);
    tensor.storage->swap_width = sd_dtype_swap_width(tensor.dtype);
    uint64_t start = r->data_start + m->begin;
    tensor.storage->bytes = sd_source_has(r->source, start, size)
                                ? sd_bytes_range(r->source, start, size)
                                : sd_bytes_lost(r->source, size, SD_LOSS_CUT);
    if (tensor.storage->bytes && size > 0)
        tensor.storage->bytes->doubt = r->doubt;
    bool added =
        tensor.storage->bytes && sd_append_entry(graph, root, sd_make_string(graph, m->key),
                                                 sd_make_tensor(r->checkpoint, &tensor));
    return added ? SD_OK : sd_fail_memory(err);
}

static sd_status read_header(json_t **header, reader *r, sd_error *err)
{
    uint64_t size;
    sd_status status = sd_source_read(r->source, 0, &size, sizeof size, err);
    if (status != SD_OK)
        return status;
    if (!sd_source_has(r->source, sizeof size, size))
        return sd_fail_damaged(err, r->source->name,
                               "cut off: it has %" PRIu64 " bytes, but its header needs %" PRIu64,
                               r->source->size, size + sizeof size);
    r->data_start = sizeof size + size;
    return sd_json_read(header, r->checkpoint, r->source, sizeof size, size, "its header", err);
}

/* The keys come in the order of their data, as from the safetensors library. */
static sd_status read_safetensors(sd_node **root, sd_checkpoint *checkpoint, sd_source *source,
                                  sd_error *err)
{
    reader r = {.checkpoint = checkpoint, .source = source};
    json_t *header = NULL;
    *root = sd_make(&checkpoint->graph, SD_NODE_DICT);
    sd_status status = *root ? read_header(&header, &r, err) : sd_fail_memory(err);
    for (void *at = json_object_iter(header); at && status == SD_OK;
         at = json_object_iter_next(header, at)) {
        const char *key = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        status = strcmp(key, SD_SAFETENSORS_NOTES) == 0 ? read_notes(&r, value, err)
                                                        : add_member(&r, key, value, err);
    }
    if (r.members.count > 0)
        qsort(r.members.items, r.members.count, sizeof *r.members.items, by_offset);
    if (status == SD_OK)
        status = check_coverage(&r, err);
    for (size_t i = 0; i < r.members.count && status == SD_OK; i++)
        status = add_tensor(&r, *root, &r.members.items[i], err);
    free(r.members.items);
    json_decref(header);
    return status;
}

/* The header need not fit in the file, so that one that is cut off is called that. */
static bool probe(sd_text head, uint64_t size)
{
    (void)size;
    if (head.size <= 8 || sd_load_le(head.data, 8) > SD_SAFETENSORS_LONGEST_HEADER)
        return false;
    return sd_text_starts(sd_json_skip_space(sd_text_from(head, 8)), sd_text_of("{"));
}

const sd_format_ops sd_safetensors_format = {
    .format = SD_FORMAT_SAFETENSORS,
    .name = "safetensors",
    .probe = probe,
    .read = read_safetensors,
    .write = sd_safetensors_write,
};
