/* Writes a field or a list's item to a line, so that a long listing never has to fit in memory. */
#include "formats/listing/keys.h"
#include "formats/shared/json.h"
#include "query/listing.h"
#include "tensor/hash_only.h"
#include "tensor/layout.h"
#include "tensor/nonfinite.h"

#include <errno.h>
#include <math.h>

/* The first failure sticks. */
typedef struct writer {
    const sd_listing *listing;
    sd_listing_write_options options;
    FILE *stream;
    sd_buffer line;
    size_t items; /* in the current list */
    sd_status status;
    sd_error *err;
} writer;

static void note(writer *w, sd_status status)
{
    w->status = w->status ? w->status : status;
}

/* Both take over the value, and cope with a NULL on either side. */
static void set(writer *w, json_t *object, const char *name, json_t *value)
{
    w->line.failed |= json_object_set_new_nocheck(object, name, value) != 0;
}

static void append(writer *w, json_t *array, json_t *value)
{
    w->line.failed |= json_array_append_new(array, value) != 0;
}

/* Takes over the value, which may be NULL after a failed allocation. ASCII keeps marks that reorder
 * text, and the C1 controls, away from a terminal. */
static void add_json(sd_buffer *out, json_t *value)
{
    sd_json_write(out, value, JSON_ENSURE_ASCII);
    json_decref(value);
}

static void add_text(writer *w, const char *text)
{
    sd_buffer_add(&w->line, text, strlen(text));
}

static void flush(writer *w)
{
    if (w->status == SD_OK && w->line.failed)
        w->status = sd_fail_memory(w->err);
    if (w->status == SD_OK && fwrite(w->line.data, 1, w->line.size, w->stream) != w->line.size)
        w->status = sd_fail_system(w->err, "the listing", "write", errno);
    w->line.size = 0;
}

static void start_list(writer *w, const char *name)
{
    add_text(w, ",\n\"");
    add_text(w, name);
    add_text(w, "\": [");
    w->items = 0;
}

static void add_item(writer *w, json_t *item)
{
    add_text(w, w->items++ ? ",\n" : "\n");
    add_json(&w->line, item);
    flush(w);
}

static void end_list(writer *w)
{
    add_text(w, w->items ? "\n]" : "]");
}

static json_t *value_as_json(const sd_node *value)
{
    sd_arena arena = {0};
    sd_node listed = {.kind = SD_NODE_NONE};
    json_t *json = value && !sd_listed_value(&listed, &arena, value) ? NULL
                   : listed.kind == SD_NODE_STRING
                       ? json_stringn_nocheck(listed.text.data, listed.text.size)
                   : listed.kind == SD_NODE_INT   ? json_integer(listed.integer)
                   : listed.kind == SD_NODE_FLOAT ? json_real(listed.real)
                   : listed.kind == SD_NODE_BOOL  ? json_boolean(listed.integer)
                                                  : json_null();
    sd_arena_free(&arena);
    return json;
}

size_t sd_value_json(const sd_value *value, char *buffer, size_t capacity)
{
    sd_buffer text = {0};
    add_json(&text, value_as_json(value));
    size_t size = text.failed ? 0 : text.size;
    snprintf(buffer, capacity, "%.*s", (int)sd_min(size, capacity), size ? (char *)text.data : "");
    sd_buffer_free(&text);
    return size;
}

static json_t *text_as_json(const char *text)
{
    return text ? value_as_json(&(sd_node){.kind = SD_NODE_STRING, .text = sd_text_of(text)})
                : json_null();
}

static json_t *count_as_json(uint64_t count)
{
    return count <= INT64_MAX ? json_integer((json_int_t)count) : json_real((double)count);
}

