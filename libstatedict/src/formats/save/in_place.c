/* Saving over a checkpoint's own file: under a lock, by a patch where that is safe. */
#include "formats/save/losses.h"
#include "formats/save/save.h"
#include "formats/save/target.h"
#include "formats/shared/hub_cache.h"
#include "io/held_file.h"

static sd_status replace(sd_saving *saving, sd_error *err)
{
    sd_inputs inputs;
    sd_status status = sd_inputs_find(&inputs, saving->checkpoint, err);
    if (status == SD_OK)
        status = sd_output_check(saving->path, true, err);
    if (status == SD_OK)
        status = sd_save_files(saving, &inputs, err);
    sd_inputs_free(&inputs);
    return status;
}

static sd_status patch_or_replace(sd_saving *saving, const sd_held_file *file, sd_error *err)
{
    const sd_format_ops *format = sd_find_format(saving->options.format);
    bool patched = false;
    sd_status status = SD_OK;
    if (file->may_patch && !saving->checkpoint->repaired && format->patch) {
        status = format->patch(&patched, saving, file->source->fd, err);
        /* A file that is being rewritten looks damaged, but the true cause is more useful. */
        if (status == SD_ERR_FORMAT &&
            sd_source_check_name(file->source, saving->path, NULL) != SD_OK)
            return sd_fail_outdated(saving->path, err);
    }
    if (status == SD_OK && patched && !saving->options.dry_run)
        sd_saving_written(saving, saving->path);
    return status == SD_OK && !patched ? replace(saving, err) : status;
}

sd_status sd_checkpoint_can_save_in_place(const sd_checkpoint *checkpoint, sd_error *err)
{
    const char *name = checkpoint->name;
    const char *wrapping = checkpoint->wrapping;
    const sd_format_ops *format = sd_find_format(checkpoint->format);
    if (wrapping && strcmp(wrapping, "pipe") == 0)
        return sd_fail_with(err, SD_CAUSE_NOT_IN_PLACE, "%s: a pipe cannot be changed in place",
                            name);
    if (format && (!format->write || format == &sd_dcp_format))
        return sd_fail_with(err, SD_CAUSE_NOT_IN_PLACE,
                            "%s: cannot be changed in place, since the %s format is %s", name,
                            format->name, format->write ? "only written anew" : "read only");
    if (wrapping)
        return sd_fail_with(err, SD_CAUSE_NOT_IN_PLACE,
                            "%s: cannot be changed in place, since it is packed in a %s archive",
                            name, wrapping);
    if (!checkpoint->source || !sd_source_is_file(checkpoint->source))
        return sd_fail(err, SD_ERR_ARGUMENT, "%s: was not opened from a file", name);
    return SD_OK;
}

sd_status sd_checkpoint_save_in_place(const sd_checkpoint *checkpoint,
                                      const sd_save_options *options, sd_error *err)
{
    sd_source *source = checkpoint->source;
    sd_status status = sd_checkpoint_can_save_in_place(checkpoint, err);
    if (status != SD_OK)
        return status;
    sd_saving saving = {.checkpoint = checkpoint, .path = source->name, .output.fd = -1};
    if (sd_options_take(&saving.options, sizeof saving.options, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    if ((saving.options.format && saving.options.format != checkpoint->format) ||
        (saving.options.max_shard_size > 0 && !sd_format_is_sharded(checkpoint->format)))
        return sd_fail(err, SD_ERR_ARGUMENT, "%s: saving in place keeps a file's format",
                       checkpoint->name);
    saving.options.format = checkpoint->format;
    saving.options.replace = true;
    saving.work = sd_work_start(saving.options.work);

    bool is_cached = sd_lies_in_hub_cache(source);
    sd_held_file file;
    status = sd_held_file_take(&file, source, err);
    if (status == SD_OK)
        status = sd_check_losses(&saving, err);
    if (status == SD_OK)
        status = patch_or_replace(&saving, &file, err);
    sd_held_file_release(&file);
    if (status == SD_OK && is_cached)
        sd_saving_notice(&saving,
                         "this changes a model in the Hugging Face cache, so every program that "
                         "loads it by name gets the new weights until it is downloaded again");
    return status;
}
