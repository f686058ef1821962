#include "formats/format.h"
#include "model/recognize.h"
#include "model/survey.h"
#include "model/view.h"

static bool has_fault(const sd_tensor *tensor, const void *fault)
{
    return tensor->fault == fault;
}

static sd_status fail_tensor(const sd_checkpoint *checkpoint, const char *fault, sd_error *err)
{
    sd_survey survey;
    const sd_path *path = NULL;
    if (sd_survey_start(&survey, checkpoint, NULL, NULL) == SD_OK &&
        sd_survey_find_tensor(&survey, has_fault, fault, &path))
        sd_error_fill_damage(err, checkpoint->name, "the tensor %s cannot be read: %s",
                             sd_label(path).text, fault);
    else
        sd_error_fill_damage(err, checkpoint->name, "a tensor cannot be read: %s", fault);
    sd_survey_free(&survey);
    return SD_ERR_FORMAT;
}

sd_status sd_finish_reading(sd_checkpoint *checkpoint, sd_error *err)
{
    const sd_tensor *faulty = NULL;
    sd_status status = sd_recognize(checkpoint, &faulty, err);
    if (status == SD_OK)
        status = sd_make_views(checkpoint, checkpoint->root, 0, err);
    return status == SD_OK && faulty ? fail_tensor(checkpoint, faulty->fault, err) : status;
}

static sd_status read_source(sd_checkpoint *checkpoint, sd_error *err)
{
    const sd_format_ops *format;
    sd_status status = sd_probe(&format, checkpoint->source, err);
    if (status == SD_OK) {
        checkpoint->format = format->format;
        status = format->read(&checkpoint->root, checkpoint, checkpoint->source, err);
    }
    if (status == SD_OK)
        status = sd_finish_reading(checkpoint, err);
    /* A file that is still being written looks damaged, but the true cause is more useful. */
    sd_status unchanged = sd_source_check_unchanged(checkpoint->source, err);
    return unchanged != SD_OK ? unchanged : status;
}

static sd_status keep_if_read(sd_checkpoint **out, sd_status status, sd_error *err)
{
    if (status == SD_OK)
        status = read_source(*out, err);
    if (status != SD_OK) {
        sd_checkpoint_free(*out);
        *out = NULL;
    }
    return status;
}

sd_status sd_checkpoint_open(sd_checkpoint **out, const char *path, const sd_open_options *options,
                             sd_error *err)
{
    *out = NULL;
    if (!path)
        return sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL");
    sd_status status = sd_checkpoint_create(out, path, options, err);
    if (status == SD_OK)
        status = sd_source_open(&(*out)->source, path, !(*out)->options.no_mapping, err);
    return keep_if_read(out, status, err);
}

sd_status sd_checkpoint_open_memory(sd_checkpoint **out, const void *data, size_t size,
                                    const sd_open_options *options, sd_error *err)
{
    *out = NULL;
    if (!data && size > 0)
        return sd_fail(err, SD_ERR_ARGUMENT, "the data is NULL");
    sd_status status = sd_checkpoint_create(out, "memory", options, err);
    if (status == SD_OK)
        status = sd_source_wrap(&(*out)->source, "memory", data, size, err);
    return keep_if_read(out, status, err);
}
