/* The comparison in which a side is a listing. Both sides are first cut down to what a listing can
 * say for certain, nested dicts of tensors, and pairs of tensors are compared by their hashes. */
#include "compare/pair/diff.h"
#include "formats/listing/keys.h"
#include "tensor/elements.h"
#include "tensor/hash_only.h"

typedef struct outliner {
    sd_graph *graph;
    size_t start_length; /* of the selection's path */
    SD_VECTOR(sd_node *)
    dicts; /* on the way to the last entry; each is made for its first tensor */
    sd_node *root;
} outliner;

/* A node of the outline's own that stands for a tensor of the real checkpoint. */
static sd_node *make_stand_in(sd_graph *graph, const sd_tensor *tensor)
{
    sd_node *node = sd_make_object(graph, SD_BY_CALL, sd_make_none(graph),
                                   sd_make_items(graph, SD_NODE_TUPLE, NULL, 0));
    if (node)
        node->object->tensor = (sd_tensor *)tensor;
    return node;
}

static bool outline_entry(outliner *o, const sd_entry *entry)
{
    size_t depth = o->dicts.count = sd_path_length(entry->path) - o->start_length;
    if (!entry->tensor)
        return SD_PUSH(&o->dicts, NULL);
    sd_node *node = make_stand_in(o->graph, entry->tensor);
    for (const sd_path *path = entry->path; depth-- > 0; path = path->parent) {
        bool known = o->dicts.items[depth] != NULL;
        sd_node *dict = sd_ensure(o->graph, &o->dicts.items[depth], SD_NODE_DICT);
        if (!dict ||
            !sd_append_entry(o->graph, dict, sd_make_listed_key(o->graph, path->key), node))
            return false;
        if (known)
            return true;
        node = dict;
    }
    o->root = node;
    return node != NULL;
}

sd_status sd_diff_outline(sd_outline *outline, const sd_checkpoint *checkpoint,
                          const char *selection, sd_error *err)
{
    sd_status status = sd_listing_new(&outline->listing, checkpoint, selection, err);
    if (status == SD_OK)
        status =
            sd_checkpoint_create(&outline->checkpoint, checkpoint->name, &checkpoint->options, err);
    if (status != SD_OK)
        return status;
    outline->path = sd_listing_at(outline->listing, 0)->path;
    outliner o = {.graph = &outline->checkpoint->graph,
                  .start_length = sd_path_length(outline->path)};
    bool ok = SD_RESERVE(&o.dicts, 1);
    for (size_t i = 0; ok && i < sd_listing_count(outline->listing); i++)
        ok = outline_entry(&o, sd_listing_at(outline->listing, i));
    free(o.dicts.items);
    outline->checkpoint->root = ok ? sd_ensure(o.graph, &o.root, SD_NODE_DICT) : NULL;
    return outline->checkpoint->root ? SD_OK : sd_fail_memory(err);
}

typedef struct hasher {
    sd_diff *diff;
    sd_work work;
} hasher;

static sd_status hash_pair(void *context, size_t index, void *block, sd_error *err)
{
    hasher *h = context;
    sd_tensor_pair *pair = &h->diff->pairs.items[index];
    uint8_t a[SD_SHA256_SIZE];
    uint8_t b[SD_SHA256_SIZE];
    sd_status status = sd_elements_hash(sd_comparable_tensor(pair->a), block, &h->work, a, err);
    if (status == SD_OK)
        status = sd_elements_hash(sd_comparable_tensor(pair->b), block, &h->work, b, err);
    pair->hashes_differ = status == SD_OK && memcmp(a, b, sizeof a) != 0;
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
