/* What pickle.dump writes of tensors: one pickle, in which each storage is the call
 *
 *     torch.storage._load_from_bytes(BYTES)
 *
 * and BYTES are a whole file in the legacy format that holds that storage alone. A pickle
 * of numpy arrays counts too, since model zoos keep weights that way. */
#include "formats/plain_pickle/plain_pickle.h"
#include "pickle/opcodes.h"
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

static sd_pickle_content content_of(const sd_node *node)
{
    if (node->kind == SD_NODE_PERSISTENT)
        return SD_PICKLE_STORAGE_IDS;
    const sd_node *callee = node->object->callee;
    if (is_loader(callee) || sd_is_rebuilder_call(node))
        return SD_PICKLE_TENSORS;
    bool is_array =
        sd_is(callee, SD_NODE_GLOBAL) && sd_text_starts(*callee->module, sd_text_of("numpy.")) &&
        (sd_text_is(*callee->name, "_reconstruct") || sd_text_is(*callee->name, "_frombuffer"));
    return is_array ? SD_PICKLE_ARRAYS : SD_PICKLE_NO_WEIGHTS;
}

sd_status sd_plain_pickle_parse(sd_pickle *pickle, sd_pickle_content *content,
                                sd_checkpoint *checkpoint, const sd_source *source, sd_error *err)
{
    const sd_nodes *pending = &checkpoint->graph.pending;
    size_t first = pending->count;
    sd_status status = sd_pickle_read_around(pickle, &checkpoint->graph, source, is_loader,
                                             checkpoint->options.max_pickle_size, err);
    *content = SD_PICKLE_NO_WEIGHTS;
    for (size_t i = first; i < pending->count; i++)
        *content = (sd_pickle_content)sd_max(*content, content_of(pending->items[i]));
    return status;
}

static sd_status check_content(sd_pickle_content content, const char *name, sd_error *err)
{
    if (content == SD_PICKLE_STORAGE_IDS) {
        sd_error_fill(err, SD_ERR_FORMAT,
                      "%s: is only the pickle of a checkpoint, without its tensor data", name);
        sd_advise(err, "Name the file that it was unpacked from, or zip its folder again.");
        return SD_ERR_FORMAT;
    }
    if (content != SD_PICKLE_NO_WEIGHTS)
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
    sd_pickle_content content;
    sd_status status = sd_plain_pickle_parse(&pickle, &content, checkpoint, source, err);
    if (status == SD_OK)
        status = check_content(content, source->name, err);
    for (size_t i = first, end = pending->count; i < end && status == SD_OK; i++) {
        sd_node *node = pending->items[i];
        if (node->kind == SD_NODE_OBJECT && is_loader(node->object->callee))
            status = read_storage(checkpoint, source, node, err);
    }
    *root = pickle.root;
    /* The checkpoint stays at protocol 2, the only one that torch.load takes by default. */
    return status == SD_OK ? sd_keep_rest(checkpoint, source, pickle.end, err) : status;
}

/* Protocols 0 and 1 have no signature. These are the usual ways to begin a dict or an object. */
static bool starts_as_old_pickle(sd_text head)
{
    static const char *const starts[] = {"(dp0\n", "(dp1\n",      "(lp0\n",         "(lp1\n", "}q",
                                         "]q",     "ccopy_reg\n", "ccollections\n", "cnumpy."};
    for (size_t i = 0; i < SD_COUNT_OF(starts); i++) {
        sd_text start = sd_text_of(starts[i]);
        /* The first memo slot is 0, or 1 in Python 2. */
        if (sd_text_starts(head, start))
            return start.size > 2 || (uint8_t)head.data[2] <= 1;
    }
    return head.data[0] && strchr("(]}c", head.data[0]) && sd_names_rebuilder(head);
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
    return starts_as_old_pickle(head);
}

const sd_format_ops sd_pickle_format = {
    .format = SD_FORMAT_PICKLE, .name = "pickle", .probe = probe, .read = read_pickle};
