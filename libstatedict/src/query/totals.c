#include "query/listing.h"

#include <statedict/edit.h>

static void add_to_group(sd_totals *totals, const char *name, const sd_tensor *tensor)
{
    size_t i = 0;
    while (i < totals->count && totals->groups[i].name != name &&
           strcmp(totals->groups[i].name, name) != 0)
        i++;
    if (i == SD_COUNT_OF(totals->groups))
        totals->groups[--i].name = "others";
    else if (i == totals->count)
        totals->groups[totals->count++].name = name;
    totals->groups[i].tensors++;
    sd_add_capped(&totals->groups[i].elements, tensor->count);
    sd_add_capped(&totals->groups[i].bytes, sd_tensor_size(tensor));
}

bool sd_number_shared_storages(sd_listing *listing)
{
    struct {
        size_t uses;
        size_t number;
    } *storages = calloc(listing->containers.checkpoint->storages.count + 1, sizeof *storages);
    if (!storages)
        return false;
    size_t shared = 0;
    sd_entry *entries = listing->entries.items;
    for (size_t i = 0; i < listing->entries.count; i++) {
        if (entries[i].tensor && entries[i].tensor->storage)
            storages[entries[i].tensor->storage->index].uses++;
    }
    for (size_t i = 0; i < listing->entries.count; i++) {
        const sd_storage *storage = entries[i].tensor ? entries[i].tensor->storage : NULL;
        if (!storage || storages[storage->index].uses < 2)
            continue;
        size_t *number = &storages[storage->index].number;
        entries[i].shared_storage = *number = *number ? *number : ++shared;
    }
    free(storages);
    return true;
}

void sd_listing_add_up(sd_listing *listing, const sd_entry *entry)
{
    const sd_tensor *tensor = entry->tensor;
    const char *names[] = {[SD_ALL_TENSORS] = "",
                           [SD_BY_DTYPE] = sd_dtype_name(tensor->dtype),
                           [SD_BY_DEVICE] = sd_tensor_device(tensor),
                           [SD_BY_WRAPPER] =
                               sd_key_wrapper(sd_value_string(sd_path_key(entry->path), NULL)),
                           [SD_BY_LAYOUT] = sd_layout_name(sd_tensor_layout(tensor))};
    for (size_t grouping = 0; grouping < SD_COUNT_OF(names); grouping++) {
        if (names[grouping])
            add_to_group(&listing->totals[grouping], names[grouping], tensor);
    }
}

const sd_total *sd_listing_total(const sd_listing *listing, sd_grouping grouping, size_t index)
{
    bool exists = listing && (size_t)grouping < SD_COUNT_OF(listing->totals) &&
                  index < listing->totals[grouping].count;
    return exists ? &listing->totals[grouping].groups[index] : NULL;
}
