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
                     (container->shows_tensors || walk->levels.count == 0);
    if (entry.tensor)
        sd_listing_add_up(listing, &entry);
    if (!listing->has_only_totals && !SD_PUSH(&listing->entries, entry))
        return sd_fail_memory(err);
    if (listing->has_only_totals && !entry.expanded)
        sd_walk_drop_path(walk);
    return entry.expanded ? sd_walk_enter(walk, NULL, err) : SD_OK;
}

static size_t count_shown_steps(const sd_walk *walk)
{
    for (size_t i = 0; i < walk->levels.count; i++) {
        const sd_walk_level *level = &walk->levels.items[i];
        if (level->next > sd_value_count(level->container))
            return sd_path_length(level->path);
    }
    return SD_ABSENT;
}

static sd_status add_other(sd_listing *listing, sd_walk *walk, sd_error *err)
{
    const sd_container *container = sd_container_of(&listing->containers, walk->value);
    const sd_tensor *tensor = sd_comparable_tensor(walk->value);
    size_t shown_steps = tensor ? count_shown_steps(walk) : SD_ABSENT;
    bool enters = container && container->holds_tensors && !sd_walk_in_cycle(walk);
    sd_status status = enters || shown_steps != SD_ABSENT ? sd_walk_count(walk, err) : SD_OK;
    if (status == SD_OK && enters)
        return sd_walk_enter_members(walk, container->members, NULL, err);
    sd_other_entry other = {{.path = walk->path, .value = walk->value, .tensor = tensor},
                            shown_steps};
    return status != SD_OK || shown_steps == SD_ABSENT || SD_PUSH(&listing->others, other)
               ? status
               : sd_fail_memory(err);
}

static sd_status list_others(sd_listing *listing, sd_error *err)
{
    sd_containers *containers = &listing->containers;
    bool has_hidden = false;
    for (size_t i = 0; i < containers->list.count; i++)
        has_hidden |= containers->list.items[i].hidden_kind != SD_HIDDEN_NONE;
    sd_status status = SD_OK;
    sd_walk walk;
    sd_walk_start(&walk, containers->checkpoint, &containers->start, &containers->arena);
    for (; has_hidden && status == SD_OK && walk.value; sd_walk_next(&walk))
        status = add_other(listing, &walk, err);
    sd_walk_free(&walk);
    return status;
}

static sd_status list_entries(sd_listing *listing, sd_error *err)
{
    sd_containers *containers = &listing->containers;
    sd_status status = SD_OK;
    sd_walk walk;
    listing->totals[SD_ALL_TENSORS] = (sd_totals){.groups = {{.name = ""}}, .count = 1};
    sd_walk_start(&walk, containers->checkpoint, &containers->start, &containers->arena);
    for (; status == SD_OK && walk.value; sd_walk_next(&walk))
        status = add_entry(listing, &walk, err);
    sd_walk_free(&walk);
    return status;
}

static sd_status list_all(sd_listing *listing, sd_error *err)
{
    sd_containers *containers = &listing->containers;
    size_t expected = containers->checkpoint->storages.count + containers->list.count;
    if (sd_find_state_dicts(containers) == SD_ABSENT || !SD_RESERVE(&listing->entries, expected))
        return sd_fail_memory(err);
    sd_status status = list_entries(listing, err);
    if (status == SD_OK)
        status = list_others(listing, err);
    return status != SD_OK || sd_number_shared_storages(listing) ? status : sd_fail_memory(err);
}

static sd_status make_listing(sd_listing **out, const sd_checkpoint *checkpoint,
                              const char *selection, bool only_totals, sd_error *err)
{
    sd_listing *listing = *out = calloc(1, sizeof *listing);
    if (!listing)
        return sd_fail_memory(err);
    listing->has_only_totals = only_totals;
    sd_status status = sd_containers_find_all(&listing->containers, checkpoint, selection, err);
    if (status == SD_OK)
        status = only_totals ? list_entries(listing, err) : list_all(listing, err);
    if (status != SD_OK) {
        sd_listing_free(listing);
        *out = NULL;
    }
    return status;
}

