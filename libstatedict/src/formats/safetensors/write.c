#include "formats/safetensors/safetensors.h"
#include "formats/shared/json.h"
#include "formats/shared/omit.h"
#include "tensor/lazy/converted.h"
#include "view/model.h"
#include "view/view.h"

#include <inttypes.h>
#include <stdio.h>

/* From this size on, a file is worth up to a block of padding if that lets its data be cloned. */
enum { WORTH_CLONING = 1 << 20 };

typedef struct member {
    sd_text key;
    const sd_tensor *tensor;
    size_t position; /* in the dict */
} member;

typedef struct writer {
    sd_saving *saving;
    SD_VECTOR(member) members;
    uint64_t data_size;
} writer;

/* Says why the format cannot hold an entry, or returns NULL. */
static const char *obstacle(const sd_node *key, const sd_node *value)
{
    const sd_tensor *tensor = sd_node_tensor(value);
    if (!tensor)
        return sd_value_subclass(value) ? "a tensor subclass" : "not a tensor";
    if (sd_tensor_layout(tensor) != SD_STRIDED)
        return sd_layout_name(sd_tensor_layout(tensor));
    if (!sd_is_string(key) || sd_is_text(key, SD_SAFETENSORS_NOTES) || !sd_json_can_hold(key->text))
        return "not a valid name there";
    if (!sd_tensor_has_data(tensor))
        return "on the meta device";
    if (!sd_safetensors_dtype_name(tensor->dtype))
        return sd_dtype_name(tensor->dtype);
    return tensor->dtype == SD_FLOAT4_E2M1FN_X2 && tensor->rank == 0 ? "a scalar of float4" : NULL;
}

static sd_status fail_unfit(const sd_checkpoint *checkpoint, const char *names, sd_error *err)
{
    return sd_fail_with(err, SD_CAUSE_UNSUPPORTED_TENSOR, "%s: safetensors cannot hold %s",
                        checkpoint->name, names);
}

/* A plain value is left out with a notice. Losing a tensor takes the caller's consent. */
static sd_status choose_members(writer *w, const sd_containers *containers, sd_error *err)
{
    const sd_node *entries = sd_members(containers->start.node);
    size_t first_attribute = sd_true_entries(containers->start.node)->count;
    char names[700];
    sd_line unfit = sd_line_start(names, sizeof names);
    for (size_t i = 0; i < entries->count; i += 2) {
        const sd_node *key = entries->items[i];
        const sd_node *value = entries->items[i + 1];
        char name[300];
        const char *reason = i < first_attribute ? obstacle(key, value) : "an attribute, not a key";
        if (!reason) {
            if (!SD_PUSH(&w->members, (member){key->text, sd_node_tensor(value), i}))
                return sd_fail_memory(err);
            continue;
        }
        sd_value_describe(key, name, sizeof name);
        if (w->saving->options.skip_unsupported || !sd_holds_tensors(containers, value)) {
            snprintf(name, sizeof name, "safetensors cannot hold it (%s)", reason);
            sd_saving_omit_entry(w->saving, key, name, sd_holds_tensors(containers, value));
            continue;
        }
        sd_line_add(&unfit, sd_text_of(unfit.length ? ", " : ""));
        sd_line_add(&unfit, sd_text_of(name));
        sd_line_printf(&unfit, " (%s)", reason);
    }
    const sd_node *all = containers->list.items[0].members;
    for (size_t i = entries->count / 2; i < sd_value_count(all); i++) {
        if (containers->list.items[0].hidden_kind == SD_HIDDEN_IN_SCRIPT)
            break;
        sd_saving_omit_entry(w->saving, sd_value_key(all, i),
                             "safetensors keeps no attributes of a tensor", false);
    }
    return unfit.length ? fail_unfit(containers->checkpoint, sd_line_finish(&unfit), err) : SD_OK;
}

