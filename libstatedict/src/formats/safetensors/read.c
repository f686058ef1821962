#include "formats/safetensors/members.h"
#include "formats/safetensors/safetensors.h"
#include "io/lost.h"
#include "torch/synthesize.h"

#include <inttypes.h>

typedef sd_safetensors_member member;
typedef sd_safetensors_reader reader;

static sd_status fail_member(const reader *r, const member *m, const char *fault, sd_error *err)
{
    return sd_fail_damaged(err, r->source->name, "the tensor '%.400s' cannot be read: %s", m->key,
                           fault);
}

static bool is_count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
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

/* Such as F6_E2M3. Any other unknown name is damage. */
static bool may_be_newer_dtype(const char *name)
{
    size_t letters = strspn(name, "BCFIU");
    if (letters == 0 || letters > 2 || name[letters] < '1' || name[letters] > '9')
        return false;
    char *rest;
    unsigned long bits = strtoul(name + letters, &rest, 10);
    return (bits <= 8 || (bits & (bits - 1)) == 0) && (rest[0] == '\0' || rest[0] == '_');
}

static const char *dtype_name_of(const member *m)
{
    return json_string_value(json_object_get(m->description, "dtype"));
}

/* Says what is wrong with the entry, or returns NULL. */
static const char *describe(sd_tensor *tensor, const member *m)
{
    tensor->dtype = m->dtype;
    if (!m->dtype)
        return dtype_name_of(m) ? "its dtype is none that the format has" : "it has no dtype";
    const char *fault = read_shape(tensor, json_object_get(m->description, "shape"));
    if (fault || sd_tensor_size(tensor) == m->end - m->begin)
        return fault;
    return "its shape and dtype do not match its size";
}

static sd_status add_member(reader *r, const char *key, const json_t *description, sd_error *err)
{
    int64_t shape[SD_MAX_RANK];
    int64_t strides[SD_MAX_RANK];
    const json_t *offsets = json_object_get(description, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0);
    const json_t *end = json_array_get(offsets, 1);
    member m = {key, description, (uint64_t)json_integer_value(begin),
                (uint64_t)json_integer_value(end), .position = r->members.count};
    const char *dtype = dtype_name_of(&m);
    m.dtype = dtype ? sd_safetensors_dtype(dtype) : SD_DTYPE_NONE;
    if (dtype && !m.dtype && may_be_newer_dtype(dtype)) {
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: the tensor '%.400s' has the dtype '%.40s', which PyTorch lacks",
                      r->source->name, key, dtype);
        sd_advise(err, "Open the file with the program that wrote it.");
        return SD_ERR_UNSUPPORTED;
    }
    bool placed =
        json_array_size(offsets) == 2 && is_count(begin) && is_count(end) && m.begin <= m.end;
    m.loss = placed ? describe(&(sd_tensor){.shape = shape, .strides = strides}, &m)
                    : "its data_offsets are not a start and an end";
    if (m.loss && !r->checkpoint->salvage)
        return fail_member(r, &m, m.loss, err);
    return SD_PUSH(&r->members, m) ? SD_OK : sd_fail_memory(err);
}

static sd_status read_notes(reader *r, json_t *notes, sd_error *err)
{
    if (json_is_null(notes) && !r->lacks_entries)
        return SD_OK;
    bool all_text = json_is_object(notes);
    for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at))
        all_text = all_text && json_is_string(json_object_iter_value(at));
    if (!all_text && !r->checkpoint->salvage)
        return sd_fail_damaged(err, r->source->name, "its __metadata__ is not a table of strings");
    if (!all_text)
        sd_salvage_note(r->checkpoint, r->source, SD_DAMAGE_LOST,
                        "what is no string in its __metadata__, which must be a table of strings");
    for (void *at = json_object_iter(notes), *next; at && !all_text; at = next) {
        next = json_object_iter_next(notes, at);
        if (!json_is_string(json_object_iter_value(at)))
            json_object_del(notes, json_object_iter_key(at));
    }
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
    sd_conversion conversion;
    sd_status status = sd_safetensors_judge_line_ends(&conversion, r, covered, err);
    if (status != SD_OK)
        return status;
    if (conversion.evidence == SD_EVIDENCE_CERTAIN)
        return sd_fail_converted(err, r->source->name, conversion);
    if (covered > size)
        return sd_fail_damaged(err, r->source->name,
                               "cut off: it has %" PRIu64 " of its %" PRIu64 " bytes",
                               r->source->size, r->data_start + covered);
    if (covered < size)
        return sd_fail_damaged(err, r->source->name,
                               "damaged: %" PRIu64 " bytes follow its last tensor", size - covered);
    return SD_OK;
}

static sd_status add_tensor(reader *r, sd_node *root, const member *m, sd_error *err)
{
    int64_t shape[SD_MAX_RANK];
    int64_t strides[SD_MAX_RANK];
    sd_graph *graph = &r->checkpoint->graph;
    sd_tensor tensor = {.shape = shape, .strides = strides};
    const char *loss = m->loss ? m->loss : describe(&tensor, m);
    if (loss)
        return sd_append_entry(graph, root, sd_make_string(graph, m->key),
                               sd_make_lost_value(r->checkpoint, loss))
                   ? SD_OK
                   : sd_fail_memory(err);
    uint64_t size = m->end - m->begin;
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
        tensor.storage->bytes->doubt = m->doubt ? m->doubt : r->doubt;
    bool added =
        tensor.storage->bytes && sd_append_entry(graph, root, sd_make_string(graph, m->key),
                                                 sd_make_tensor(r->checkpoint, &tensor));
    return added ? SD_OK : sd_fail_memory(err);
}

/* The header is text, and its length is seen to have gained a CR if the text starts a byte late. */
static bool has_return_in_length(sd_text head)
{
    return head.size > 10 && memmem(head.data, 4, "\r\n", 2) &&
           memcmp(head.data + 5, "\0\0\0\0{\"", 6) == 0;
}

static sd_status blame_line_ends(const reader *r, sd_status status, sd_error *err)
{
    uint64_t pairs;
    if (sd_count_if_all_returns(&pairs, r->source, NULL) != SD_OK || pairs == 0)
        return status;
    char room[16];
    sd_text head = {room, sd_min(r->source->size, sizeof room)};
    bool in_length =
        sd_source_read(r->source, 0, room, head.size, NULL) == SD_OK && has_return_in_length(head);
    return in_length ? sd_fail_converted_file(err, r->checkpoint, r->source,
                                              (sd_conversion){SD_EVIDENCE_CERTAIN, true})
                     : status;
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
    status = sd_json_read(header, r->checkpoint, r->source, sizeof size, size, "its header", err);
    if (status != SD_ERR_FORMAT || !r->checkpoint->salvage)
        return status;
    r->lacks_entries = true;
    status = sd_safetensors_salvage_header(header, r, err);
    return status == SD_OK && !*header ? SD_ERR_FORMAT : status;
}

/* The keys come in the order of their data, as from the safetensors library. */
static sd_status read_safetensors(sd_node **root, sd_checkpoint *checkpoint, sd_source *source,
                                  sd_error *err)
{
    reader r = {.checkpoint = checkpoint, .source = source};
    json_t *header = NULL;
    *root = sd_make(&checkpoint->graph, SD_NODE_DICT);
    sd_status status = *root ? read_header(&header, &r, err) : sd_fail_memory(err);
    if (status == SD_ERR_FORMAT)
        status = blame_line_ends(&r, status, err);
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
        status =
            checkpoint->salvage ? sd_safetensors_salvage_data(&r, err) : check_coverage(&r, err);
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
    if (has_return_in_length(head))
        return true;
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
