#include "formats/save/target.h"

#include "formats/shards/shards.h"

#include <statedict/convert.h>

#include <stdio.h>

typedef enum place { FILE_PLACE, FOLDER_PLACE, INDEX_PLACE } place;

bool sd_path_is_source(const char *path, const sd_source *source)
{
    return source && source->fd >= 0 && sd_same_file(sd_os_stat(path), sd_os_fstat(source->fd));
}

static place place_of(const sd_checkpoint *checkpoint, const char *path,
                      const sd_save_options *options)
{
    sd_text text = sd_text_of(path);
    sd_file_kind kind = sd_os_stat(path).kind;
    bool sharding = options->max_shard_size > 0 || sd_format_is_sharded(options->format);
    /* Where shards are in play, a folder needs no slash. */
    bool wants_folder = sharding || sd_format_is_sharded(checkpoint->format);
    if (sd_text_ends(text, "/") ||
        (kind != SD_FILE_UNKNOWN ? wants_folder && kind == SD_FILE_FOLDER
                                 : sharding && text.size > 0 && !strchr(sd_base_name(path), '.')))
        return FOLDER_PLACE;
    bool own_index =
        sd_format_is_sharded(checkpoint->format) && sd_path_is_source(path, checkpoint->source);
    return own_index || sd_text_ends(text, SD_INDEX_SUFFIX) ? INDEX_PLACE : FILE_PLACE;
}

static sd_format choose_format(const sd_checkpoint *checkpoint, const char *path, place where,
                               const sd_save_options *options)
{
    sd_text name = sd_text_of(path);
    bool folder_to_folder = where == FOLDER_PLACE && checkpoint->format == SD_FORMAT_SAFETENSORS &&
                            sd_os_stat(checkpoint->name).kind == SD_FILE_FOLDER;
    bool stays_sharded = where == FOLDER_PLACE && sd_format_is_sharded(checkpoint->format);
    sd_format format = options->format;
    if (!format && (stays_sharded || folder_to_folder ||
                    (where == INDEX_PLACE && sd_path_is_source(path, checkpoint->source))))
        format = checkpoint->format;
    if (!format && (sd_text_ends(name, SD_SAFETENSORS_SUFFIX) ||
                    sd_text_ends(name, SD_SAFETENSORS_SUFFIX SD_INDEX_SUFFIX)))
        format = SD_FORMAT_SAFETENSORS;
    if (!format)
        format = SD_FORMAT_ZIP;
    if (!stays_sharded && where != INDEX_PLACE && options->max_shard_size == 0)
        return format;
    return format == SD_FORMAT_SAFETENSORS ? SD_FORMAT_SHARDED_SAFETENSORS
           : format == SD_FORMAT_ZIP       ? SD_FORMAT_SHARDED_ZIP
                                           : format;
}

sd_format sd_checkpoint_save_format(const sd_checkpoint *checkpoint, const char *path,
                                    const sd_save_options *options)
{
    sd_save_options own;
    sd_options_copy(&own, sizeof own, options);
    path = path ? path : "";
    return choose_format(checkpoint, path, place_of(checkpoint, path, &own), &own);
}

/* A sharded checkpoint keeps the name of its index. Others get the name that transformers seeks. */
static char *path_in_folder(const sd_checkpoint *checkpoint, const char *folder, sd_format format)
{
    bool sharded = sd_format_is_sharded(format);
    bool keeps_name = sharded && format == checkpoint->format;
    const char *name = keeps_name                         ? sd_base_name(checkpoint->source->name)
                       : sd_format_is_safetensors(format) ? SD_USUAL_SAFETENSORS_NAME
                                                          : SD_USUAL_ZIP_NAME;
    char *path;
    if (asprintf(&path, "%s%s%s%s", folder, sd_text_ends(sd_text_of(folder), "/") ? "" : "/", name,
                 sharded && !keeps_name ? SD_INDEX_SUFFIX : "") < 0)
        return NULL;
    return path;
}

static sd_status refuse(const char *path, const char *cause, const char *advice, sd_error *err)
{
    sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: %s", path, cause);
    sd_advise(err, "%s", advice);
    return SD_ERR_UNSUPPORTED;
}

