#include "formats/open/unwrap.h"

#include "checkpoint/budget.h"
#include "formats/tar/members.h"
#include "formats/torch_zip/records.h"
#include "io/spool.h"
#include "zip/layout.h"

/* An archive can be made to hold itself. */
enum { MOST_LAYERS = 4 };

/* The files in an archive that may be checkpoints. */
typedef struct search {
    const char *kind;
    sd_bytes *first;
    bool checks_itself; /* the first has checksums of its own */
    sd_choices names;
} search;

static bool is_zip(sd_text head)
{
    return sd_text_starts(head, sd_text_of("PK\3\4"));
}

bool sd_may_be_checkpoint(sd_text head, uint64_t size)
{
    return sd_is_gzip(head) || sd_format_of_head(head, size);
}

static sd_status consider(search *s, sd_text name, sd_bytes *bytes, sd_error *err)
{
    char room[SD_HEAD_SIZE];
    sd_text head = {room, sd_min(bytes->size, sizeof room)};
    /* Settings and indexes travel with a model, but hold none of it. */
    if (sd_text_ends(name, ".json"))
        return SD_OK;
    sd_status status = sd_bytes_read(bytes, 0, room, head.size, err);
    if (status != SD_OK || !sd_may_be_checkpoint(head, bytes->size))
        return status;
    sd_choices_add(&s->names, name.data, name.size);
    if (!s->first) {
        s->first = sd_bytes_retain(bytes);
        s->checks_itself = is_zip(head) || sd_is_gzip(head);
    }
    return SD_OK;
}

static sd_status search_tar(search *s, sd_source *source, sd_error *err)
{
    sd_tar tar = {.source = source};
    for (;;) {
        bool found;
        sd_status status = sd_tar_next(&tar, &found, err);
        if (status != SD_OK || !found)
            return status;
        if (strcmp(tar.name, "sys_info") == 0 || strcmp(tar.name, "storages") == 0) {
            s->kind = NULL; /* it is a checkpoint in the tar format */
            return SD_OK;
        }
        sd_bytes *bytes = sd_bytes_range(source, tar.offset, tar.size);
        status = bytes ? consider(s, sd_text_of(tar.name), bytes, err) : sd_fail_memory(err);
        sd_bytes_release(bytes);
        if (status != SD_OK)
            return status;
    }
}

/* Spares torch.save's files a second reading of their directory. */
static bool starts_with_pickle(sd_text head)
{
    if (head.size < SD_ZIP_LOCAL_SIZE)
        return false;
    sd_text name = sd_text_from(head, SD_ZIP_LOCAL_SIZE);
    name.size = sd_min(name.size, sd_load_le(head.data + 26, 2));
    return sd_text_ends(name, "/data.pkl");
}

static bool is_pytorch_archive(sd_records *records)
{
    static const char *const marks[] = {"data.pkl", "version", ".data/version", "archive_format"};
    for (size_t i = 0; i < SD_COUNT_OF(marks); i++) {
        if (sd_records_take(records, marks[i], sd_text_of("")) != SD_ABSENT)
            return true;
    }
    return false;
}

static sd_status search_zip(search *s, sd_source *source, sd_error *err)
{
    sd_records records;
    /* The zip format says what is wrong with an archive that does not open. */
    bool wraps = sd_records_open(&records, source, NULL) == SD_OK && !is_pytorch_archive(&records);
    sd_status status = SD_OK;
    for (size_t i = 0; wraps && i < records.zip.count && status == SD_OK; i++) {
        sd_bytes *bytes = NULL;
        if (sd_record_has_content(&records.zip.records[i]))
            status = sd_zip_bytes(&bytes, &records.zip, i, err);
        if (bytes)
            status = consider(s, records.zip.records[i].name, bytes, err);
        sd_bytes_release(bytes);
    }
    sd_records_close(&records);
    if (s->names.count == 0)
        s->kind = NULL;
    return status;
}

