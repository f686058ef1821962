#include "common/json.h"
#include "reports/listing.h"

#include <stdlib.h>
#include <string.h>

static json_t *channels_as_json(const double *numbers, const sd_quantization *how)
{
    if (how->axis < 0)
        return json_number(numbers[0]);
    json_t *list = must(json_array());
    for (size_t i = 0; i < how->channels; i++)
        json_append(list, json_number(numbers[i]));
    return list;
}

/* The hash covers only the stored integers, so the scales go beside it. */
static void add_quantization(json_t *item, const sd_tensor *tensor, bool with_scales)
{
    const sd_quantization *how = sd_tensor_quantization(tensor);
    if (!how)
        return;
    json_set(item, "qscheme", json_text(how->scheme));
    if (how->axis >= 0)
        json_set(item, "axis", json_integer(how->axis));
    double *numbers = with_scales ? must(calloc(how->channels + 1, 2 * sizeof *numbers)) : NULL;
    if (numbers && sd_tensor_read_scales(tensor, numbers, numbers + how->channels, NULL) == SD_OK) {
        json_set(item, "scale", channels_as_json(numbers, how));
        json_set(item, "zero_point", channels_as_json(numbers + how->channels, how));
    }
    free(numbers);
}

static json_t *part_as_json(const sd_tensor *part, const char *name, bool hashed)
{
    json_t *item = must(json_object());
    json_set(item, "name", json_text(name));
    json_set(item, "dtype", json_text(sd_dtype_name(sd_tensor_dtype(part))));
    json_set(item, "shape", json_shape(part));
    json_set(item, "device", json_text(sd_tensor_device(part)));
    uint8_t digest[SD_SHA256_SIZE];
    if (hashed && sd_tensor_sha256(part, digest, NULL) == SD_OK)
        json_set(item, "sha256", json_text(digest_text(digest)));
    return item;
}

/* A nested tensor's shapes are the rows of a table of int64. */
static void add_shapes(json_t *item, const sd_tensor *table)
{
    if (sd_tensor_rank(table) != 2 || sd_tensor_count(table) == 0 || !sd_tensor_storage(table) ||
        sd_tensor_size(table) > sd_storage_size(sd_tensor_storage(table)))
        return;
    int64_t *sizes = must(malloc(sd_tensor_size(table)));
    if (sd_tensor_copy(table, sizes, sd_tensor_size(table), NULL) == SD_OK) {
        json_t *shapes = must(json_array());
        json_t *shape = NULL;
        for (size_t i = 0; i < sd_tensor_count(table); i++) {
            if (i % (size_t)sd_tensor_shape(table)[1] == 0)
                json_append(shapes, shape = must(json_array()));
            json_append(shape, json_integer(sizes[i]));
        }
        json_set(item, "shapes", shapes);
    }
    free(sizes);
}

static void add_layout(json_t *item, const sd_tensor *tensor, bool hashed)
{
    if (sd_tensor_layout(tensor) == SD_STRIDED)
        return;
    json_set(item, "layout", json_text(sd_layout_name(sd_tensor_layout(tensor))));
    json_t *parts = must(json_array());
    const char *name;
    const sd_tensor *part;
    for (size_t i = 0; (part = sd_tensor_part(tensor, i, &name)); i++) {
        json_append(parts, part_as_json(part, name, hashed));
        if (strcmp(name, "shapes") == 0)
            add_shapes(item, part);
    }
    json_set(item, "parts", parts);
}

static json_t *tensor_as_json(const listing_report *report, size_t index, size_t shared)
{
    const sd_entry *entry = sd_listing_at(report->listing, index);
    json_t *item = must(json_object());
    json_set(item, "path", json_path(entry->path));
    json_set(item, "dtype", json_text(sd_dtype_name(sd_tensor_dtype(entry->tensor))));
    json_set(item, "shape", json_shape(entry->tensor));
    json_set(item, "device", json_text(sd_tensor_device(entry->tensor)));
    if (report->saved_devices)
        json_set(item, "saved_device", json_text(report->saved_devices[index]));
    if (report->hashed)
        json_set(item, "sha256", json_text(entry->sha256 ? digest_text(entry->sha256) : NULL));
    if (sd_tensor_requires_grad(entry->tensor))
        json_set(item, "requires_grad", json_true());
    if (shared)
        json_set(item, "shared_storage", json_count(shared));
    add_quantization(item, entry->tensor, report->hashed);
    add_layout(item, entry->tensor, report->hashed);
    return item;
}

typedef struct placed_tensor {
    size_t file_order;
    size_t entry;
} placed_tensor;

static int by_file_order(const void *left, const void *right)
{
    const placed_tensor *a = left;
    const placed_tensor *b = right;
    if (a->file_order != b->file_order)
        return a->file_order < b->file_order ? -1 : 1;
    return a->entry < b->entry ? -1 : 1;
}

static void tensors_as_json(const listing_report *report)
{
    const sd_listing *listing = report->listing;
    size_t shared_count;
    size_t *shared = find_shared_storages(listing, &shared_count);
    placed_tensor *tensors = must(calloc(sd_listing_count(listing) + 1, sizeof *tensors));
    size_t count = 0;
    for (size_t i = 0; i < sd_listing_count(listing); i++) {
        if (sd_listing_at(listing, i)->tensor)
            tensors[count++] = (placed_tensor){sd_listing_at(listing, i)->file_order, i};
    }
    qsort(tensors, count, sizeof *tensors, by_file_order);
    json_list("tensors");
    for (size_t i = 0; i < count; i++)
        json_item(tensor_as_json(report, tensors[i].entry, shared[tensors[i].entry]));
    free(tensors);
    free(shared);
}

static json_t *total_as_json(const group_total *total, const char *name_field)
{
    json_t *item = must(json_object());
    if (name_field)
        json_set(item, name_field, json_text(total->name));
    json_set(item, "tensors", json_count(total->tensors));
    json_set(item, "elements", json_count(total->elements));
    json_set(item, "bytes", json_count(total->bytes));
    return item;
}

static void totals_as_json(const char *name, const group_totals *groups, const char *name_field)
{
    json_list(name);
    for (size_t i = 0; i < groups->count; i++)
        json_item(total_as_json(&groups->items[i], name_field));
}

void listing_as_json(const listing_report *report)
{
    const sd_listing *listing = report->listing;
    json_field("format", json_text(sd_format_name(report->format)));
    if (report->wrapping)
        json_field("wrapping", json_text(report->wrapping));
    tensors_as_json(report);
    json_list("values");
    for (size_t i = 0; i < sd_listing_count(listing); i++) {
        const sd_entry *entry = sd_listing_at(listing, i);
        if (!entry->tensor && !entry->expanded)
            json_item(json_pack("{s:o, s:o}", "path", json_path(entry->path), "value",
                                json_value(entry->value)));
    }
    json_list("state_dicts");
    for (size_t i = 0; i < sd_listing_count(listing); i++) {
        if (sd_listing_at(listing, i)->is_state_dict)
            json_item(json_path(sd_listing_at(listing, i)->path));
    }
    json_field("total", total_as_json(&report->totals->all, NULL));
    totals_as_json("dtypes", &report->totals->dtypes, "dtype");
    totals_as_json("devices", &report->totals->devices, "device");
    totals_as_json("wrappers", &report->totals->wrappers, "wrapper");
}
