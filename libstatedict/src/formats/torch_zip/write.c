/* We write no .format_version. It promises PyTorch that it can compute each record's offset, which
 * would forbid the padding that lets file systems share a storage's blocks with the input. */
#include "formats/shared/storage_ids.h"
#include "formats/torch_zip/torch_zip.h"
#include "zip/writer.h"

#include <stdio.h>

/* Keeping a big-endian file so spares the swapping, and keeps its CRCs. */
static bool is_all_big_endian(const sd_pickled *pickled)
{
    for (size_t i = 0; i < pickled->storages.count; i++) {
        if (!pickled->storages.items[i]->bytes->big_endian)
            return false;
    }
    return pickled->storages.count > 0;
}

bool sd_torch_zip_can_attach(const sd_attachment *attachment, bool keys_kept)
{
    bool may_clash = !keys_kept && strncasecmp(attachment->name.data, "data/", 5) == 0;
    return attachment->name.size > 0 && !attachment->outside && !may_clash;
}

static bool can_attach(const sd_attachment *attachment, const sd_pickled *pickled)
{
    return !attachment->shard && sd_torch_zip_can_attach(attachment, pickled->keys_kept);
}

static void write_records(sd_sink *sink, const sd_checkpoint *checkpoint, sd_pickled *pickled)
{
    sd_zip_writer zip = {.sink = sink,
                         .folder =
                             checkpoint->folder.data ? checkpoint->folder : sd_text_of("archive"),
                         .alignment = sd_max(checkpoint->alignment, SD_DEFAULT_ALIGNMENT),
                         .start = sink->position};
    bool big_endian = is_all_big_endian(pickled);
    char alignment[24];
    snprintf(alignment, sizeof alignment, "%zu", zip.alignment);
    sd_zip_add_text(&zip, "data.pkl",
                    (sd_text){(const char *)pickled->pickle.data, pickled->pickle.size});
    sd_buffer_free(&pickled->pickle); /* before the directory grows as large */
    sd_zip_expect_records(&zip, pickled->storages.count);
    sd_zip_add_text(&zip, ".storage_alignment", sd_text_of(alignment));
    sd_zip_add_text(&zip, "byteorder", sd_text_of(big_endian ? "big" : "little"));
    for (size_t i = 0; i < pickled->storages.count && sink->status == SD_OK; i++) {
        const sd_storage *storage = pickled->storages.items[i];
        sd_bytes *bytes = storage->bytes;
        size_t swap_width = bytes->big_endian == big_endian ? 1 : storage->swap_width;
        sd_zip_add_bytes(&zip, "data/", sd_pickled_key(pickled, i), bytes, swap_width);
    }
    sd_zip_add_text(&zip, "version",
                    checkpoint->version.data ? checkpoint->version : sd_text_of("3\n"));
    sd_bytes *comment = NULL;
    for (size_t i = 0; i < checkpoint->attachments.count; i++) {
        const sd_attachment *attachment = &checkpoint->attachments.items[i];
        if (!can_attach(attachment, pickled))
            continue;
        if (attachment->is_comment)
            comment = attachment->bytes;
        else
            sd_zip_add_bytes(&zip, "", attachment->name, attachment->bytes, 1);
    }
    sd_zip_finish(&zip, comment);
}

sd_status sd_torch_zip_write(sd_saving *saving, sd_error *err)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    sd_pickled pickled;
    sd_status status = sd_pickle_checkpoint(&pickled, saving, SD_FORMAT_ZIP, err);
    for (size_t i = 0; i < checkpoint->attachments.count && status == SD_OK; i++) {
        if (!can_attach(&checkpoint->attachments.items[i], &pickled))
            sd_saving_leave_out(saving, &checkpoint->attachments.items[i]);
    }
    sd_sink *sink = status == SD_OK ? sd_saving_start(saving, pickled.data_size, err) : NULL;
    if (sink)
        write_records(sink, checkpoint, &pickled);
    sd_pickled_free(&pickled);
    return status;
}

sd_status sd_torch_zip_append(sd_sink *sink, const sd_saving *saving, sd_error *err)
{
    sd_pickled pickled;
    sd_status status = sd_pickle_checkpoint(&pickled, saving, SD_FORMAT_ZIP, err);
    if (status == SD_OK)
        write_records(sink, saving->checkpoint, &pickled);
    sd_pickled_free(&pickled);
    return status;
}
