/* Where a save goes and in which format, from the path, the options and the checkpoint. */
#ifndef SD_FORMATS_SAVE_TARGET_H
#define SD_FORMATS_SAVE_TARGET_H

#include "formats/format.h"

typedef struct sd_target {
    sd_format format;
    char *path;   /* of the file or the index; the caller frees it */
    char *folder; /* that it lies in, if the save may have to create that; the caller frees it */
} sd_target;

/* Free the target afterwards, whatever the result. */
sd_status sd_choose_target(sd_target *target, const sd_checkpoint *checkpoint, const char *path,
                           const sd_save_options *options, sd_error *err);

static inline bool sd_format_is_sharded(sd_format format)
{
    return format == SD_FORMAT_SHARDED_ZIP || format == SD_FORMAT_SHARDED_SAFETENSORS;
}

static inline bool sd_format_is_safetensors(sd_format format)
{
    return format == SD_FORMAT_SAFETENSORS || format == SD_FORMAT_SHARDED_SAFETENSORS;
}

/* Fails if replacing or removing path would take a shard from the checkpoint's own set. */
sd_status sd_spare_input_shard(const char *path, const sd_checkpoint *checkpoint, sd_error *err);

/* Whether path leads to the open file. source may be NULL. */
bool sd_path_is_source(const char *path, const sd_source *source);

#endif
