#include "formats/open/saves.h"

#include "formats/plain_pickle/plain_pickle.h"
#include "pickle/opcodes.h"
#include "zip/layout.h"

#include <stdio.h>

enum {
    LONGEST_HEADER = 1 << 20, /* so that a large file of another kind is soon refused */
    MOST_SAVES = 4096         /* then the rest is one part, which has parts itself */
};

typedef struct lister {
    sd_parts *parts;
    const sd_checkpoint *input;
    sd_source *source;
    bool usual_has_tensors;
    sd_error *err;
} lister;

/* What lies at one place in the file. */
typedef struct stretch {
    uint64_t size;
    const char *other; /* what it is, unless it is a checkpoint */
    bool only_arrays;
    bool only_values;
    bool is_final;
    sd_checkpoint *scratch; /* what parsing it gave */
    sd_source *pickle;      /* the source of scratch's packed values, if that is not its own */
} stretch;

static const char PICKLE_WITHOUT_TENSORS[] = "a pickle of plain values, such as a header";
static const char UNKNOWN_BYTES[] = "bytes that belong to no save";

static bool has_nested(const sd_graph *graph)
{
    for (size_t i = 0; i < graph->packed.count; i++) {
        if (sd_is_nested_checkpoint(&graph->packed.items[i]))
            return true;
    }
    return false;
}

bool sd_may_have_parts(const sd_checkpoint *checkpoint, sd_status status)
{
    if (checkpoint->format != SD_FORMAT_ZIP && checkpoint->format != SD_FORMAT_LEGACY &&
        checkpoint->format != SD_FORMAT_PICKLE)
        return false;
    if (status != SD_OK)
        return status ==
               (checkpoint->format == SD_FORMAT_PICKLE ? SD_ERR_FORMAT : SD_ERR_AMBIGUOUS);
    return sd_rest_offset(checkpoint) < checkpoint->source->size || has_nested(&checkpoint->graph);
}

static sd_status measure_zip(stretch *s, const lister *l, sd_source *rest, sd_text head)
{
    sd_source *zip = NULL;
    sd_status status = sd_zip_find_end(&s->size, &s->is_final, l->input, rest, l->err);
    s->is_final &= sd_zip_starts_with_pickle(head) || s->size == l->source->size;
    if (status == SD_OK)
        status = sd_source_slice(&zip, rest, 0, s->size, l->err);
    if (status == SD_OK)
        status = sd_checkpoint_like(&s->scratch, l->input, zip, l->err);
    sd_source_release(zip);
    return status == SD_OK && s->is_final ? sd_zip_find_nested(&s->pickle, s->scratch, l->err)
                                          : status;
}

static sd_status measure_legacy(stretch *s, const lister *l, sd_source *rest)
{
    sd_status status = sd_checkpoint_like(&s->scratch, l->input, rest, l->err);
    if (status == SD_OK)
        status = sd_legacy_format.read(&s->scratch->root, s->scratch, rest, l->err);
    if (status != SD_OK)
        return status;
    s->size = sd_rest_offset(s->scratch);
    s->only_values = s->scratch->storages.count + s->scratch->graph.pending.count == 0 &&
                     !has_nested(&s->scratch->graph);
    return SD_OK;
}

static sd_status measure_pickle(stretch *s, const lister *l, sd_source *rest)
{
    sd_pickle pickle;
    sd_pickle_content content;
    sd_status status = sd_checkpoint_like(&s->scratch, l->input, rest, l->err);
    if (status == SD_OK)
        status = sd_plain_pickle_parse(&pickle, &content, s->scratch, rest, l->err);
    if (status != SD_OK)
        return status;
    s->size = pickle.end;
    s->only_arrays = content == SD_PICKLE_ARRAYS;
    if (content == SD_PICKLE_STORAGE_IDS)
        s->other = "the pickle of a checkpoint, without its tensor data";
    else if (content != SD_PICKLE_TENSORS && has_nested(&s->scratch->graph))
        s->other = "the pickle around a nested checkpoint";
    else if (content == SD_PICKLE_NO_WEIGHTS)
        s->other = PICKLE_WITHOUT_TENSORS;
    return SD_OK;
}

typedef enum sign { NO_SIGN, START_OF_SAVE, TRACE_OF_SAVE } sign;

