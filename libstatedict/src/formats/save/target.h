/* Where a save goes and in which format, from the path, the options and the checkpoint. */
#ifndef SD_FORMATS_SAVE_TARGET_H
#define SD_FORMATS_SAVE_TARGET_H

#include "formats/save/inputs.h"

typedef struct sd_target {
    sd_format format;
    char *path;              /* of the file or the index */
    char *folder;            /* that it lies in, if the save may have to create that */
    bool is_named_by_folder; /* the caller gave only the folder */
    sd_inputs inputs;
} sd_target;

/* Call sd_target_free() afterwards, whatever the result. */
sd_status sd_choose_target(sd_target *target, const sd_checkpoint *checkpoint, const char *path,
                           const sd_save_options *options, sd_error *err);
void sd_target_free(sd_target *target);

static inline bool sd_came_from_folder(const sd_checkpoint *checkpoint)
{
    return checkpoint->source && checkpoint->source->path && !checkpoint->source->piped &&
           sd_os_stat(checkpoint->name).kind == SD_FILE_FOLDER;
}

static inline bool sd_format_is_sharded(sd_format format)
{
    return format == SD_FORMAT_SHARDED_ZIP || format == SD_FORMAT_SHARDED_SAFETENSORS;
}

static inline bool sd_format_is_safetensors(sd_format format)
{
    return format == SD_FORMAT_SAFETENSORS || format == SD_FORMAT_SHARDED_SAFETENSORS;
}

#endif
