#include "checkpoint/budget.h"
#include "formats/shared/storage_ids.h"
#include "formats/torch_zip/descriptions.h"
#include "formats/torch_zip/line_ends.h"
#include "formats/torch_zip/salvage.h"
#include "formats/torch_zip/torch_zip.h"
#include "formats/torchscript/torchscript.h"
#include "io/lost.h"
#include "pickle/pickle.h"
#include "zip/layout.h"
#include "zip/writer.h"

#include <inttypes.h>

enum { LONGEST_SETTING = 256 };

typedef struct reader {
    sd_checkpoint *checkpoint;
    const char *name;
    sd_records records;
    bool big_endian;
} reader;

static size_t take(reader *r, const char *name)
{
    return sd_records_take(&r->records, name, sd_text_of(""));
}

static sd_status fail_without_pickle(const reader *r, sd_error *err)
{
    const sd_zip *zip = &r->records.zip;
    if (zip->count > 0 && sd_text_ends(zip->records[0].name, ".npy")) {
        sd_error_fill(err, SD_ERR_FORMAT, "%s: is a numpy archive (npz), not a checkpoint",
                      r->name);
        sd_advise(err, "Use the PyTorch checkpoint that it was made from, or numpy.load.");
    } else {
        sd_error_fill(err, SD_ERR_FORMAT, "%s: is a zip archive without data.pkl, not a checkpoint",
                      r->name);
        sd_advise(err, "See what it holds with: unzip -l");
    }
    return SD_ERR_FORMAT;
}

static sd_status refuse_other_kinds(reader *r, sd_error *err)
{
    static const struct {
        const char *record;
        const char *what;
    } kinds[] = {{"model.json", "a TorchScript archive from PyTorch 1.1 or earlier"},
                 {"archive_format", "a torch.export archive (.pt2)"},
                 {".data/extern_modules", "a torch.package archive"}};
    for (size_t i = 0; i < SD_COUNT_OF(kinds); i++) {
        if (take(r, kinds[i].record) == SD_ABSENT)
            continue;
        sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: is %s, not a checkpoint", r->name,
                      kinds[i].what);
        sd_advise(err, "Load it in PyTorch, and save its state_dict() with torch.save.");
        return SD_ERR_UNSUPPORTED;
    }
    return SD_OK;
}

/* A short record's text, in the checkpoint's arena. It has NULL data if there is no such record. */
static sd_status read_setting(sd_text *text, reader *r, const char *name, sd_error *err)
{
    size_t index = take(r, name);
    *text = (sd_text){0};
    if (index == SD_ABSENT)
        return SD_OK;
    const sd_zip_record *record = &r->records.zip.records[index];
    if (!record->loss && record->size > LONGEST_SETTING)
        return sd_fail_damaged(err, r->name, "damaged: its record '%s' is far too long", name);
    sd_source *content = NULL;
    sd_status status = record->loss ? SD_OK : sd_zip_load(&content, &r->records.zip, index, err);
    if (record->loss || sd_salvage_can_skip(r->checkpoint, status, err)) {
        /* Of the settings only this one matters to the data, and its length tells it. */
        if (strcmp(name, "byteorder") == 0 && record->size == strlen("big"))
            *text = sd_text_of("big");
        return SD_OK;
    }
    if (status != SD_OK)
        return status;
    text->size = content->size;
    text->data = sd_arena_text(&r->checkpoint->graph.arena,
                               (sd_text){(const char *)content->memory, content->size});
    sd_source_release(content);
    return text->data ? SD_OK : sd_fail_memory(err);
}

static sd_status read_byte_order(reader *r, sd_error *err)
{
    sd_text order;
    sd_status status = read_setting(&order, r, "byteorder", err);
    if (status != SD_OK || !order.data)
        return status;
    r->big_endian = sd_text_is(order, "big");
    if (r->big_endian || sd_text_is(order, "little"))
        return SD_OK;
    return sd_fail_damaged(err, r->name, "its byte order is '%s', not little or big", order.data);
}