static sd_status unpack(sd_source **out, sd_bytes *bytes, bool map, sd_error *err)
{
    sd_spool spool = sd_spool_start(sd_bytes_origin(bytes), err);
    sd_sum sum = {0};
    sd_cursor cursor = {.bytes = bytes, .sum = &sum};
    while (spool.status == SD_OK && spool.size < bytes->size) {
        size_t size = sd_min(bytes->size - spool.size, SD_BLOCK_SIZE);
        spool.status = sd_cursor_read(&cursor, spool.size, spool.block, size, err);
        sd_spool_add(&spool, size);
    }
    sd_cursor_close(&cursor);
    if (spool.status == SD_OK && bytes->has_crc && sum.crc != bytes->crc)
        spool.status = sd_fail_checksum(err, spool.name, "the file that it holds");
    return sd_spool_finish(out, &spool, map);
}

static sd_status open_only_file(sd_source **out, search *s, const char *name, bool map,
                                sd_error *err)
{
    if (!s->first) {
        sd_error_fill(err, SD_ERR_FORMAT, "%s: is a tar archive without a checkpoint in it", name);
        sd_advise(err, "See what it holds with: tar -tf");
        return SD_ERR_FORMAT;
    }
    if (s->names.count > 1) {
        sd_error_fill_cause(err, SD_CAUSE_SEVERAL_MEMBERS,
                            "%s: is a %s archive of %zu files that may be checkpoints: %s", name,
                            s->kind, s->names.count, sd_choices_text(&s->names, ""));
        sd_error_offer(err, &s->names);
        return SD_ERR_AMBIGUOUS;
    }
    sd_bytes *bytes = s->first;
    if (bytes->ops || (bytes->has_crc && !s->checks_itself))
        return unpack(out, bytes, map, err);
    return sd_source_slice(out, bytes->source, bytes->offset, bytes->size, err);
}

/* Leaves *inner NULL if the source is not wrapped. */
static sd_status open_layer(sd_source **inner, const char **kind, const sd_checkpoint *checkpoint,
                            sd_error *err)
{
    sd_source *source = checkpoint->source;
    char room[SD_HEAD_SIZE];
    sd_text head = {room, sd_min(source->size, sizeof room)};
    sd_status status = sd_source_read(source, 0, room, head.size, err);
    if (status != SD_OK)
        return status;
    if (sd_is_gzip(head)) {
        *kind = "gzip";
        return sd_gunzip(inner, checkpoint, source, err);
    }
    search s = {0};
    if (is_zip(head) && !starts_with_pickle(head)) {
        s.kind = "zip";
        status = search_zip(&s, source, err);
    } else if (sd_format_of_head(head, source->size) == &sd_tar_format) {
        s.kind = "tar";
        status = search_tar(&s, source, err);
    }
    if (status == SD_OK && s.first)
        status = sd_check_inflation(checkpoint, source, s.first->size, err);
    if (status == SD_OK && s.kind)
        status = open_only_file(inner, &s, source->name, !checkpoint->options.no_mapping, err);
    *kind = s.kind;
    sd_bytes_release(s.first);
    return status;
}

sd_status sd_unwrap(sd_checkpoint *checkpoint, sd_error *err)
{
    checkpoint->wrapping = checkpoint->source->piped ? "pipe" : NULL;
    for (int layer = 0; layer <= MOST_LAYERS; layer++) {
        sd_source *inner = NULL;
        const char *kind = NULL;
        sd_status status = open_layer(&inner, &kind, checkpoint, err);
        if (!inner)
            return status;
        status = sd_source_check_unchanged(checkpoint->source, err);
        sd_source_release(checkpoint->source);
        checkpoint->source = inner;
        if (!checkpoint->wrapping)
            checkpoint->wrapping = kind;
        if (!checkpoint->archive)
            checkpoint->archive = kind;
        if (status != SD_OK)
            return status;
    }
    sd_error_fill(err, SD_ERR_LIMIT, "%s: it has more than %d archives within each other",
                  checkpoint->name, MOST_LAYERS);
    sd_advise(err, "Unpack it, and name the checkpoint itself.");
    return SD_ERR_LIMIT;
}
