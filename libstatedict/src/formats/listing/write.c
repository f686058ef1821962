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

/* Takes over the value, which may be NULL after a failed allocation. ASCII keeps marks that reorder
 * text, and the C1 controls, away from a terminal. */
static void add_json(sd_buffer *out, json_t *value)
{
    sd_json_write(out, value, JSON_ENSURE_ASCII);
    json_decref(value);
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

static void add(writer *w, const char *json)
{
    sd_buffer_add(&w->line, json, strlen(json));
}

/* Each of these adds what comes before a value, such as its field's name, and then the value. */

static void add_text(writer *w, const char *before, const char *text)
{
    add(w, before);
    add_json(&w->line,
             value_as_json(text ? &(sd_node){SD_NODE_STRING, .text = sd_text_of(text)} : NULL));
}

static void add_count(writer *w, const char *before, uint64_t count)
{
    add(w, before);
    add_json(&w->line,
             count <= INT64_MAX ? json_integer((json_int_t)count) : json_real((double)count));
}

static void add_real(writer *w, const char *before, double number)
{
    add(w, before);
    add_json(&w->line, isfinite(number) ? json_real(number) : json_null());
}

static void add_digest(writer *w, const uint8_t *sha256)
{
    char text[2 * SD_SHA256_SIZE + 1] = "";
    for (size_t i = 0; sha256 && i < sizeof text - 1; i++)
        text[i] = "0123456789abcdef"[sha256[i / 2] >> (i % 2 ? 0 : 4) & 15];
    add_text(w, ", \"sha256\": ", sha256 ? text : NULL);
}

static void add_path(writer *w, const char *before, const sd_path *path)
{
    json_t *steps = json_array();
    for (; path; path = path->parent)
        w->line.failed |= json_array_insert_new(steps, 0, value_as_json(path->key)) != 0;
    add(w, before);
    add_json(&w->line, steps);
}

static void add_sizes(writer *w, const char *before, const int64_t *sizes, size_t count)
{
    add(w, before);
    for (size_t i = 0; sizes && i < count; i++)
        sd_buffer_printf(&w->line, "%s%" PRId64, i ? ", " : "[", sizes[i]);
    add(w, !sizes ? "null" : count ? "]" : "[]");
}

static void add_channels(writer *w, const char *before, const double *numbers,
                         const sd_quantization *how)
{
    add(w, before);
    add(w, how->axis < 0 ? "" : "[");
    for (size_t i = 0; i < how->channels; i++)
        add_real(w, i ? ", " : "", numbers[i]);
    add(w, how->axis < 0 ? "" : "]");
}

static void flush(writer *w)
{
    if (w->status == SD_OK && w->line.failed)
        w->status = sd_fail_memory(w->err);
    if (w->status == SD_OK && fwrite(w->line.data, 1, w->line.size, w->stream) != w->line.size)
        w->status = sd_fail_system(w->err, "the listing", "write", errno);
    w->line.size = 0;
}

static void start_item(writer *w)
{
    flush(w);
    add(w, w->items++ ? ",\n" : "\n");
}

/* Ends a list, and adds what follows it. */
static void end_list(writer *w, const char *after)
{
    add(w, w->items ? "\n]" : "]");
    add(w, after);
    w->items = 0;
}

static void add_description(writer *w, const sd_tensor *tensor)
{
    add_text(w, ", \"dtype\": ", sd_dtype_name(tensor->dtype));
    add_sizes(w, ", \"shape\": ", sd_is_nested(tensor) ? NULL : tensor->shape, tensor->rank);
    add_text(w, ", \"device\": ", sd_tensor_device(tensor));
}

/* The hash covers only the stored integers, so the scales go beside it. */
static void add_quantization(writer *w, const sd_tensor *tensor)
{
    const sd_quantization *how = sd_tensor_quantization(tensor);
    add_text(w, ", \"qscheme\": ", how->scheme);
    if (how->axis >= 0)
        add_count(w, ", \"axis\": ", (uint64_t)how->axis);
    if (!w->listing->digests || w->status != SD_OK)
        return;
    double *numbers = calloc(how->channels + 1, 2 * sizeof *numbers);
    w->status = numbers ? sd_tensor_read_scales(tensor, numbers, numbers + how->channels, w->err)
                        : sd_fail_memory(w->err);
    if (w->status == SD_OK) {
        add_channels(w, ", \"scale\": ", numbers, how);
        add_channels(w, ", \"zero_point\": ", numbers + how->channels, how);
    }
    free(numbers);
}

/* A nested tensor's shapes are the rows of a table of int64. */
static void add_shapes(writer *w, const sd_tensor *table)
{
    if (table->rank != 2 || table->count == 0 || !table->storage || sd_tensor_is_hash_only(table) ||
        sd_tensor_size(table) > table->storage->size || w->status != SD_OK)
        return;
    int64_t *sizes = malloc(sd_tensor_size(table));
    w->status = sizes ? sd_tensor_copy(table, sizes, sd_tensor_size(table), w->err)
                      : sd_fail_memory(w->err);
    for (int64_t row = 0; w->status == SD_OK && row < table->shape[0]; row++)
        add_sizes(w, row ? ", " : ", \"shapes\": [", sizes + row * table->shape[1],
                  (size_t)table->shape[1]);
    add(w, "]");
    free(sizes);
}

static void add_layout(writer *w, const sd_tensor *tensor)
{
    add_text(w, ", \"layout\": ", sd_layout_name(sd_tensor_layout(tensor)));
    if (sd_tensor_layout(tensor) == SD_NESTED)
        add_shapes(w, sd_tensor_part(tensor, 1, NULL));
    int64_t ragged = sd_tensor_ragged_dimension(tensor);
    if (sd_tensor_layout(tensor) == SD_JAGGED && ragged != SD_DEFAULT_RAGGED_DIMENSION) {
        add(w, ", \"ragged_dimension\": ");
        add_json(&w->line, json_integer(ragged));
    }
    const char *name;
    const sd_tensor *part;
    for (size_t i = 0; w->status == SD_OK && (part = sd_tensor_part(tensor, i, &name)); i++) {
        add_text(w, i ? "}, {\"name\": " : ", \"parts\": [{\"name\": ", name);
        add_description(w, part);
        uint8_t digest[SD_SHA256_SIZE] = {0};
        if (w->listing->digests && sd_tensor_has_data(part)) {
            w->status = sd_tensor_sha256(part, digest, w->err);
            add_digest(w, digest);
        }
    }
    add(w, "}]");
}

static void add_stats(writer *w, const sd_stats *stats)
{
    if (!stats) {
        add(w, ", \"stats\": null");
        return;
    }
    add_real(w, ", \"stats\": {\"min\": ", stats->min);
    add_real(w, ", \"max\": ", stats->max);
    add_real(w, ", \"mean\": ", stats->mean);
    add_real(w, ", \"std\": ", stats->std);
    add_real(w, ", \"l2\": ", stats->l2);
    add_count(w, ", \"zeros\": ", stats->zeros);
    add_count(w, ", \"nan\": ", stats->nans);
    add_count(w, ", \"inf\": ", stats->infinities);
    for (size_t i = 0; i < SD_HISTOGRAM_BINS; i++)
        sd_buffer_printf(&w->line, "%s%u", i ? ", " : ", \"histogram\": [", stats->histogram[i]);
    add(w, "], \"concerns\": [");
    for (unsigned concern = 1; concern <= stats->concerns; concern *= 2) {
        if (stats->concerns & concern)
            add_text(w, stats->concerns & (concern - 1) ? ", " : "", sd_concern_text(concern));
    }
    add(w, "]}");
}

static void add_subclass(writer *w, const sd_path *path, const sd_node *value)
{
    const sd_subclass *stated = sd_value_subclass(value);
    const sd_tensor *local = sd_value_local_tensor(value);
    start_item(w);
    add_path(w, "{\"path\": ", path);
    add_text(w, ", \"dtype\": ", sd_dtype_name(stated->dtype));
    add_sizes(w, ", \"shape\": ", stated->shape, stated->rank);
    add_text(w, ", \"device\": ", stated->device);
    if (w->listing->digests)
        add_digest(w, NULL);
    if (w->listing->measured)
        add_stats(w, NULL);
    add_text(w, ", \"subclass\": ", stated->class_name);
    if (local)
        add_sizes(w, ", \"local_shape\": ", local->shape, local->rank);
    add(w, stated->is_slice ? ", \"slice\": true}" : "}");
}

static void add_data(writer *w, const sd_entry *entry)
{
    add(w, sd_tensor_has_numbers(entry->tensor) ? ", \"data\": " : ", \"data\": null");
    flush(w);
    if (w->status != SD_OK || !sd_tensor_has_numbers(entry->tensor))
        return;
    sd_print_options options = {sizeof options, .json = true};
    w->status = sd_tensor_print(entry->tensor, w->stream, &options, w->err);
    w->status = sd_name_damaged_tensor(w->status, entry->tensor, entry->path, w->err);
}

/* saved_device may be NULL. The caller ends the item. */
static void add_tensor(writer *w, const sd_entry *entry, const char *saved_device)
{
    const sd_tensor *tensor = entry->tensor;
    start_item(w);
    add_path(w, "{\"path\": ", entry->path);
    add_description(w, tensor);
    if (saved_device)
        add_text(w, ", \"saved_device\": ", saved_device);
    if (w->listing->digests)
        add_digest(w, entry->sha256);
    /* Replicas may differ in such a tensor only while it is finite, which no hash can tell. */
    bool finite = true;
    if (w->status == SD_OK && entry->sha256 && sd_is_running_statistic(entry->path))
        w->status = sd_tensor_is_finite(&finite, tensor, w->err);
    add(w, finite ? "" : ", \"finite\": false");
    add(w, tensor->requires_grad ? ", \"requires_grad\": true" : "");
    if (entry->shared_storage)
        add_count(w, ", \"shared_storage\": ", entry->shared_storage);
    if (tensor->quantizer)
        add_quantization(w, tensor);
    if (sd_tensor_layout(tensor) != SD_STRIDED)
        add_layout(w, tensor);
    if (w->listing->measured)
        add_stats(w, entry->stats);
    if (w->options.values)
        add_data(w, entry);
}

static void add_others(writer *w)
{
    for (size_t i = 0; i < w->listing->others.count && w->status == SD_OK; i++) {
        add_tensor(w, &w->listing->others.items[i].entry, NULL);
        add_count(w, ", \"shown_steps\": ", w->listing->others.items[i].shown_steps);
        add(w, "}");
    }
}

static int by_file_order(const void *left, const void *right)
{
    const sd_entry *a = *(const sd_entry *const *)left;
    const sd_entry *b = *(const sd_entry *const *)right;
    if (a->file_order != b->file_order)
        return a->file_order < b->file_order ? -1 : 1;
    return (a > b) - (a < b);
}

static void add_entries(writer *w)
{
    const sd_entry *entries = w->listing->entries.items;
    size_t count = w->listing->entries.count;
    const sd_entry **sorted = calloc(count, sizeof *sorted);
    w->line.failed |= !sorted;
    for (size_t i = 0; sorted && i < count; i++)
        sorted[i] = &entries[i];
    if (sorted)
        qsort(sorted, count, sizeof *sorted, by_file_order);
    add(w, ",\n\"tensors\": [");
    for (size_t i = 0; sorted && i < count && w->status == SD_OK; i++) {
        const char *const *devices = w->options.saved_devices;
        if (sd_value_subclass(sorted[i]->value))
            add_subclass(w, sorted[i]->path, sorted[i]->value);
        if (!sorted[i]->tensor)
            continue;
        add_tensor(w, sorted[i], devices ? devices[sorted[i] - entries] : NULL);
        add(w, "}");
    }
    free(sorted);
    end_list(w, ",\n\"other_tensors\": [");
    add_others(w);
    end_list(w, ",\n\"values\": [");
    for (size_t i = 0; i < count; i++) {
        if (entries[i].tensor || entries[i].expanded)
            continue;
        start_item(w);
        add_path(w, "{\"path\": ", entries[i].path);
        add(w, ", \"value\": ");
        add_json(&w->line, value_as_json(entries[i].value));
        add(w, "}");
    }
    end_list(w, ",\n\"state_dicts\": [");
    for (size_t i = 0; i < count; i++) {
        if (entries[i].is_state_dict) {
            start_item(w);
            add_path(w, "", entries[i].path);
        }
    }
    end_list(w, "");
}

static void add_total(writer *w, const char *before, const sd_total *total)
{
    add_count(w, before, total->tensors);
    add_count(w, ", \"elements\": ", total->elements);
    add_count(w, ", \"bytes\": ", total->bytes);
    add(w, "}");
}

static void add_groups(writer *w, sd_grouping grouping, const char *name)
{
    sd_buffer_printf(&w->line, ",\n\"%ss\": [", name);
    const sd_total *total;
    for (size_t i = 0; (total = sd_listing_total(w->listing, grouping, i)); i++) {
        start_item(w);
        sd_buffer_printf(&w->line, "{\"%s\"", name);
        add_text(w, ": ", total->name);
        add_total(w, ", \"tensors\": ", total);
    }
    end_list(w, "");
}

static void add_metadata(writer *w, const sd_checkpoint *checkpoint)
{
    json_t *notes = sd_joined_notes(checkpoint);
    if (notes && json_object_size(notes) == 0) {
        json_decref(notes);
        return;
    }
    add(w, ",\n\"metadata\": ");
    add_json(&w->line, notes);
}

sd_status sd_listing_write(const sd_listing *listing, FILE *stream,
                           const sd_listing_write_options *options, sd_error *err)
{
    const sd_checkpoint *checkpoint = listing->containers.checkpoint;
    writer w = {.listing = listing, .stream = stream, .err = err};
    if (sd_options_take(&w.options, sizeof w.options, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    add_text(&w, "{\"format\": ", sd_format_name(checkpoint->format));
    if (checkpoint->wrapping)
        add_text(&w, ",\n\"wrapping\": ", checkpoint->wrapping);
    const sd_rank *rank = sd_checkpoint_rank(checkpoint);
    if (rank) {
        add_count(&w, ",\n\"rank\": ", rank->number);
        add(&w, ",\n\"world_size\": ");
        add_json(&w.line, rank->count ? json_integer((json_int_t)rank->count) : json_null());
    }
    add_metadata(&w, checkpoint);
    add_entries(&w);
    add_total(&w, ",\n\"total\": {\"tensors\": ", sd_listing_total(listing, SD_ALL_TENSORS, 0));
    add_groups(&w, SD_BY_DTYPE, "dtype");
    add_groups(&w, SD_BY_DEVICE, "device");
    add_groups(&w, SD_BY_WRAPPER, "wrapper");
    add(&w, ",\n\"warnings\": [");
    for (const char *const *text = w.options.warnings; text && *text; text++) {
        start_item(&w);
        add_text(&w, "", *text);
    }
    end_list(&w, "}\n");
    flush(&w);
    sd_buffer_free(&w.line);
    return w.status;
}
