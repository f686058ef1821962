#include "edit/data/model_config.h"

#include "formats/save/model_folder.h"

#include <stdio.h>

sd_status sd_find_beside(char **path, const sd_checkpoint *checkpoint, const char *name,
                         sd_error *err)
{
    const sd_source *source = checkpoint->source;
    *path = NULL;
    if (!source || !source->path || source->piped)
        return SD_OK;
    char *folder = sd_find_configuration(checkpoint);
    bool joined = folder && asprintf(path, "%s/%s", folder, name) >= 0;
    free(folder);
    if (!joined) {
        *path = NULL;
        return sd_fail_memory(err);
    }
    if (sd_os_stat(*path).kind != SD_FILE_REGULAR) {
        free(*path);
        *path = NULL;
    }
    return SD_OK;
}

static sd_status add_file(json_t **config, const sd_checkpoint *checkpoint, const char *name,
                          sd_error *err)
{
    char *path;
    json_t *more = NULL;
    sd_status status = sd_find_beside(&path, checkpoint, name, err);
    if (path)
        status = sd_read_settings(&more, path, err);
    if (more && *config && json_object_update_missing(*config, more) != 0)
        status = sd_fail_memory(err);
    if (*config)
        json_decref(more);
    else
        *config = more;
    free(path);
    return status;
}

sd_status sd_read_model_config(json_t **out, const sd_checkpoint *checkpoint, sd_error *err)
{
    *out = NULL;
    sd_status status = add_file(out, checkpoint, "config.json", err);
    if (status == SD_OK)
        status = add_file(out, checkpoint, "params.json", err);
    if (status != SD_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}

sd_status sd_try_model_config(json_t **out, const sd_checkpoint *checkpoint, sd_error *err)
{
    return sd_read_model_config(out, checkpoint, NULL) == SD_ERR_MEMORY ? sd_fail_memory(err)
                                                                        : SD_OK;
}