sd_status sd_listing_new(sd_listing **out, const sd_checkpoint *checkpoint, const char *selection,
                         sd_error *err)
{
    return make_listing(out, checkpoint, selection, false, err);
}

sd_status sd_listing_new_totals(sd_listing **out, const sd_checkpoint *checkpoint,
                                const char *selection, sd_error *err)
{
    return make_listing(out, checkpoint, selection, true, err);
}

void sd_listing_free(sd_listing *listing)
{
    if (!listing)
        return;
    sd_containers_free(&listing->containers);
    free(listing->entries.items);
    free(listing->others.items);
    free(listing->digests);
    free(listing->measured);
    free(listing);
}

size_t sd_listing_count(const sd_listing *listing)
{
    return listing ? listing->entries.count : 0;
}

const sd_entry *sd_listing_at(const sd_listing *listing, size_t index)
{
    return listing && index < listing->entries.count ? &listing->entries.items[index] : NULL;
}

const sd_entry *sd_listing_other(const sd_listing *listing, size_t index)
{
    return listing && index < listing->others.count ? &listing->others.items[index].entry : NULL;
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
    const sd_entry *entry = sd_any_entry(h->listing, index);
    if (!has_data(entry))
        return SD_OK;
    sd_status status =
        sd_elements_hash(entry->tensor, block, &h->work, h->listing->digests[index], err);
    return sd_name_damaged_tensor(status, entry->tensor, entry->path, err);
}

sd_status sd_listing_hash(sd_listing *listing, const sd_work_options *work, sd_error *err)
{
    size_t count = listing->entries.count + listing->others.count;
    if (!listing->digests)
        listing->digests = calloc(count, sizeof *listing->digests);
    if (!listing->digests)
        return sd_fail_memory(err);
    hasher h = {listing, sd_work_start(work)};
    sd_budget budget = sd_budget_start(listing->containers.checkpoint);
    for (size_t i = 0; i < count; i++) {
        const sd_entry *entry = sd_any_entry(listing, i);
        if (has_data(entry)) {
            if (sd_spend_on_data(&budget, entry->tensor, err) != SD_OK)
                return SD_ERR_LIMIT;
            h.work.total += sd_tensor_size(entry->tensor);
            h.work.task_memory = sd_max(h.work.task_memory, sd_elements_memory(entry->tensor));
        }
    }
    sd_status status = sd_work_run(&h.work, count, hash_entry, &h, SD_BLOCK_SIZE, err);
    status = sd_unless_changed(listing->containers.checkpoint, status, err);
    for (size_t i = 0; i < count; i++) {
        sd_entry *entry = sd_any_entry(listing, i);
        entry->sha256 = status == SD_OK && has_data(entry) ? listing->digests[i] : NULL;
    }
    return status;
}

sd_status sd_listing_measure(sd_listing *listing, const sd_work_options *work, sd_error *err)
{
    size_t count = listing->entries.count + listing->others.count;
    if (!listing->measured)
        listing->measured = calloc(count, sizeof *listing->measured);
    if (!listing->measured)
        return sd_fail_memory(err);
    sd_budget budget = sd_budget_start(listing->containers.checkpoint);
    for (size_t i = 0; i < count; i++) {
        const sd_entry *entry = sd_any_entry(listing, i);
        if (!sd_tensor_has_numbers(entry->tensor))
            continue;
        if (sd_spend_on_data(&budget, entry->tensor, err) != SD_OK)
            return SD_ERR_LIMIT;
        listing->measured[i] = (sd_measured){.tensor = entry->tensor, .path = entry->path};
    }
    sd_status status = sd_measure(listing->measured, count, work, err);
    status = sd_unless_changed(listing->containers.checkpoint, status, err);
    for (size_t i = 0; i < count; i++) {
        const sd_measured *found = &listing->measured[i];
        sd_any_entry(listing, i)->stats = status == SD_OK && found->tensor ? &found->stats : NULL;
    }
    return status;
}