static sd_status read_pickle(sd_node **root, reader *r, sd_error *err)
{
    sd_checkpoint *checkpoint = r->checkpoint;
    size_t index = take(r, "data.pkl");
    if (index == SD_ABSENT)
        return fail_without_pickle(r, err);
    uint64_t limit = checkpoint->options.max_pickle_size;
    if (r->records.zip.records[index].size > limit)
        return sd_fail_pickle_size(err, r->name, limit);
    sd_source *content;
    sd_pickle pickle = {0};
    sd_storage_keys keys = {0};
    sd_status status = sd_zip_open_record(&content, &r->records.zip, index, err);
    if (status == SD_OK)
        status = sd_read_with_storages(&pickle, checkpoint, content, 0, &keys, err);
    sd_map_free(&keys.others);
    sd_source_release(content);
    *root = pickle.root;
    if (pickle.protocol > checkpoint->protocol)
        checkpoint->protocol = pickle.protocol;
    return status;
}

/* Why a salvage must do without this record for the storage, or NULL. */
static const char *loss_of(const reader *r, size_t index, const sd_storage *storage)
{
    if (index == SD_ABSENT)
        return r->records.absence;
    const sd_zip_record *record = &r->records.zip.records[index];
    if (record->loss || record->size == storage->size)
        return record->loss;
    return "its record has another size than the pickle says";
}

static sd_status find_bytes(reader *r, sd_storage *storage, sd_error *err)
{
    size_t index = sd_records_take(&r->records, "data/", storage->key);
    const char *loss = r->checkpoint->salvage ? loss_of(r, index, storage) : NULL;
    if (loss) {
        if (!r->records.mended)
            sd_salvage_note(r->checkpoint, r->records.zip.source, SD_DAMAGE_STRUCTURE,
                            "its records do not match its pickle");
        r->records.mended = true;
        storage->bytes = sd_bytes_lost(r->records.zip.source, storage->size, loss);
        return storage->bytes ? SD_OK : sd_fail_memory(err);
    }
    if (index == SD_ABSENT)
        return sd_fail_damaged(err, r->name, "damaged: the record 'data/%s' is missing",
                               storage->key.data);
    uint64_t size = r->records.zip.records[index].size;
    if (size != storage->size)
        return sd_fail_damaged(err, r->name,
                               "damaged: the record 'data/%s' has %" PRIu64
                               " bytes, but its storage needs %" PRIu64,
                               storage->key.data, size, storage->size);
    sd_status status = sd_zip_bytes(&storage->bytes, &r->records.zip, index, err);
    if (status == SD_OK)
        storage->bytes->big_endian = r->big_endian;
    return status;
}

static sd_status read_contents(sd_node **root, reader *r, sd_error *err)
{
    sd_checkpoint *checkpoint = r->checkpoint;
    size_t first_storage = checkpoint->storages.count;
    sd_status status = read_pickle(root, r, err);
    sd_zip_prefetch_headers(&r->records.zip);
    for (size_t i = first_storage; i < checkpoint->storages.count && status == SD_OK; i++)
        status = find_bytes(r, checkpoint->storages.items[i], err);
    return status;
}

static sd_status keep_attachment(reader *r, size_t index, sd_error *err)
{
    sd_text name = r->records.zip.records[index].name;
    bool outside = !sd_text_starts(name, r->records.folder);
    if (!outside)
        name = sd_text_from(name, r->records.folder.size);
    else if (!r->checkpoint->archive)
        r->checkpoint->archive = "zip"; /* with more in it than the checkpoint */
    if (!r->checkpoint->wrapping)
        r->checkpoint->wrapping = r->checkpoint->archive;
    sd_attachment attachment = {{sd_arena_text(&r->checkpoint->graph.arena, name), name.size},
                                .outside = outside,
                                .has_weights = sd_is_checkpoint_name(name)};
    sd_status status = sd_zip_bytes(&attachment.bytes, &r->records.zip, index, err);
    if (status != SD_OK ||
        (attachment.name.data && SD_PUSH(&r->checkpoint->attachments, attachment)))
        return status;
    sd_bytes_release(attachment.bytes);
    return sd_fail_memory(err);
}

static sd_status keep_comment(reader *r, sd_error *err)
{
    const sd_zip *zip = &r->records.zip;
    if (zip->comment_size == 0)
        return SD_OK;
    sd_attachment comment = {sd_text_of("(zip comment)"),
                             sd_bytes_range(zip->source, zip->comment_offset, zip->comment_size),
                             .is_comment = true};
    if (comment.bytes && SD_PUSH(&r->checkpoint->attachments, comment))
        return SD_OK;
    sd_bytes_release(comment.bytes);
    return sd_fail_memory(err);
}

