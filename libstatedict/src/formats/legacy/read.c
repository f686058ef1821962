#include "formats/legacy/legacy.h"
#include "formats/shared/salvage.h"
#include "formats/shared/storage_ids.h"
#include "pickle/opcodes.h"
#include "pickle/pickle.h"

#include <inttypes.h>

typedef struct reader {
    sd_checkpoint *checkpoint;
    sd_source *source;
    uint64_t offset;
    sd_graph framing; /* the pickles around the object */
    sd_storage_keys keys;
    bool miscounted; /* the number before a storage is wrong */
} reader;

static sd_status next_pickle(sd_pickle *pickle, reader *r, sd_error *err)
{
    sd_status status = sd_pickle_read(pickle, &r->framing, r->source, r->offset,
                                      r->checkpoint->options.max_pickle_size, err);
    if (status == SD_OK)
        r->offset = pickle->end;
    return status;
}

static sd_status read_header(reader *r, sd_error *err)
{
    sd_pickle pickles[3];
    sd_status status = SD_OK;
    for (size_t i = 0; i < SD_COUNT_OF(pickles) && status == SD_OK; i++)
        status = next_pickle(&pickles[i], r, err);
    if (status != SD_OK ||
        (sd_is(pickles[1].root, SD_NODE_INT) && pickles[1].root->integer == SD_LEGACY_VERSION))
        return status;
    return sd_fail_damaged(err, r->source->name, "damaged: its format version is not %d",
                           SD_LEGACY_VERSION);
}

static sd_status find_bytes(reader *r, sd_storage *storage, sd_error *err)
{
    const char *name = r->source->name;
    uint64_t count;
    if (!sd_source_has(r->source, r->offset, sizeof count + storage->size))
        return sd_fail_damaged(err, name,
                               "cut off in its tensor data, as after an interrupted save or "
                               "download (%" PRIu64 " bytes are there)",
                               r->source->size);
    sd_status status = sd_source_read(r->source, r->offset, &count, sizeof count, err);
    if (status != SD_OK)
        return status;
    r->miscounted = count != sd_legacy_count(storage);
    if (r->miscounted)
        return sd_fail_damaged(err, name,
                               "damaged: the storage at byte %" PRIu64 " has %" PRIu64
                               " elements, but the pickle says %" PRIu64,
                               r->offset, count, sd_legacy_count(storage));
    storage->bytes = sd_bytes_range(r->source, r->offset + sizeof count, storage->size);
    r->offset += sizeof count + storage->size;
    return storage->bytes ? SD_OK : sd_fail_memory(err);
}

/* False unless the keys name each storage once. */
static bool order_storages(const reader *r, const sd_node *keys, sd_storage **order, size_t count,
                           bool *named)
{
    if (!sd_is_sequence(keys) || keys->count != count)
        return false;
    for (size_t i = 0; i < count; i++) {
        const sd_node *key = keys->items[i];
        size_t index = sd_is_string(key) ? sd_find_storage(&r->keys, key->text) : SD_ABSENT;
        if (index == SD_ABSENT || named[index])
            return false;
        order[i] = r->checkpoint->storages.items[index];
        named[index] = true;
    }
    return true;
}

/* The pickle gives the size of the data, and so that of a file with nothing after it. */
static sd_status blame_removed_returns(const reader *r, uint64_t start, sd_storage *const *order,
                                       size_t count, sd_status status, sd_error *err)
{
    uint64_t end = start;
    for (size_t i = 0; i < count; i++) {
        if (__builtin_add_overflow(end, sizeof(uint64_t) + order[i]->size, &end))
            return status;
    }
    sd_conversion conversion;
    bool converted = sd_judge_line_ends(&conversion, r->source, end, NULL) == SD_OK &&
                     sd_conversion_proven(conversion, r->miscounted);
    return converted ? sd_fail_converted(err, r->source->name, conversion) : status;
}

/* The magic number is 10 bytes long, and that length is an LF, so a conversion shows at once. */
#define MAGIC_WITH_RETURN "\x8a\r\n\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