static json_t *digest_as_json(const uint8_t *sha256)
{
    char text[2 * SD_SHA256_SIZE];
    for (size_t i = 0; sha256 && i < sizeof text; i++)
        text[i] = "0123456789abcdef"[sha256[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return sha256 ? json_stringn_nocheck(text, sizeof text) : json_null();
}

static json_t *path_as_json(writer *w, const sd_path *path)
{
    json_t *steps = json_array();
    for (; path; path = path->parent)
        w->line.failed |= json_array_insert_new(steps, 0, value_as_json(path->key)) != 0;
    return steps;
}

static json_t *sizes_as_json(writer *w, const int64_t *sizes, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        append(w, list, json_integer(sizes[i]));
    return list;
}

static void add_description(writer *w, json_t *item, const sd_tensor *tensor)
{
    set(w, item, "dtype", json_string_nocheck(sd_dtype_name(tensor->dtype)));
    set(w, item, "shape",
        sd_is_nested(tensor) ? json_null() : sizes_as_json(w, tensor->shape, tensor->rank));
    set(w, item, "device", text_as_json(sd_tensor_device(tensor)));
}

static json_t *channels_as_json(writer *w, const double *numbers, const sd_quantization *how)
{
    json_t *list = how->axis < 0 ? NULL : json_array();
    for (size_t i = 0; i < how->channels; i++) {
        json_t *number = isfinite(numbers[i]) ? json_real(numbers[i]) : json_null();
        if (how->axis < 0)
            return number;
        append(w, list, number);
    }
    return list;
}

/* The hash covers only the stored integers, so the scales go beside it. */
static void add_quantization(writer *w, json_t *item, const sd_tensor *tensor)
{
    const sd_quantization *how = sd_tensor_quantization(tensor);
    set(w, item, "qscheme", text_as_json(how->scheme));
    if (how->axis >= 0)
        set(w, item, "axis", json_integer(how->axis));
    double *numbers = w->listing->digests ? calloc(how->channels + 1, 2 * sizeof *numbers) : NULL;
    w->line.failed |= w->listing->digests && !numbers;
    if (!numbers)
        return;
    note(w, sd_tensor_read_scales(tensor, numbers, numbers + how->channels, w->err));
    set(w, item, "scale", channels_as_json(w, numbers, how));
    set(w, item, "zero_point", channels_as_json(w, numbers + how->channels, how));
    free(numbers);
}

/* A nested tensor's shapes are the rows of a table of int64. */
static void add_shapes(writer *w, json_t *item, const sd_tensor *table)
{
    if (table->rank != 2 || table->count == 0 || !table->storage || sd_tensor_is_hash_only(table) ||
        sd_tensor_size(table) > table->storage->size)
        return;
    int64_t *sizes = malloc(sd_tensor_size(table));
    note(w, sizes ? sd_tensor_copy(table, sizes, sd_tensor_size(table), w->err)
                  : sd_fail_memory(w->err));
    json_t *shapes = json_array();
    for (int64_t row = 0; w->status == SD_OK && row < table->shape[0]; row++)
        append(w, shapes, sizes_as_json(w, sizes + row * table->shape[1], (size_t)table->shape[1]));
    set(w, item, "shapes", shapes);
    free(sizes);
}

static void add_layout(writer *w, json_t *item, const sd_tensor *tensor)
{
    set(w, item, "layout", json_string_nocheck(sd_layout_name(sd_tensor_layout(tensor))));
    json_t *parts = json_array();
    const char *name;
    const sd_tensor *part;
    for (size_t i = 0; w->status == SD_OK && (part = sd_tensor_part(tensor, i, &name)); i++) {
        json_t *described = json_object();
        set(w, described, "name", json_string_nocheck(name));
        add_description(w, described, part);
        uint8_t digest[SD_SHA256_SIZE] = {0};
        if (w->listing->digests && sd_tensor_has_data(part)) {
            note(w, sd_tensor_sha256(part, digest, w->err));
            set(w, described, "sha256", digest_as_json(digest));
        }
        append(w, parts, described);
        if (strcmp(name, "shapes") == 0)
            add_shapes(w, item, part);
    }
    set(w, item, "parts", parts);
}

static json_t *tensor_as_json(writer *w, const sd_entry *entry)
{
    const sd_tensor *tensor = entry->tensor;
    json_t *item = json_object();
    set(w, item, "path", path_as_json(w, entry->path));
    add_description(w, item, tensor);
    if (w->options.saved_devices)
        set(w, item, "saved_device",
            text_as_json(w->options.saved_devices[entry - w->listing->entries.items]));
    if (w->listing->digests)
        set(w, item, "sha256", digest_as_json(entry->sha256));
    /* Replicas may differ in such a tensor only while it is finite, which no hash can tell. */
    bool finite = true;
    if (entry->sha256 && sd_is_running_statistic(entry->path))
        note(w, sd_tensor_is_finite(&finite, tensor, w->err));
    if (!finite)
        set(w, item, "finite", json_false());
    if (tensor->requires_grad)
        set(w, item, "requires_grad", json_true());
    if (entry->shared_storage)
        set(w, item, "shared_storage", count_as_json(entry->shared_storage));
    if (tensor->quantizer)
        add_quantization(w, item, tensor);
    if (sd_tensor_layout(tensor) != SD_STRIDED)
        add_layout(w, item, tensor);
    return item;
}

static int by_file_order(const void *left, const void *right)
{
    const sd_entry *a = *(const sd_entry *const *)left;
    const sd_entry *b = *(const sd_entry *const *)right;
    if (a->file_order != b->file_order)
        return a->file_order < b->file_order ? -1 : 1;
    return (a > b) - (a < b);
}

static void write_tensors(writer *w)
{
    const sd_entry **sorted = calloc(w->listing->entries.count, sizeof *sorted);
    size_t count = 0;
    w->line.failed |= !sorted;
    for (size_t i = 0; sorted && i < w->listing->entries.count; i++) {
        if (w->listing->entries.items[i].tensor)
            sorted[count++] = &w->listing->entries.items[i];
    }
    if (count > 0)
        qsort(sorted, count, sizeof *sorted, by_file_order);
    start_list(w, "tensors");
    for (size_t i = 0; i < count && w->status == SD_OK; i++)
        add_item(w, tensor_as_json(w, sorted[i]));
    end_list(w);
    free(sorted);
}

static void write_other_entries(writer *w)
{
    const sd_entry *entries = w->listing->entries.items;
    start_list(w, "values");
    for (size_t i = 0; i < w->listing->entries.count && w->status == SD_OK; i++) {
        if (entries[i].tensor || entries[i].expanded)
            continue;
        json_t *item = json_object();
        set(w, item, "path", path_as_json(w, entries[i].path));
        set(w, item, "value", value_as_json(entries[i].value));
        add_item(w, item);
    }
    end_list(w);
    start_list(w, "state_dicts");
    for (size_t i = 0; i < w->listing->entries.count && w->status == SD_OK; i++) {
        if (entries[i].is_state_dict)
            add_item(w, path_as_json(w, entries[i].path));
    }
    end_list(w);
}

static json_t *total_as_json(writer *w, const sd_total *total, const char *name_field)
{
    json_t *item = json_object();
    if (name_field)
        set(w, item, name_field, text_as_json(total->name));
    set(w, item, "tensors", count_as_json(total->tensors));
    set(w, item, "elements", count_as_json(total->elements));
    set(w, item, "bytes", count_as_json(total->bytes));
    return item;
}

static void write_totals(writer *w, const char *name, sd_grouping grouping, const char *name_field)
{
    start_list(w, name);
    const sd_total *total;
    for (size_t i = 0; (total = sd_listing_total(w->listing, grouping, i)); i++)
        add_item(w, total_as_json(w, total, name_field));
    end_list(w);
}

sd_status sd_listing_write(const sd_listing *listing, FILE *stream,
                           const sd_listing_write_options *options, sd_error *err)
{
    const sd_checkpoint *checkpoint = listing->containers.checkpoint;
    writer w = {.listing = listing, .stream = stream, .err = err};
    if (sd_options_take(&w.options, sizeof w.options, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    add_text(&w, "{\"format\": ");
    add_json(&w.line, text_as_json(sd_format_name(checkpoint->format)));
    if (checkpoint->wrapping) {
        add_text(&w, ",\n\"wrapping\": ");
        add_json(&w.line, text_as_json(checkpoint->wrapping));
    }
    write_tensors(&w);
    write_other_entries(&w);
    add_text(&w, ",\n\"total\": ");
    add_json(&w.line, total_as_json(&w, sd_listing_total(listing, SD_ALL_TENSORS, 0), NULL));
    write_totals(&w, "dtypes", SD_BY_DTYPE, "dtype");
    write_totals(&w, "devices", SD_BY_DEVICE, "device");
    write_totals(&w, "wrappers", SD_BY_WRAPPER, "wrapper");
    add_text(&w, "}\n");
    flush(&w);
    sd_buffer_free(&w.line);
    return w.status;
}
