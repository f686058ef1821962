/* What the writers of several formats need. */
#include "formats/shared/omit.h"
#include "view/path.h"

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

void sd_saving_omit(const sd_saving *saving, const sd_omission *omission)
{
    if (saving->options.left_out)
        saving->options.left_out(saving->options.context, omission);
    else if (omission->file)
        sd_saving_notice(saving, "'%s' is left out: %s", omission->file, omission->reason);
    else if (!omission->is_beside_model)
        sd_saving_notice(saving, "%s is left out: %s", sd_label(omission->path).text,
                         omission->reason);
}

void sd_saving_omit_entry(const sd_saving *saving, const sd_node *key, const char *reason,
                          bool has_weights)
{
    const sd_path *root = saving->checkpoint->taken_from;
    sd_path path = {root, key, .length = sd_path_length(root) + 1};
    sd_saving_omit(saving, &(sd_omission){&path, .reason = reason, .has_weights = has_weights});
}

void sd_saving_leave_out(const sd_saving *saving, const sd_attachment *attachment)
{
    char name[SD_NAME_SIZE];
    sd_omission omission = sd_attachment_omission(attachment, name, sizeof name);
    sd_saving_omit(saving, &omission);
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