/* A trace is something that lies within a save, and so shows one whose start is damaged. */
static sign sign_at(sd_text text)
{
    static const char *const traces[] = {"PK\3\4", "PK\7\10", "PK\1\2", "torch._utils",
                                         "type_sizes"};
    char first = text.data[0];
    if (first != 'P' && first != 't' && (uint8_t)first != OP_PROTO)
        return NO_SIGN;
    if (sd_zip_starts_with_pickle(text) || sd_legacy_format.probe(text, text.size))
        return START_OF_SAVE;
    for (size_t i = 0; i < SD_COUNT_OF(traces); i++) {
        /* Four bytes turn up by chance in the data of a longer save that was overwritten. */
        if (sd_text_starts(text, sd_text_of(traces[i])) &&
            (first == 't' || memmem(text.data, sd_min(text.size, SD_HEAD_SIZE), "/data", 5)))
            return TRACE_OF_SAVE;
    }
    return NO_SIGN;
}

static sd_status find_sign(sign *found, uint64_t *offset, const sd_source *source, uint64_t limit,
                           sd_error *err)
{
    char *block = malloc(SD_BLOCK_SIZE + SD_HEAD_SIZE);
    sd_status status = block ? SD_OK : sd_fail_memory(err);
    *found = NO_SIGN;
    for (uint64_t at = 0; at < limit && status == SD_OK && !*found; at += SD_BLOCK_SIZE) {
        sd_text text = {block, sd_min(source->size - at, SD_BLOCK_SIZE + SD_HEAD_SIZE)};
        status = sd_source_read(source, at, block, text.size, err);
        size_t starts = status == SD_OK ? sd_min(text.size, SD_BLOCK_SIZE) : 0;
        for (size_t i = 0; i < starts && !*found; i++) {
            *found = sign_at(sd_text_from(text, i));
            *offset = at + i;
        }
    }
    free(block);
    return status;
}

/* A damaged save does not tell where it ends, so it is taken to fill the rest of the file. */
static sd_status measure_unknown(stretch *s, const lister *l, const sd_source *rest, sd_text head)
{
    bool is_header = rest->size == l->source->size;
    sign found;
    uint64_t offset = 0;
    if (sd_is_start_of_save(head))
        return SD_OK;
    sd_status status = find_sign(
        &found, &offset, rest, is_header ? sd_min(rest->size, LONGEST_HEADER) : rest->size, l->err);
    if (found == START_OF_SAVE)
        s->size = offset;
    if (found != TRACE_OF_SAVE)
        s->other = UNKNOWN_BYTES;
    return status;
}

static sd_status measure(stretch *s, const lister *l, sd_source *rest)
{
    char room[SD_HEAD_SIZE];
    sd_text head;
    *s = (stretch){.size = rest->size, .is_final = true};
    sd_status status = sd_read_head(&head, room, rest, 0, l->err);
    if (status != SD_OK)
        return status;
    const sd_format_ops *format = sd_format_of_head(head, rest->size);
    if (l->parts->checkpoints >= MOST_SAVES)
        s->is_final = false;
    else if (format == &sd_zip_format)
        status = measure_zip(s, l, rest, head);
    else if (format == &sd_legacy_format)
        status = measure_legacy(s, l, rest);
    else if (format == &sd_pickle_format)
        status = measure_pickle(s, l, rest);
    else if (format != &sd_safetensors_format && format != &sd_tar_format)
        status = measure_unknown(s, l, rest, head);
    /* Whoever opens a damaged save is told what is wrong with it. */
    return sd_stops_search(status) ? status : SD_OK;
}

/* The usual save is the first, but a pickle of only arrays may be another one's header. */
static sd_status add_save(lister *l, sd_part part, bool only_arrays)
{
    char name[32];
    snprintf(name, sizeof name, "%zu", l->parts->checkpoints + 1);
    part.kind = SD_PART_CHECKPOINT;
    sd_status status = sd_parts_add(l->parts, sd_text_of(name), part, l->err);
    if (status == SD_OK && (!l->parts->usual || (!l->usual_has_tensors && !only_arrays))) {
        l->parts->usual = l->parts->list.items[l->parts->list.count - 1].name;
        l->usual_has_tensors = !only_arrays;
    }
    return status;
}

