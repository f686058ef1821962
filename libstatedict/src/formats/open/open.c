#include "checkpoint/budget.h"
#include "formats/open/unwrap.h"
#include "formats/shared/salvage.h"

/* Sets the checkpoint's source, and *format if the path is a folder. */
static sd_status open_path(const sd_format_ops **format, sd_checkpoint *checkpoint,
                           const char *path, sd_error *err)
{
    if (strcmp(path, "-") == 0 || sd_os_stat(path).kind != SD_FILE_FOLDER)
        return sd_source_open(&checkpoint->source, path, !checkpoint->options.no_mapping, err);
    char entry[SD_NAME_SIZE];
    sd_status status = sd_probe_folder(format, entry, path, err);
    if (status != SD_OK)
        return status;
    return sd_open_within(&checkpoint->source, checkpoint, sd_text_of(path), sd_text_of(entry),
                          err);
}

static sd_status recognize_file(const sd_format_ops **format, sd_checkpoint *checkpoint,
                                sd_error *err)
{
    sd_open_options for_many_files = checkpoint->options;
    sd_limits_set_file_size(checkpoint, checkpoint->source->size);
    sd_status status = sd_refuse_fragment(checkpoint->source, err);
    if (status == SD_OK)
        status = sd_unwrap(checkpoint, err);
    if (status == SD_OK)
        status = sd_probe(format, checkpoint->source, err);
    if (status != SD_OK || !(*format)->find_entry)
        return status;
    /* An index's size says nothing of the files that it names. */
    checkpoint->options = for_many_files;
    checkpoint->file_size = 0;
    if (!checkpoint->wrapping)
        return SD_OK;
    sd_error_fill(err, SD_ERR_FORMAT, "%s: is only the index of a checkpoint in several files",
                  checkpoint->name);
    sd_advise(err, "Name the folder in which they all lie, unpacked.");
    return SD_ERR_FORMAT;
}

/* format is NULL unless it is known already. */
static sd_status read_source(sd_checkpoint *checkpoint, const sd_format_ops *format, sd_error *err)
{
    sd_status status = format ? SD_OK : recognize_file(&format, checkpoint, err);
    if (status == SD_OK) {
        checkpoint->format = format->format;
        status = format->read(&checkpoint->root, checkpoint, checkpoint->source, err);
    }
    if (status == SD_OK)
        status = sd_finish_reading(checkpoint, err);
    /* A file that is still being written looks damaged, but the true cause is more useful. */
    sd_status unchanged = sd_checkpoint_check_unchanged(checkpoint, err);
    return unchanged != SD_OK ? unchanged : status;
}

static sd_status keep_if_read(sd_checkpoint **out, sd_status status)
{
    if (status != SD_OK) {
        sd_checkpoint_free(*out);
        *out = NULL;
    }
    return status;
}

sd_status sd_open_to_salvage(sd_checkpoint **out, sd_format *format, const char *path,
                             const sd_open_options *options, struct sd_salvage *salvage,
                             sd_error *err)
{
    const sd_format_ops *ops = NULL;
    *out = NULL;
    sd_status status = path ? sd_checkpoint_create(out, path, options, err)
                            : sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL");
    if (status != SD_OK)
        return status;
    (*out)->salvage = salvage;
    status = open_path(&ops, *out, path, err);
    if (status == SD_OK)
        status = read_source(*out, ops, err);
    *format = (*out)->format;
    return keep_if_read(out, status);
}

sd_status sd_checkpoint_open(sd_checkpoint **out, const char *path, const sd_open_options *options,
                             sd_error *err)
{
    return sd_open_to_salvage(out, &(sd_format){SD_FORMAT_NONE}, path, options, NULL, err);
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
    return keep_if_read(out, status == SD_OK ? read_source(*out, NULL, err) : status);
}
