#include "formats/format.h"
#include "model/listed.h"

#include <stdarg.h>
#include <stdio.h>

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
    if (attachment->name.size > 0)
        sd_saving_notice(saving, "the record '%.*s', which the pickle does not use, is left out",
                         (int)attachment->name.size, attachment->name.data);
    else
        sd_saving_notice(saving, "the bytes that follow the checkpoint in its file are left out");
}

sd_sink *sd_saving_start(sd_saving *saving, uint64_t data_size, sd_error *err)
{
    if (saving->options.dry_run)
        return NULL;
    saving->work.total = data_size;
    sd_status status = sd_output_open(&saving->output, saving->path, saving->options.replace, err);
    saving->sink = sd_sink_start(saving->output.fd, saving->path, &saving->work, err);
    sd_sink_fail(&saving->sink, status);
    return &saving->sink;
}

static sd_status choose_format(const sd_format_ops **format, const sd_saving *saving, sd_error *err)
{
    *format = sd_find_format(saving->options.format ? saving->options.format : SD_FORMAT_ZIP);
    if (!*format || !(*format)->write)
        return sd_fail(err, SD_ERR_UNSUPPORTED, "%s: that format cannot be written", saving->path);
    if (!sd_text_ends(sd_text_of(saving->path), ".safetensors"))
        return SD_OK;
    sd_error_fill(err, SD_ERR_UNSUPPORTED,
                  "%s: torch.load would take a file of this name for safetensors", saving->path);
    sd_advise(err, "Choose a name that ends in .pt.");
    return SD_ERR_UNSUPPORTED;
}

sd_status sd_checkpoint_save(const sd_checkpoint *checkpoint, const char *path,
                             const sd_save_options *options, sd_error *err)
{
    if (!path)
        return sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL");
    if (checkpoint->format == SD_FORMAT_LISTING)
        return sd_fail_listing(err, checkpoint->name);
    sd_saving saving = {.checkpoint = checkpoint, .path = path, .output.fd = -1};
    sd_options_copy(&saving.options, sizeof saving.options, options);
    saving.work = sd_work_start(saving.options.work);
    const sd_format_ops *format;
    sd_status status = choose_format(&format, &saving, err);
    if (status == SD_OK)
        status = sd_output_check(path, saving.options.replace, err);
    if (status == SD_OK)
        status = format->write(&saving, err);
    if (saving.sink.work) {
        sd_sink_fail(&saving.sink, status);
        status = sd_sink_finish(&saving.sink);
        /* A last chance to cancel, before the file takes its name. */
        if (status == SD_OK)
            status = sd_work_advance(&saving.work, 0, err);
        if (status == SD_OK)
            status = sd_output_commit(&saving.output, err);
    }
    sd_output_close(&saving.output);
    return status;
}
