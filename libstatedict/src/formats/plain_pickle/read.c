/* What pickle.dump writes of tensors: one pickle, in which each storage is the call
 *
 *     torch.storage._load_from_bytes(BYTES)
 *
 * and BYTES are a whole file in the legacy format that holds that storage alone. */
#include "formats/format.h"
#include "pickle/opcodes.h"
#include "pickle/pickle.h"
#include "torch/calls.h"
#include "torch/python_values.h"

static bool is_loader(const sd_node *callee)
{
    return sd_is_global(callee, "torch.storage", "_load_from_bytes");
}

/* The parser left the bytes in the file, and made (offset, size) of them. Only protocol 2 of
 * Python 3 cannot be read in place, since it spells bytes as text. */
static sd_status open_embedded(sd_source **out, sd_graph *graph, sd_source *source, sd_node *bytes,
                               sd_error *err)
{
    const sd_node *offset = sd_item(bytes, 0);
    const sd_node *size = sd_item(bytes, 1);
    if (sd_is(offset, SD_NODE_INT) && sd_is(size, SD_NODE_INT))
        return sd_source_slice(out, source, (uint64_t)offset->integer, (uint64_t)size->integer,
                               err);
    if (sd_is(bytes, SD_NODE_OBJECT) && !sd_view_python_value(graph, bytes))
        return sd_fail_memory(err);
    if (!sd_has_text(sd_plain(bytes)))
        return sd_fail_damaged(err, source->name, "damaged: a storage in it has no bytes");
    sd_text text = sd_plain(bytes)->text;
    return sd_source_copy(out, source->name, text.data, text.size, err);
}

/* Turns the call into a mention of the storage that it would load. */
static sd_status read_storage(sd_checkpoint *checkpoint, sd_source *source, sd_node *call,
                              sd_error *err)
{
    sd_source *embedded = NULL;
    sd_node *storage = NULL;
    sd_status status =
        open_embedded(&embedded, &checkpoint->graph, source, sd_argument(call, 0), err);
    if (status == SD_OK)
        status = sd_legacy_format.read(&storage, checkpoint, embedded, err);
    sd_source_release(embedded);
    if (status != SD_OK)
        return status;
    if (!sd_is(storage, SD_NODE_PERSISTENT) || !storage->storage_use)
        return sd_fail_damaged(err, source->name, "damaged: a storage in it holds something else");
    *call = (sd_node){.kind = SD_NODE_PERSISTENT,
                      .id = call->id,
                      .persistent_id = storage->persistent_id,
                      .storage_use = storage->storage_use};
    return SD_OK;
}

static sd_status check_kind(const sd_nodes *nodes, size_t first, const char *name, sd_error *err)
{
    bool has_tensors = false;
    for (size_t i = first; i < nodes->count; i++) {
        const sd_node *node = nodes->items[i];
        if (node->kind == SD_NODE_PERSISTENT) {
            sd_error_fill(err, SD_ERR_FORMAT,
                          "%s: is only the pickle of a checkpoint, without its tensor data", name);
            sd_advise(err, "Name the file that it was unpacked from, or zip its folder again.");
            return SD_ERR_FORMAT;
        }
        has_tensors |= is_loader(node->object->callee) || sd_is_rebuilder_call(node);
    }
    if (has_tensors)
        return SD_OK;
    sd_error_fill(err, SD_ERR_FORMAT, "%s: is a Python pickle without tensors, not a checkpoint",
                  name);
    sd_advise(err, "See what it holds, without running it, with: python -m pickletools");
    return SD_ERR_FORMAT;
}

static sd_status read_pickle(sd_node **root, sd_checkpoint *checkpoint, sd_source *source,
                             sd_error *err)
{
    const sd_nodes *pending = &checkpoint->graph.pending;
    size_t first = pending->count;
    sd_pickle pickle;
    sd_status status = sd_pickle_read_around(&pickle, &checkpoint->graph, source, is_loader,
                                             checkpoint->options.max_pickle_size, err);
    if (status == SD_OK)
        status = check_kind(pending, first, source->name, err);
    for (size_t i = first, end = pending->count; i < end && status == SD_OK; i++) {
        sd_node *node = pending->items[i];
        if (node->kind == SD_NODE_OBJECT && is_loader(node->object->callee))
            status = read_storage(checkpoint, source, node, err);
    }
    *root = pickle.root;
    /* The checkpoint stays at protocol 2, the only one that torch.load takes by default. */
    return status == SD_OK ? sd_keep_rest(checkpoint, source, pickle.end, err) : status;
}

static bool probe(sd_text head, uint64_t size)
{
    (void)size;
    if (head.size < 3)
        return false;
    /* A safetensors file starts with a length, whose lower bytes may look like a protocol. */
    if (head.size > 8 && memcmp(head.data + 4, "\0\0\0\0{", 5) == 0)
        return false;
    if ((uint8_t)head.data[0] == OP_PROTO)
        return head.data[1] >= 2 && head.data[1] <= 5;
    return head.data[0] && strchr("(]}c", head.data[0]) && sd_names_rebuilder(head);
}

const sd_format_ops sd_pickle_format = {
    .format = SD_FORMAT_PICKLE, .name = "pickle", .probe = probe, .read = read_pickle};
