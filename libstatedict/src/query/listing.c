#include "checkpoint/budget.h"
#include "tensor/elements.h"
#include "torch/recognize.h"
#include "view/containers.h"
#include "view/view.h"

#include <statedict/listing.h>

struct sd_listing {
    sd_containers containers;
    SD_VECTOR(sd_entry) entries;
    uint8_t (*digests)[SD_SHA256_SIZE]; /* by entry */
};

typedef struct level {
    const sd_container *container;
    const sd_path *path;
    size_t next_member;
} level;

typedef struct lister {
    sd_listing *listing;
    sd_budget budget;
    SD_VECTOR(level) levels;
    bool *is_open; /* by place: it lies on the current path, so meeting it again is a cycle */
} lister;

static sd_status add_entry(lister *l, const sd_node *value, const sd_path *path, sd_error *err)
{
    const sd_containers *containers = &l->listing->containers;
    const sd_container *container = sd_container_of(containers, value);
    sd_entry entry = {.path = path, .value = value, .tensor = sd_node_tensor(value)};
    bool by_storage =
        containers->checkpoint->storages_give_order && entry.tensor && entry.tensor->storage;
    entry.file_order = by_storage ? entry.tensor->storage->index : l->listing->entries.count;
    if (container) {
        bool *is_open = &l->is_open[container - containers->list.items];
        entry.is_state_dict = container->is_state_dict;
        entry.expanded = !*is_open && (container->holds_tensors || l->levels.count == 0);
        *is_open |= entry.expanded;
    }
    uint64_t text = sd_value_kind(value) == SD_KIND_STRING ? sd_weight(sd_plain(value)) : 0;
    if (sd_spend_on_path(&l->budget, path, err) != SD_OK ||
        sd_spend(&l->budget, text, err) != SD_OK)
        return SD_ERR_LIMIT;
    if (entry.expanded && l->levels.count >= containers->checkpoint->options.max_depth)
        return sd_fail_depth(err, containers->checkpoint);
    bool ok = SD_PUSH(&l->listing->entries, entry) &&
              (!entry.expanded || SD_PUSH(&l->levels, (level){container, path, 0}));
    return ok ? SD_OK : sd_fail_memory(err);
}

static sd_status list_next_member(lister *l, sd_error *err)
{
    sd_containers *containers = &l->listing->containers;
    level *at = &l->levels.items[l->levels.count - 1];
    size_t index = at->next_member++;
    const sd_node *member = sd_value_at(at->container->node, index);
    if (!member) {
        l->is_open[at->container - containers->list.items] = false;
        l->levels.count--;
        return SD_OK;
    }
    const sd_path *path =
        sd_path_to_member(&containers->arena, at->path, at->container->node, index);
    return path ? add_entry(l, member, path, err) : sd_fail_memory(err);
}

static sd_status list_all(sd_listing *listing, sd_error *err)
{
    sd_containers *containers = &listing->containers;
    lister l = {.listing = listing,
                .budget = sd_budget_start(containers->checkpoint),
                .is_open = calloc(containers->list.count + 1, sizeof(bool))};
    sd_status status = l.is_open && sd_find_state_dicts(containers) != SD_ABSENT
                           ? add_entry(&l, containers->start.node, containers->start.path, err)
                           : sd_fail_memory(err);
    while (status == SD_OK && l.levels.count > 0)
        status = list_next_member(&l, err);
    free(l.levels.items);
    free(l.is_open);
    return status;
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