sd_status sd_spare_input_shard(const char *path, const sd_checkpoint *checkpoint, sd_error *err)
{
    sd_file_info own = sd_os_lstat(path);
    if (own.error)
        return SD_OK;
    /* A link to a shard may be replaced, as that leaves the shard alone. */
    bool is_link = own.kind == SD_FILE_REGULAR && own.links > 1;
    for (size_t i = 0; i < checkpoint->shards.count; i++) {
        const char *name = checkpoint->shards.items[i].source->name;
        if (strcmp(path, name) == 0 || (!is_link && (sd_same_file(own, sd_os_lstat(name)) ||
                                                     sd_same_file(own, sd_os_stat(name)))))
            return refuse(path, "is a shard of the input", "Choose another name.", err);
    }
    return SD_OK;
}

static sd_status check(const sd_target *target, const sd_checkpoint *checkpoint, bool wants_shards,
                       sd_error *err)
{
    const char *path = target->path;
    const sd_format_ops *ops = sd_find_format(target->format);
    if (!ops || !ops->write)
        return refuse(path, "that format cannot be written", "Write the zip format or safetensors.",
                      err);
    if (wants_shards && !sd_format_is_sharded(target->format))
        return refuse(path, "shards are not written in that format",
                      "Write the zip format or safetensors.", err);
    sd_text name = sd_text_of(path);
    if (!sd_format_is_safetensors(target->format) &&
        (sd_text_ends(name, SD_SAFETENSORS_SUFFIX) ||
         sd_text_ends(name, SD_SAFETENSORS_SUFFIX SD_INDEX_SUFFIX)))
        return refuse(path, "torch.load would take a file of this name for safetensors",
                      "Choose a name that ends in .pt.", err);
    return sd_spare_input_shard(path, checkpoint, err);
}

sd_status sd_choose_target(sd_target *target, const sd_checkpoint *checkpoint, const char *path,
                           const sd_save_options *options, sd_error *err)
{
    place where = place_of(checkpoint, path, options);
    *target = (sd_target){.format = choose_format(checkpoint, path, where, options)};
    bool sharded = sd_format_is_sharded(target->format);
    if (where == FOLDER_PLACE)
        target->path = path_in_folder(checkpoint, path, target->format);
    else if (asprintf(&target->path, "%s%s", path,
                      sharded && where == FILE_PLACE ? SD_INDEX_SUFFIX : "") < 0)
        target->path = NULL;
    if (!target->path)
        return sd_fail_memory(err);
    const char *slash = strrchr(target->path, '/');
    if (slash && slash > target->path && (sharded || where == FOLDER_PLACE)) {
        target->folder = strndup(target->path, (size_t)(slash - target->path));
        if (!target->folder)
            return sd_fail_memory(err);
    }
    return check(target, checkpoint, options->max_shard_size > 0 || where == INDEX_PLACE, err);
}

sd_status sd_checkpoint_guard_input(const sd_checkpoint *checkpoint, const char *path,
                                    const sd_save_options *options, sd_error *err)
{
    sd_save_options own;
    if (!path)
        return sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL");
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    if (!checkpoint->source)
        return SD_OK;
    /* The source of a packed input is a temporary file, so its name counts too. */
    sd_file_info input = sd_os_stat(checkpoint->source->name);
    sd_target target = {0};
    sd_status status = sd_same_file(input, sd_os_stat(path))
                           ? SD_OK
                           : sd_choose_target(&target, checkpoint, path, &own, err);
    const char *output = target.path ? target.path : path;
    /* A model's folder may well get a second format. */
    bool own_folder = target.format == checkpoint->format &&
                      sd_same_file(sd_os_stat(checkpoint->name), sd_os_stat(path));
    if (status == SD_OK && (own_folder || sd_same_file(input, sd_os_stat(output)) ||
                            sd_path_is_source(output, checkpoint->source)))
        status =
            sd_fail_with(err, SD_CAUSE_OUTPUT_IS_INPUT, "%s: the output is the input itself", path);
    free(target.path);
    free(target.folder);
    return status;
}
