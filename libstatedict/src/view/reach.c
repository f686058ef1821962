#include "view/reach.h"

#include "view/path.h"

sd_node **sd_next_use(sd_uses *uses)
{
    const sd_object *object = uses->node->kind == SD_NODE_OBJECT ? uses->node->object : NULL;
    const sd_node *runs[] = {uses->node, object ? object->items : NULL,
                             object ? object->entries : NULL};
    for (; uses->run < SD_COUNT_OF(runs); uses->run++, uses->next = 0) {
        size_t count = 0;
        sd_node **slots = runs[uses->run] ? sd_node_slots(runs[uses->run], &count) : NULL;
        while (uses->next < count) {
            sd_node **slot = &slots[uses->next++];
            if (*slot && *slot != runs[1] && *slot != runs[2])
                return slot;
        }
    }
    return NULL;
}

bool sd_reach(sd_nodes *reached, const sd_checkpoint *checkpoint, sd_node *start,
              const sd_node *wall)
{
    bool *seen = calloc(checkpoint->graph.node_count, sizeof *seen);
    bool ok = seen && SD_PUSH(reached, start);
    if (ok)
        seen[start->id] = true;
    for (size_t i = 0; i < reached->count && ok; i++) {
        sd_uses uses = {.node = reached->items[i]};
        const sd_tensor *tensor = sd_node_tensor(uses.node);
        if (uses.node == wall || (tensor && tensor->plain))
            continue;
        for (sd_node **use; ok && (use = sd_next_use(&uses));) {
            if (sd_has_uses(*use) && !seen[(*use)->id])
                ok = seen[(*use)->id] = SD_PUSH(reached, *use);
        }
    }
    free(seen);
    return ok;
}

static const sd_storage *storage_of(const sd_node *node)
{
    /* A composite's parts are reached on their own. */
    if (sd_node_tensor(node))
        return sd_node_tensor(node)->composite ? NULL : sd_node_tensor(node)->storage;
    return node->kind == SD_NODE_PERSISTENT && node->storage_use ? node->storage_use->storage
                                                                 : NULL;
}

bool sd_storages_of(sd_storages *storages, const sd_checkpoint *checkpoint, const sd_nodes *nodes)
{
    bool *used = calloc(checkpoint->storages.count + 1, sizeof *used);
    bool ok = used != NULL;
    for (size_t i = 0; i < nodes->count && ok; i++) {
        const sd_storage *storage = storage_of(nodes->items[i]);
        if (storage)
            used[storage->index] = true;
    }
    for (size_t i = 0; i < checkpoint->storages.count && ok; i++)
        ok = !used[i] || SD_PUSH(storages, checkpoint->storages.items[i]);
    free(used);
    return ok;
}

sd_status sd_selected_storages(sd_storages *storages, const sd_checkpoint *checkpoint,
                               const char *selection, sd_error *err)
{
    sd_arena arena = {0};
    sd_nodes nodes = {0};
    sd_selected selected;
    sd_status status = sd_select(&selected, checkpoint, selection, &arena, err);
    if (status == SD_OK && !(sd_reach(&nodes, checkpoint, selected.node, NULL) &&
                             sd_storages_of(storages, checkpoint, &nodes)))
        status = sd_fail_memory(err);
    free(nodes.items);
    sd_arena_free(&arena);
    return status;
}
