/* The comparison in which a side is a listing. Both sides are first cut down to what a listing can
 * say for certain, nested dicts of tensors, and pairs of tensors are compared by their hashes. */
#include "compare/pair/diff.h"
#include "formats/listing/keys.h"
#include "tensor/elements.h"
#include "tensor/hash_only.h"
#include "view/walk.h"

/* A node of the outline's own that stands for a tensor or a container of the real checkpoint. */
static sd_node *make_stand_in(sd_graph *graph, const sd_tensor *tensor,
                              const sd_container *container)
{
    sd_node *node = sd_make_object(graph, SD_BY_CALL, sd_make_none(graph),
                                   sd_make_items(graph, SD_NODE_TUPLE, NULL, 0));
    if (!node || tensor) {
        if (node)
            node->tensor = (sd_tensor *)tensor;
        return node;
    }
    node->role = SD_ROLE_PLAIN;
    node->object->view = sd_make(graph, SD_NODE_DICT);
    sd_extra extra = {.hidden = sd_make(graph, SD_NODE_DICT), .hidden_kind = SD_HIDDEN_LISTED};
    bool has_hidden = container && container->hidden_kind;
    return node->object->view && extra.hidden && (!has_hidden || sd_set_extra(graph, node, extra))
               ? node
               : NULL;
}

/* The walk's data point at the stand-in of a container. */
static sd_status outline_value(sd_outline *outline, sd_walk *walk, sd_error *err)
{
    sd_graph *graph = &outline->checkpoint->graph;
    const sd_container *container = sd_container_of(&outline->original, walk->value);
    const sd_tensor *tensor =
        sd_walk_at_hidden(walk) ? sd_comparable_tensor(walk->value) : sd_node_tensor(walk->value);
    bool enters = container && container->holds_tensors && !sd_walk_in_cycle(walk);
    if (!tensor && !enters && walk->levels.count > 0)
        return SD_OK;
    sd_status status = sd_walk_count(walk, err);
    if (status != SD_OK)
        return status;
    sd_node *node = make_stand_in(graph, tensor, container);
    sd_node *const *around = walk->data;
    if (!around)
        outline->checkpoint->root = node;
    else if (!sd_append_entry(
                 graph, sd_walk_at_hidden(walk) ? sd_extra_of(*around).hidden : sd_view(*around),
                 sd_make_listed_key(graph, walk->path->key), node))
        node = NULL;
    if (!node || !enters)
        return node ? SD_OK : sd_fail_memory(err);
    sd_node **data = malloc(sizeof *data);
    if (!data)
        return sd_fail_memory(err);
    *data = node;
    return sd_walk_enter_members(walk, container->members, (void *)data, err);
}

sd_status sd_diff_outline(sd_outline *outline, const sd_checkpoint *checkpoint,
                          const char *selection, sd_error *err)
{
    sd_containers *original = &outline->original;
    sd_status status = sd_containers_find_all(original, checkpoint, selection, err);
    if (status == SD_OK)
        status =
            sd_checkpoint_create(&outline->checkpoint, checkpoint->name, &checkpoint->options, err);
    if (status != SD_OK)
        return status;
    outline->path = original->start.path;
    sd_walk walk;
    sd_walk_start(&walk, checkpoint, &original->start, &original->arena);
    for (; status == SD_OK && walk.value; sd_walk_next(&walk))
        status = outline_value(outline, &walk, err);
    sd_walk_free(&walk);
    return status;
}

typedef struct hasher {
    sd_diff *diff;
    sd_work work;
} hasher;

static sd_status hash_pair(void *context, size_t index, void *block, sd_error *err)
{
    hasher *h = context;
    sd_tensor_pair *pair = &h->diff->pairs.items[index];
    uint8_t digests[2][SD_SHA256_SIZE] = {{0}};
    sd_status status = SD_OK;
    for (size_t side = 0; side < 2 && status == SD_OK; side++) {
        status = sd_elements_hash(sd_comparable_tensor(side ? pair->b : pair->a), block, &h->work,
                                  digests[side], err);
        pair->damaged[side] = status == SD_ERR_CHECKSUM;
        status = pair->damaged[side] ? SD_OK : status;
    }
    pair->hashes_differ = status == SD_OK && memcmp(digests[0], digests[1], SD_SHA256_SIZE) != 0;
    return status;
}

sd_status sd_diff_hashes(sd_diff *diff, sd_error *err)
{
    hasher h = {diff, sd_work_start(diff->options.work)};
    sd_status status = SD_OK;
    for (size_t i = 0; i < 2 * diff->pairs.count && status == SD_OK; i++) {
        const sd_tensor_pair *pair = &diff->pairs.items[i / 2];
        const sd_tensor *tensor = sd_comparable_tensor(i % 2 ? pair->b : pair->a);
        uint8_t unused[SD_SHA256_SIZE];
        /* A missing hash is reported before any time goes into the other side. */
        if (sd_tensor_is_hash_only(tensor))
            status = sd_recorded_sha256(tensor, unused, err);
        else
            h.work.total += sd_tensor_size(tensor);
        h.work.task_memory = sd_max(h.work.task_memory, sd_elements_memory(tensor));
        diff->summary.bytes += i % 2 ? 0 : sd_tensor_size(tensor);
    }
    if (status == SD_OK)
        status = sd_work_run(&h.work, diff->pairs.count, hash_pair, &h, SD_BLOCK_SIZE, err);
    return status;
}
