#include "formats/save/target.h"
#include "formats/shared/json.h"
#include "tensor/hash_only.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

void sd_saving_notice(const sd_saving *saving, const char *format, ...)
{
    char raw[1024];
    char text[sizeof raw];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    sd_text_escape(text, sizeof text, raw, strlen(raw));
    if (saving->options.notice)
        saving->options.notice(saving->options.context, text);
}

void sd_saving_leave_out(const sd_saving *saving, const sd_attachment *attachment)
{
    if (attachment->is_comment)
        sd_saving_notice(saving, "the zip archive's comment is left out");
    else if (attachment->name.size > 0)
        sd_saving_notice(saving, "the record '%.*s', which the pickle does not use, is left out",
                         (int)attachment->name.size, attachment->name.data);
    else
        sd_saving_notice(saving, "the bytes that follow the checkpoint in its file are left out");
}

sd_sink *sd_saving_start(sd_saving *saving, uint64_t data_size, sd_error *err)
{
    if (saving->options.dry_run)
        return NULL;
    saving->work.total = sd_max(saving->work.total, data_size);
    sd_status status = sd_output_open(&saving->output, saving->path, saving->options.replace, err);
    saving->sink = sd_sink_start(saving->output.fd, saving->path, &saving->work, err);
    sd_sink_fail(&saving->sink, status);
    return &saving->sink;
}

sd_status sd_saving_require_dict(const sd_saving *saving, sd_error *err)
{
    if (sd_value_kind(saving->checkpoint->root) == SD_KIND_DICT)
        return SD_OK;
    sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: is no dict, and %s holds nothing else",
                  saving->checkpoint->name, sd_format_name(saving->options.format));
    sd_advise(err, "Take out its state dict first, or write the zip format.");
    return SD_ERR_UNSUPPORTED;
}

void sd_saving_written(const sd_saving *saving, const char *path)
{
    if (saving->options.written)
        saving->options.written(saving->options.context, path);
}

sd_status sd_saving_write(sd_saving *saving, const sd_format_ops *format, sd_error *err)
{
    sd_status status = format->write(saving, err);
    if (!saving->sink.work)
        return status;
    sd_sink_fail(&saving->sink, status);
    return sd_sink_finish(&saving->sink);
}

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
    if (json_object_size(notes) > 0)
        sd_saving_notice(saving,
                         "the %s format has no place for the file's metadata (notes, or the names "
                         "of tied weights), so this is left out: %s",
                         sd_format_name(saving->options.format), sd_line_finish(&line));
    json_decref(notes);
    return SD_OK;
}

static sd_status save_file(sd_saving *saving, sd_error *err)
{
    sd_format format = saving->options.format;
    sd_status status = sd_format_is_safetensors(format) ? SD_OK : tell_of_notes(saving, err);
    if (status == SD_OK)
        status = sd_saving_write(saving, sd_find_format(format), err);
    if (status == SD_OK && !saving->options.dry_run) {
        /* A last chance to cancel, before the file takes its name. */
        status = sd_work_advance(&saving->work, 0, err);
        if (status == SD_OK)
            status = sd_output_commit(&saving->output, err);
        if (status == SD_OK)
            sd_saving_written(saving, saving->path);
    }
    sd_output_close(&saving->output);
    return status;
}

static sd_status save_to(sd_saving *saving, const sd_target *target, sd_error *err)
{
    bool new_folder = target->folder && access(target->folder, F_OK) != 0;
    saving->path = target->path;
    saving->options.format = target->format;
    saving->lacks_folder = new_folder && saving->options.dry_run;
    if (new_folder && !saving->lacks_folder && mkdir(target->folder, 0777) != 0)
        return sd_fail_system(err, target->folder, "create", errno);
    sd_status status = sd_output_check(saving->lacks_folder ? target->folder : target->path,
                                       saving->options.replace, err);
    if (status == SD_OK)
        status = sd_format_is_sharded(target->format)
                     ? sd_find_format(target->format)->write(saving, err)
                     : save_file(saving, err);
    if (status != SD_OK && new_folder && !saving->lacks_folder)
        rmdir(target->folder);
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
    free(target.path);
    free(target.folder);
    return status;
}