static sd_status refuse_added_returns(const reader *r, sd_error *err)
{
    char head[32];
    size_t size = sd_min(r->source->size, sizeof head);
    sd_status status = sd_source_read(r->source, 0, head, size, err);
    if (status != SD_OK || !memmem(head, size, MAGIC_WITH_RETURN, strlen(MAGIC_WITH_RETURN)))
        return status;
    return sd_fail_converted_file(err, r->checkpoint, r->source,
                                  (sd_conversion){SD_EVIDENCE_CERTAIN, true});
}

static sd_status read_storages(reader *r, sd_error *err)
{
    sd_pickle keys;
    sd_status status = next_pickle(&keys, r, err);
    if (status != SD_OK)
        return status;
    size_t count = r->keys.numbered + r->keys.others.count;
    sd_storage **order = calloc(count + 1, sizeof *order);
    bool *named = order ? calloc(r->checkpoint->storages.count + 1, sizeof *named) : NULL;
    if (!named) {
        free(order);
        return sd_fail_memory(err);
    }
    uint64_t start = r->offset;
    bool ordered = order_storages(r, keys.root, order, count, named);
    free(named);
    if (!ordered)
        status = sd_fail_damaged(err, r->source->name,
                                 "damaged: its list of storages does not match its pickle");
    else if (r->checkpoint->salvage)
        status = sd_legacy_salvage(r->checkpoint, r->source, &r->offset, order, count, err);
    for (size_t i = 0; i < count && status == SD_OK; i++)
        status = order[i]->bytes ? SD_OK : find_bytes(r, order[i], err);
    if (ordered && status == SD_ERR_FORMAT)
        status = blame_removed_returns(r, start, order, count, status, err);
    free(order);
    return status;
}

static sd_status read_legacy(sd_node **root, sd_checkpoint *checkpoint, sd_source *source,
                             sd_error *err)
{
    reader r = {.checkpoint = checkpoint, .source = source};
    sd_pickle object = {0};
    sd_status status = read_header(&r, err);
    if (status != SD_OK) {
        sd_status converted = refuse_added_returns(&r, err);
        status = converted == SD_OK ? status : converted;
    }
    if (status == SD_OK)
        status = sd_read_with_storages(&object, checkpoint, source, r.offset, &r.keys, err);
    if (status == SD_OK) {
        r.offset = object.end;
        status = read_storages(&r, err);
    }
    /* torch.load stops after the data, but a second torch.save to the same file may follow. */
    if (status == SD_OK)
        status = sd_keep_rest(checkpoint, source, r.offset, err);
    *root = object.root;
    if (object.protocol > checkpoint->protocol)
        checkpoint->protocol = object.protocol;
    for (size_t i = 0; i < SD_COUNT_OF(r.framing.opcodes); i++)
        checkpoint->graph.opcodes[i] |= r.framing.opcodes[i];
    sd_map_free(&r.keys.others);
    sd_graph_free(&r.framing);
    return status;
}

static bool probe(sd_text head, uint64_t size)
{
    enum { PROTO_SIZE = 2, FRAME_SIZE = 9 };
    (void)size;
    if (head.size <= PROTO_SIZE || (uint8_t)head.data[0] != OP_PROTO)
        return sd_text_starts(head, sd_text_of("L119547037146038801333356"));
    head = sd_text_from(head, PROTO_SIZE);
    if (head.size > FRAME_SIZE && (uint8_t)head.data[0] == OP_FRAME)
        head = sd_text_from(head, FRAME_SIZE);
    return sd_text_starts(head, sd_text_of(SD_LEGACY_MAGIC)) ||
           sd_text_starts(head, sd_text_of(MAGIC_WITH_RETURN));
}

const sd_format_ops sd_legacy_format = {.format = SD_FORMAT_LEGACY,
                                        .name = "legacy",
                                        .probe = probe,
                                        .read = read_legacy,
                                        .write = sd_legacy_write};
