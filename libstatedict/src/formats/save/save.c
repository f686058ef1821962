#include "formats/save/save.h"

#include "formats/safetensors/safetensors.h"
#include "formats/save/companions.h"
#include "formats/save/loader_names.h"
#include "formats/save/losses.h"
#include "formats/save/model_folder.h"
#include "formats/save/target.h"
#include "formats/shared/json.h"
#include "formats/shared/omit.h"
#include "tensor/hash_only.h"

#include <errno.h>
#include <stdio.h>

/* torch.save's formats have nothing like a safetensors file's metadata. */
static sd_status tell_of_notes(const sd_saving *saving, sd_error *err)
{
    json_t *notes = sd_joined_notes(saving->checkpoint);
    if (!notes)
        return sd_fail_memory(err);
    json_object_del(notes, "format");
    char names[600];
    sd_line line = sd_line_start(names, sizeof names);
    for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at)) {
        sd_line_add(&line, sd_text_of(line.length ? ", " : ""));
        sd_line_add(&line, sd_text_of(json_object_iter_key(at)));
    }
    char reason[sizeof names + 128];
    snprintf(reason, sizeof reason,
             "the %s format has no place for the file's metadata (notes, or the names of tied "
             "weights): %s",
             sd_format_name(saving->options.format), sd_line_finish(&line));
    if (json_object_size(notes) > 0)
        sd_saving_omit(saving, &(sd_omission){.file = SD_SAFETENSORS_NOTES, .reason = reason});
    json_decref(notes);
    return SD_OK;
}

static sd_status save_file(sd_saving *saving, const sd_inputs *inputs, sd_error *err)
{
    sd_format format = saving->options.format;
    sd_output planned = {.path = saving->path};
    sd_status status = sd_inputs_guard_output(inputs, &planned, err);
    if (status == SD_OK && !sd_format_is_safetensors(format))
        status = tell_of_notes(saving, err);
    if (status == SD_OK)
        status = sd_saving_write(saving, sd_find_format(format), err);
    if (status == SD_OK && !saving->options.dry_run) {
        /* A last chance to cancel, before the file takes its name. */
        status = sd_work_advance(&saving->work, 0, err);
        saving->output.expected = planned.expected;
        if (status == SD_OK)
            status = sd_output_commit(&saving->output, err);
        if (status == SD_OK) {
            sd_inputs_note_written(inputs, &saving->output);
            sd_saving_written(saving, saving->path);
        }
    }
    sd_output_close(&saving->output);
    return status;
}

sd_status sd_save_files(sd_saving *saving, const sd_inputs *inputs, sd_error *err)
{
    sd_format format = saving->options.format;
    sd_status status = format == SD_FORMAT_DCP ? tell_of_notes(saving, err) : SD_OK;
    if (status != SD_OK)
        return status;
    return sd_format_is_sharded(format) || format == SD_FORMAT_DCP
               ? sd_find_format(format)->write(saving, err)
               : save_file(saving, inputs, err);
}

/* Whoever names the folder expects it to load as the new weights. Whoever names the file may well
 * want a second one. */
static sd_status check_shadowing(const sd_saving *saving, const sd_target *target, sd_error *err)
{
    char other[SD_NAME_SIZE];
    if (!sd_find_preferred_file(other, target->path) &&
        !sd_find_adapter_beside(other, target->path))
        return SD_OK;
    if (target->is_named_by_folder && !saving->options.replace)
        return sd_fail_with(err, SD_CAUSE_SHADOWED,
                            "%s: loaders would take %s, which lies beside it, in its place",
                            target->path, other);
    sd_saving_notice(saving, "loaders will take %s, which lies beside %s, in its place", other,
                     target->path);
    return SD_OK;
}

/* The companions are written first and named last, so a refusal or a full disk leaves nothing. */
static sd_status save_in_folder(sd_saving *saving, const sd_target *target, sd_error *err)
{
    sd_companions companions = {0};
    sd_status status = sd_output_check(saving->lacks_folder ? target->folder : target->path,
                                       saving->options.replace, err);
    if (status == SD_OK)
        status = check_shadowing(saving, target, err);
    if (status == SD_OK && target->is_named_by_folder)
        status = sd_companions_prepare(&companions, saving, &target->inputs, err);
    if (status == SD_OK)
        status = sd_save_files(saving, &target->inputs, err);
    if (status == SD_OK)
        status = sd_companions_commit(&companions, saving, err);
    if (status == SD_OK && target->is_named_by_folder)
        sd_tell_of_configured_dtype(saving);
    sd_companions_free(&companions);
    return status;
}

static sd_status save_to(sd_saving *saving, const sd_target *target, sd_error *err)
{
    bool new_folder = target->folder && sd_os_stat(target->folder).error;
    saving->path = target->path;
    saving->options.format = target->format;
    saving->is_to_folder = target->is_named_by_folder;
    saving->lacks_folder = new_folder && saving->options.dry_run;
    sd_status status = sd_check_losses(saving, err);
    if (status != SD_OK)
        return status;
    int code = new_folder && !saving->lacks_folder ? sd_os_make_folder(target->folder) : 0;
    if (code && !(code == EEXIST && sd_os_stat(target->folder).kind == SD_FILE_FOLDER))
        return sd_fail_system(err, target->folder, "create", code);
    status = save_in_folder(saving, target, err);
    if (status != SD_OK && new_folder && !saving->lacks_folder && code == 0)
        sd_os_remove(target->folder);
    return status;
}

sd_status sd_checkpoint_save(const sd_checkpoint *checkpoint, const char *path,
                             const sd_save_options *options, sd_error *err)
{
    if (!path)
        return sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL");
    if (checkpoint->format == SD_FORMAT_LISTING)
        return sd_fail_listing(err, checkpoint->name);
    sd_saving saving = {.checkpoint = checkpoint, .output.fd = -1};
    if (sd_options_take(&saving.options, sizeof saving.options, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    saving.work = sd_work_start(saving.options.work);
    sd_target target;
    sd_status status = sd_choose_target(&target, checkpoint, path, &saving.options, err);
    if (status == SD_OK)
        status = save_to(&saving, &target, err);
    sd_target_free(&target);
    return status;
}
