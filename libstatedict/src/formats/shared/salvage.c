#include "formats/shared/salvage.h"

#include "io/lost.h"
#include "torch/synthesize.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { LONGEST_TEXT = 1024 };

void sd_salvage_free(sd_salvage *salvage)
{
    sd_arena_free(&salvage->arena);
    free(salvage->found.items);
    for (size_t i = 0; i < salvage->listed_zips.count; i++)
        sd_source_release(salvage->listed_zips.items[i]);
    free(salvage->listed_zips.items);
}

const char *sd_salvage_text(sd_salvage *salvage, const char *format, ...)
{
    char raw[LONGEST_TEXT];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    const char *text = sd_arena_escaped(&salvage->arena, sd_text_of(raw));
    salvage->out_of_memory |= !text;
    return text ? text : "";
}

void sd_salvage_add(sd_salvage *salvage, sd_damage_kind kind, const sd_path *path,
                    const char *reason)
{
    salvage->out_of_memory |= !SD_PUSH(&salvage->found, (sd_damage){kind, path, reason});
}

void sd_salvage_note(const sd_checkpoint *checkpoint, const sd_source *file, sd_damage_kind kind,
                     const char *format, ...)
{
    char raw[LONGEST_TEXT];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    sd_salvage *salvage = checkpoint->salvage;
    sd_salvage_add(salvage, kind, NULL,
                   strcmp(file->name, checkpoint->name) == 0
                       ? sd_salvage_text(salvage, "%s", raw)
                       : sd_salvage_text(salvage, "%s: %s", sd_base_name(file->name), raw));
}

void sd_salvage_note_cut(const sd_checkpoint *checkpoint, const sd_source *file, uint64_t full_size)
{
    sd_salvage_note(checkpoint, file, SD_DAMAGE_STRUCTURE,
                    "cut off: %" PRIu64 " of its %" PRIu64 " bytes are there", file->size,
                    full_size);
}

void sd_salvage_note_gap(const sd_checkpoint *checkpoint, const sd_source *file, int64_t moved)
{
    uint64_t size = moved < 0 ? -(uint64_t)moved : (uint64_t)moved;
    sd_salvage_note(checkpoint, file, SD_DAMAGE_STRUCTURE, "it has %" PRIu64 " %s too %s", size,
                    size == 1 ? "byte" : "bytes",
                    moved < 0 ? "few in its middle, as after a short write" : "many in its middle");
}

void sd_salvage_note_conversion(const sd_checkpoint *checkpoint, const sd_source *file,
                                sd_conversion conversion)
{
    checkpoint->salvage->line_ends_converted = true;
    sd_salvage_note(checkpoint, file, SD_DAMAGE_STRUCTURE, "%s", sd_conversion_text(conversion));
}

sd_status sd_fail_converted_file(sd_error *err, const sd_checkpoint *checkpoint,
                                 const sd_source *file, sd_conversion conversion)
{
    if (checkpoint->salvage)
        checkpoint->salvage->line_ends_converted = true;
    return sd_fail_converted(err, file->name, conversion);
}

bool sd_salvage_can_skip(const sd_checkpoint *checkpoint, sd_status status, const sd_error *err)
{
    return checkpoint->salvage &&
           (status == SD_ERR_FORMAT || status == SD_ERR_CHECKSUM ||
            (status == SD_ERR_IO && sd_error_cause(err) == SD_CAUSE_NO_SUCH_FILE));
}

void sd_salvage_note_failure(sd_salvage *salvage, const sd_error *err)
{
    const char *reason = sd_arena_text(&salvage->arena, sd_text_of(err->message));
    salvage->out_of_memory |= !reason;
    sd_salvage_add(salvage, SD_DAMAGE_STRUCTURE, NULL, reason ? reason : "");
}

sd_node *sd_make_lost_value(sd_checkpoint *checkpoint, const char *reason)
{
    sd_storage *storage = sd_checkpoint_add_storage(checkpoint, 1, sd_text_of("cpu"), SD_UINT8);
    if (storage)
        storage->bytes = sd_bytes_lost(checkpoint->source, 1, reason);
    return storage && storage->bytes ? sd_make_storage_use(checkpoint, storage) : NULL;
}
