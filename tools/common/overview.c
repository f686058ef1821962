#include "common/overview.h"

#include "common/cli.h"

#include <string.h>

static void add_capped(uint64_t *sum, uint64_t amount)
{
    if (__builtin_add_overflow(*sum, amount, sum))
        *sum = UINT64_MAX;
}

static void add_tensor(group_total *total, const sd_tensor *tensor)
{
    total->tensors++;
    add_capped(&total->elements, sd_tensor_count(tensor));
    add_capped(&total->bytes, sd_tensor_size(tensor));
}

static void add_to_group(group_totals *groups, const char *name, const sd_tensor *tensor)
{
    size_t i = 0;
    while (i < groups->count && groups->items[i].name != name &&
           strcmp(groups->items[i].name, name) != 0)
        i++;
    if (i == COUNT_OF(groups->items))
        groups->items[--i].name = "others";
    else if (i == groups->count)
        groups->items[groups->count++].name = name;
    add_tensor(&groups->items[i], tensor);
}

void overview_of(overview *out, const sd_listing *listing)
{
    *out = (overview){0};
    for (size_t i = 0; i < sd_listing_count(listing); i++) {
        const sd_entry *entry = sd_listing_at(listing, i);
        if (!entry->tensor)
            continue;
        add_tensor(&out->all, entry->tensor);
        add_to_group(&out->dtypes, sd_dtype_name(sd_tensor_dtype(entry->tensor)), entry->tensor);
        add_to_group(&out->devices, sd_tensor_device(entry->tensor), entry->tensor);
        out->has_nested |= sd_tensor_layout(entry->tensor) == SD_NESTED;
        const char *wrapper = sd_key_wrapper(sd_value_string(sd_path_key(entry->path), NULL));
        if (wrapper)
            add_to_group(&out->wrappers, wrapper, entry->tensor);
    }
}

void overview_of_checkpoint(overview *out, const sd_checkpoint *checkpoint, const char *selection)
{
    sd_listing *listing;
    if (is_ok(sd_listing_new(&listing, checkpoint, selection, NULL)))
        overview_of(out, listing);
    sd_listing_free(listing);
}

const char *overview_accelerator(const overview *totals)
{
    for (size_t i = 0; i < totals->devices.count; i++) {
        const char *device = totals->devices.items[i].name;
        if (strcmp(device, "cpu") != 0 && strcmp(device, "meta") != 0)
            return device;
    }
    return NULL;
}