/* Pickles in a row can be any number, so those without tensors make one part. */
static sd_status add_other(const lister *l, const stretch *s, sd_bytes *bytes)
{
    sd_part *last = l->parts->list.count ? &l->parts->list.items[l->parts->list.count - 1] : NULL;
    if (last && last->what == s->other && s->other == PICKLE_WITHOUT_TENSORS) {
        last->bytes->size += bytes->size;
        sd_bytes_release(bytes);
        return SD_OK;
    }
    char name[48];
    snprintf(name, sizeof name, "from byte %" PRIu64, bytes->offset);
    return sd_parts_add(l->parts, sd_text_of(name), (sd_part){.what = s->other, .bytes = bytes},
                        l->err);
}

static sd_status add_nested(lister *l, const stretch *s)
{
    sd_status status = SD_OK;
    for (size_t i = 0; s->scratch && i < s->scratch->graph.packed.count && status == SD_OK; i++) {
        const sd_packed_value *value = &s->scratch->graph.packed.items[i];
        sd_part part = {.what = "a checkpoint nested in the pickle", .is_nested = true};
        if (!sd_is_nested_checkpoint(value))
            continue;
        status =
            sd_nested_bytes(&part.bytes, value, s->pickle ? s->pickle : s->scratch->source, l->err);
        if (status == SD_OK)
            status = add_save(l, part, false);
    }
    return status;
}

static sd_status add_stretch(lister *l, const stretch *s, uint64_t offset)
{
    sd_part part = {.what = "another save in the file",
                    .bytes = sd_bytes_range(l->source, offset, s->size),
                    .is_final = s->is_final,
                    .only_values = s->only_values};
    if (!part.bytes)
        return sd_fail_memory(l->err);
    sd_status status = s->other ? add_other(l, s, part.bytes) : add_save(l, part, s->only_arrays);
    return status == SD_OK ? add_nested(l, s) : status;
}

/* What seemed a header is the destroyed start of a zip, and the save is in one of its tensors. */
static bool lies_in_record(const sd_parts *parts, const sd_source *source)
{
    if (parts->list.count < 3 || parts->list.items[0].what != UNKNOWN_BYTES)
        return false;
    const sd_bytes *save = parts->list.items[1].bytes;
    uint32_t magic = 0;
    sd_source_read(source, save->offset + save->size, &magic, sizeof magic, NULL);
    return magic == SD_ZIP_DESCRIPTOR_MAGIC || sd_zip_fills(source);
}

sd_status sd_list_saves(sd_parts *parts, const sd_checkpoint *input, sd_source *source,
                        sd_error *err)
{
    lister l = {parts, input, source, .err = err};
    sd_status status = SD_OK;
    parts->container = SD_IN_FILE;
    for (uint64_t offset = 0; offset < source->size && status == SD_OK;) {
        sd_source *rest;
        stretch s = {0};
        status = sd_source_slice(&rest, source, offset, source->size - offset, err);
        if (status == SD_OK)
            status = measure(&s, &l, rest);
        if (status == SD_OK)
            status = add_stretch(&l, &s, offset);
        offset += s.size;
        sd_source_release(s.pickle);
        sd_checkpoint_free(s.scratch);
        sd_source_release(rest);
    }
    if ((parts->checkpoints == 1 && parts->list.count == 1) || lies_in_record(parts, source))
        sd_parts_free(parts);
    return status;
}

sd_status sd_add_unread_of_shard(sd_checkpoint *whole, const sd_checkpoint *shard, sd_text name,
                                 sd_error *err)
{
    bool is_zip = shard->format == SD_FORMAT_ZIP;
    sd_status status = sd_copy_unread(whole, shard, err);
    if (status != SD_OK ||
        (!sd_may_have_parts(shard, SD_OK) && (!is_zip || sd_zip_fills(shard->source))))
        return status;
    sd_parts saves = {0};
    const char *prefix = sd_arena_join(&whole->graph.arena, name, sd_text_of("/"));
    status = prefix ? sd_list_saves(&saves, shard, shard->source, err) : sd_fail_memory(err);
    if (status == SD_OK)
        status = sd_add_unread_parts(whole, &saves, saves.list.items, sd_text_of(prefix), !is_zip,
                                     false, err);
    sd_parts_free(&saves);
    return status;
}