/* Tells of what a dict and its tensors have besides their values. */
static sd_status tell_of_losses(const writer *w, sd_error *err)
{
    const sd_checkpoint *checkpoint = w->saving->checkpoint;
    const member **first_user = calloc(checkpoint->storages.count + 1, sizeof *first_user);
    if (!first_user)
        return sd_fail_memory(err);
    const member *away = NULL;
    const member *dressed = NULL;
    const member *tied[2] = {NULL};
    size_t ties = 0;
    for (size_t i = 0; i < w->members.count; i++) {
        const member *m = &w->members.items[i];
        const member **first = &first_user[m->tensor->storage->index];
        if (!*first) {
            *first = m;
        } else if (m->tensor->count > 0 && ties++ == 0) {
            tied[0] = *first;
            tied[1] = m;
        }
        if (!away && !sd_text_is(m->tensor->storage->device, "cpu"))
            away = m;
        if (!dressed && (!m->tensor->plain || m->tensor->requires_grad))
            dressed = m;
    }
    free(first_user);
    if (ties > 0)
        sd_saving_notice(w->saving,
                         "safetensors cannot share data, so each of the tied names gets its own "
                         "copy: '%.200s', '%.200s'%s",
                         tied[0]->key.data, tied[1]->key.data, ties > 1 ? " and more" : "");
    if (away)
        sd_saving_notice(w->saving, "safetensors records no devices, so %.80s is not kept",
                         away->tensor->storage->device.data);
    if (dressed)
        sd_saving_notice(w->saving,
                         "safetensors keeps no class, attributes or requires_grad of a tensor "
                         "such as '%.200s'",
                         dressed->key.data);
    if (sd_metadata_of(checkpoint->root))
        sd_saving_notice(w->saving,
                         "safetensors has no place for _metadata, the modules' version numbers");
    for (size_t i = 0; i < checkpoint->attachments.count; i++)
        sd_saving_leave_out(w->saving, &checkpoint->attachments.items[i]);
    return SD_OK;
}

static int widest_first(const void *first, const void *second)
{
    const member *a = first;
    const member *b = second;
    size_t widths[] = {sd_dtype_size(a->tensor->dtype), sd_dtype_size(b->tensor->dtype)};
    if (widths[0] != widths[1])
        return widths[0] > widths[1] ? -1 : 1;
    return a->position < b->position ? -1 : 1;
}

/* Loaders view the data where it lies, so each tensor must start at a multiple of its element size,
 * and the format allows no padding. The keys keep their order if that happens to work. */
static sd_status arrange(writer *w, sd_error *err)
{
    bool aligned = true;
    for (size_t i = 0; i < w->members.count; i++) {
        const sd_tensor *tensor = w->members.items[i].tensor;
        aligned = aligned && w->data_size % sd_dtype_size(tensor->dtype) == 0;
        w->data_size += sd_tensor_size(tensor);
        if (w->data_size > INT64_MAX / 2)
            return sd_fail(err, SD_ERR_UNSUPPORTED, "%s: its tensors are too large for any file",
                           w->saving->checkpoint->name);
    }
    if (!aligned)
        qsort(w->members.items, w->members.count, sizeof *w->members.items, widest_first);
    return SD_OK;
}

static void add_text(sd_buffer *header, const char *text)
{
    sd_buffer_add(header, text, strlen(text));
}

static void add_number(sd_buffer *header, const char *before, uint64_t number)
{
    char text[64];
    snprintf(text, sizeof text, "%s%" PRIu64, before, number);
    add_text(header, text);
}

/* Member by member, since a tree of the whole header would take ten times its memory. */
static void describe(sd_buffer *header, const member *m, uint64_t offset)
{
    const sd_tensor *tensor = m->tensor;
    json_t *key = json_stringn(m->key.data, m->key.size);
    sd_json_write(header, key, 0);
    json_decref(key);
    add_text(header, ":{\"dtype\":\"");
    add_text(header, sd_safetensors_dtype_name(tensor->dtype));
    add_text(header, "\",\"shape\":[");
    for (size_t d = 0; d < tensor->rank; d++) {
        bool pairs = tensor->dtype == SD_FLOAT4_E2M1FN_X2 && d + 1 == tensor->rank;
        add_number(header, d > 0 ? "," : "", (uint64_t)tensor->shape[d] * (pairs ? 2 : 1));
    }
    add_number(header, "],\"data_offsets\":[", offset);
    add_number(header, ",", offset + sd_tensor_size(tensor));
    add_text(header, "]}");
}

