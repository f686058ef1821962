#include "query/listing.h"

#include "tensor/elements.h"
#include "view/walk.h"

static sd_status add_entry(sd_listing *listing, sd_walk *walk, sd_error *err)
{
    const sd_node *value = walk->value;
    uint64_t text = sd_value_kind(value) == SD_KIND_STRING ? sd_weight(sd_plain(value)) : 0;
    sd_status status = sd_walk_count(walk, err);
    if (status == SD_OK)
        status = sd_spend(&walk->budget, text, err);
    if (status != SD_OK)
        return status;
    const sd_container *container = sd_container_of(&listing->containers, value);
    sd_entry entry = {.path = walk->path, .value = value, .tensor = sd_node_tensor(value)};
    bool by_storage = listing->containers.checkpoint->storages_give_order && entry.tensor &&
                      entry.tensor->storage;
    entry.file_order = by_storage ? entry.tensor->storage->index : listing->entries.count;
    entry.is_state_dict = container && container->is_state_dict;
    entry.expanded = container && !sd_walk_in_cycle(walk) &&
                     (container->holds_tensors || walk->levels.count == 0);
    if (!SD_PUSH(&listing->entries, entry))
        return sd_fail_memory(err);
    return entry.expanded ? sd_walk_enter(walk, NULL, err) : SD_OK;
}

static sd_status list_all(sd_listing *listing, sd_error *err)
{
    sd_containers *containers = &listing->containers;
    sd_status status = sd_find_state_dicts(containers) != SD_ABSENT ? SD_OK : sd_fail_memory(err);
    sd_walk walk;
    sd_walk_start(&walk, containers->checkpoint, &containers->start, &containers->arena);
    for (; status == SD_OK && walk.value; sd_walk_next(&walk))
        status = add_entry(listing, &walk, err);
    sd_walk_free(&walk);
    return status != SD_OK || sd_listing_add_up(listing) ? status : sd_fail_memory(err);
}

sd_status sd_listing_new(sd_listing **out, const sd_checkpoint *checkpoint, const char *selection,
                         sd_error *err)
{
    sd_listing *listing = *out = calloc(1, sizeof *listing);
    if (!listing)
        return sd_fail_memory(err);
    sd_status status = sd_containers_find(&listing->containers, checkpoint, selection, err);
    if (status == SD_OK)
        status = list_all(listing, err);
    if (status != SD_OK) {
        sd_listing_free(listing);
        *out = NULL;
    }
    return status;
}

void sd_listing_free(sd_listing *listing)
{
    if (!listing)
        return;
    sd_containers_free(&listing->containers);
    free(listing->entries.items);
    free(listing->digests);
    free(listing);
}

size_t sd_listing_count(const sd_listing *listing)
{
    return listing->entries.count;
}

const sd_entry *sd_listing_at(const sd_listing *listing, size_t index)
{
    return index < listing->entries.count ? &listing->entries.items[index] : NULL;
}

typedef struct hasher {
    sd_listing *listing;
    sd_work work;
} hasher;

static bool has_data(const sd_entry *entry)
{
    return entry->tensor && sd_tensor_has_data(entry->tensor);
}

static sd_status hash_entry(void *context, size_t index, void *block, sd_error *err)
{
    hasher *h = context;
    const sd_entry *entry = &h->listing->entries.items[index];
    if (!has_data(entry))
        return SD_OK;
    return sd_elements_hash(entry->tensor, block, &h->work, h->listing->digests[index], err);
}

sd_status sd_listing_hash(sd_listing *listing, const sd_work_options *work, sd_error *err)
{
    size_t count = listing->entries.count;
    sd_entry *entries = listing->entries.items;
    if (!listing->digests)
        listing->digests = calloc(count, sizeof *listing->digests);
    if (!listing->digests)
        return sd_fail_memory(err);
    hasher h = {listing, sd_work_start(work)};
    sd_budget budget = sd_budget_start(listing->containers.checkpoint);
    for (size_t i = 0; i < count; i++) {
        if (has_data(&entries[i])) {
            if (sd_spend_on_data(&budget, entries[i].tensor, err) != SD_OK)
                return SD_ERR_LIMIT;
            h.work.total += sd_tensor_size(entries[i].tensor);
            h.work.task_memory = sd_max(h.work.task_memory, sd_elements_memory(entries[i].tensor));
        }
    }
    sd_status status = sd_work_run(&h.work, count, hash_entry, &h, SD_BLOCK_SIZE, err);
    if (status == SD_OK)
        status = sd_checkpoint_check_unchanged(listing->containers.checkpoint, err);
    for (size_t i = 0; i < count; i++)
        entries[i].sha256 = status == SD_OK && has_data(&entries[i]) ? listing->digests[i] : NULL;
    return status;
}