/* What a rewrite repeats of the container. */
static sd_status keep_container(reader *r, sd_error *err)
{
    sd_checkpoint *checkpoint = r->checkpoint;
    sd_text folder = r->records.folder;
    if (folder.size > 1 && !memchr(folder.data, '/', folder.size - 1)) {
        folder.size--;
        checkpoint->folder =
            (sd_text){sd_arena_text(&checkpoint->graph.arena, folder), folder.size};
        if (!checkpoint->folder.data)
            return sd_fail_memory(err);
    }
    sd_text alignment;
    sd_text other_version;
    sd_status status = read_setting(&alignment, r, ".storage_alignment", err);
    if (status == SD_OK)
        status = read_setting(&checkpoint->version, r, "version", err);
    if (status == SD_OK)
        status = read_setting(&other_version, r, ".data/version", err);
    if (status != SD_OK)
        return status;
    if (other_version.data)
        checkpoint->version = other_version;
    uint64_t number;
    if (sd_text_to_number(alignment, &number) && number > SD_DEFAULT_ALIGNMENT &&
        number <= SD_ZIP_LARGEST_ALIGNMENT && (number & (number - 1)) == 0)
        checkpoint->alignment = number;
    /* Both describe the exact bytes of the old file, so they would be false of a new one. */
    take(r, ".format_version");
    take(r, ".data/serialization_id");
    for (size_t i = 0; i < r->records.zip.count && status == SD_OK; i++) {
        if (!r->records.taken[i] && !r->records.zip.records[i].loss &&
            sd_record_has_content(&r->records.zip.records[i]))
            status = keep_attachment(r, i, err);
    }
    if (status == SD_OK)
        status = keep_comment(r, err);
    /* A repair must not pass over what follows the archive without a word. */
    const sd_zip *zip = &r->records.zip;
    return status == SD_OK && checkpoint->salvage && zip->comment_offset
               ? sd_keep_rest(checkpoint, zip->source, zip->comment_offset + zip->comment_size, err)
               : status;
}

static sd_status open_records(reader *r, sd_source *source, sd_error *err)
{
    if (r->checkpoint->salvage)
        return sd_records_salvage(&r->records, r->checkpoint, source, err);
    sd_status status = sd_records_open(&r->records, source, err);
    return status == SD_ERR_FORMAT ? sd_blame_line_ends(source, status, err) : status;
}

/* A diagnosis finds those of a usable directory on its own. */
static void note_lost_records(const reader *r)
{
    for (size_t i = 0; i < r->records.zip.count && !r->records.as_listed; i++) {
        const sd_zip_record *record = &r->records.zip.records[i];
        if (record->loss && !r->records.taken[i] && sd_record_has_content(record) &&
            !sd_is_setting_name(record->name))
            sd_salvage_note(r->checkpoint, r->records.zip.source, SD_DAMAGE_LOST,
                            "the record '%s', which the pickle does not use, is damaged",
                            record->name.data);
    }
}

static sd_status read_zip(sd_node **root, sd_checkpoint *checkpoint, sd_source *source,
                          sd_error *err)
{
    reader r = {.checkpoint = checkpoint, .name = source->name};
    sd_status status = open_records(&r, source, err);
    if (status == SD_OK)
        status = sd_check_inflation(checkpoint, source, sd_zip_unpacked_size(&r.records.zip), err);
    if (status == SD_OK)
        status = refuse_other_kinds(&r, err);
    if (status == SD_OK)
        status = read_byte_order(&r, err);
    if (status == SD_OK)
        status = read_contents(root, &r, err);
    if (status == SD_OK && take(&r, "constants.pkl") != SD_ABSENT) {
        status = sd_torchscript_weights(root, checkpoint, &r.records, err);
        if (source == checkpoint->source)
            checkpoint->format = SD_FORMAT_TORCHSCRIPT;
    } else if (status == SD_OK && source == checkpoint->source) {
        status = keep_container(&r, err);
    }
    if (status == SD_OK && checkpoint->salvage)
        note_lost_records(&r);
    sd_records_close(&r.records);
    return status;
}

static bool probe(sd_text head, uint64_t size)
{
    (void)size;
    return sd_text_starts(head, sd_text_of("PK\3\4"));
}

const sd_format_ops sd_zip_format = {.format = SD_FORMAT_ZIP,
                                     .name = "zip",
                                     .probe = probe,
                                     .read = read_zip,
                                     .write = sd_torch_zip_write,
                                     .patch = sd_torch_zip_patch};