/* transformers writes "format", and accelerate insists on it. */
static void describe_notes(sd_buffer *header, const sd_checkpoint *checkpoint)
{
    json_t *notes = sd_joined_notes(checkpoint);
    if (notes && !json_object_get(notes, "format") &&
        json_object_set_new(notes, "format", json_string("pt")) != 0)
        header->failed = true;
    add_text(header, "\"" SD_SAFETENSORS_NOTES "\":");
    sd_json_write(header, notes, JSON_COMPACT);
    json_decref(notes);
}

/* At the same offset within a block as in the input, XFS and Btrfs share the data. */
static void pad(sd_buffer *header, const writer *w)
{
    const sd_bytes *first =
        w->members.count > 0 ? w->members.items[0].tensor->storage->bytes : NULL;
    bool clonable = first && w->data_size >= WORTH_CLONING && !first->ops && !first->has_crc &&
                    first->offset % 8 == 0;
    size_t padding = ((clonable ? first->offset : 0) - sizeof(uint64_t) - header->size) &
                     (clonable ? SD_FILE_BLOCK - 1 : 7);
    while (padding-- > 0)
        add_text(header, " ");
}

static sd_status make_header(sd_buffer *header, const writer *w, sd_error *err)
{
    add_text(header, "{");
    describe_notes(header, w->saving->checkpoint);
    uint64_t offset = 0;
    for (size_t i = 0; i < w->members.count; i++) {
        add_text(header, ",");
        describe(header, &w->members.items[i], offset);
        offset += sd_tensor_size(w->members.items[i].tensor);
    }
    add_text(header, "}");
    pad(header, w);
    if (header->failed)
        return sd_fail_memory(err);
    if (header->size <= SD_SAFETENSORS_LONGEST_HEADER)
        return SD_OK;
    sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: its keys need more than safetensors' 100 MB header",
                  w->saving->checkpoint->name);
    sd_advise(err, "Write the zip format.");
    return SD_ERR_UNSUPPORTED;
}

static void write_member(sd_sink *sink, const member *m)
{
    sd_bytes *bytes = sd_convert_bytes(m->tensor, m->tensor->dtype);
    if (!bytes) {
        sd_sink_fail(sink, sd_fail_memory(sink->err));
        return;
    }
    sd_sink_add_bytes(sink, bytes, 1, NULL);
    if (sink->status == SD_ERR_CHECKSUM) {
        char what[420];
        snprintf(what, sizeof what, "the data of '%.400s'", m->key.data);
        sd_fail_checksum(sink->err, sd_bytes_origin(bytes), what);
    }
    sd_bytes_release(bytes);
}

sd_status sd_safetensors_write(sd_saving *saving, sd_error *err)
{
    writer w = {.saving = saving};
    sd_buffer header = {0};
    sd_containers containers;
    sd_status status = sd_containers_find_all(&containers, saving->checkpoint, NULL, err);
    if (status == SD_OK)
        status = sd_saving_require_dict(saving, err);
    if (status == SD_OK)
        status = choose_members(&w, &containers, err);
    sd_containers_free(&containers);
    if (status == SD_OK)
        status = tell_of_losses(&w, err);
    if (status == SD_OK)
        status = arrange(&w, err);
    if (status == SD_OK)
        status = make_header(&header, &w, err);
    sd_sink *sink = status == SD_OK ? sd_saving_start(saving, w.data_size, err) : NULL;
    if (sink) {
        sd_sink_add_le(sink, header.size, sizeof(uint64_t));
        sd_sink_add_buffer(sink, &header);
    }
    for (size_t i = 0; sink && sink->status == SD_OK && i < w.members.count; i++)
        write_member(sink, &w.members.items[i]);
    sd_buffer_free(&header);
    free(w.members.items);
    return status;
}

bool sd_safetensors_can_hold(const sd_node *key, const sd_node *value)
{
    return !obstacle(key, value);
}
