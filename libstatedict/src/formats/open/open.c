#include "checkpoint/budget.h"
#include "formats/open/unwrap.h"
#include "formats/shared/salvage.h"
#include "torch/recognize.h"
#include "view/containers.h"
#include "view/view.h"

#include <sys/stat.h>

static bool has_fault(const sd_tensor *tensor, const void *fault)
{
    return tensor->fault == fault;
}

static sd_status fail_tensor(const sd_checkpoint *checkpoint, const char *fault, sd_error *err)
{
    sd_containers containers;
    const sd_path *path = NULL;
    if (sd_containers_find(&containers, checkpoint, NULL, NULL) == SD_OK &&
        sd_find_tensor(&containers, has_fault, fault, &path))
        sd_error_fill_damage(err, checkpoint->name, "the tensor %s cannot be read: %s",
                             sd_label(path).text, fault);
    else
        sd_error_fill_damage(err, checkpoint->name, "a tensor cannot be read: %s", fault);
    if (sd_fault_is_limit(fault))
        sd_advise(err, "The file may be sound. Look for a newer version of libstatedict.");
    sd_containers_free(&containers);
    return SD_ERR_FORMAT;
}

sd_status sd_finish_reading(sd_checkpoint *checkpoint, sd_error *err)
{
    const sd_tensor *faulty = NULL;
    sd_status status = sd_recognize(checkpoint, &faulty, err);
    if (status == SD_OK)
        status = sd_make_views(checkpoint, checkpoint->root, 0, err);
    if (faulty && checkpoint->salvage && !sd_fault_is_limit(faulty->fault))
        return status;
    return status == SD_OK && faulty ? fail_tensor(checkpoint, faulty->fault, err) : status;
}

sd_status sd_keep_rest(sd_checkpoint *checkpoint, sd_source *source, uint64_t offset, sd_error *err)
{
    if (source != checkpoint->source || offset == source->size)
        return SD_OK;
    sd_attachment rest = {.name = sd_text_of(""),
                          .bytes = sd_bytes_range(source, offset, source->size - offset)};
    if (rest.bytes && SD_PUSH(&checkpoint->attachments, rest))
        return SD_OK;
    sd_bytes_release(rest.bytes);
    return sd_fail_memory(err);
}

/* Opens the file that folder, which may be empty, and name spell together. */
static sd_status open_within(sd_source **out, const sd_checkpoint *checkpoint, sd_text folder,
                             sd_text name, sd_error *err)
{
    sd_buffer path = {0};
    sd_buffer_add(&path, folder.data, folder.size);
    if (folder.size > 0 && !sd_text_ends(folder, "/"))
        sd_buffer_add(&path, "/", 1);
    sd_buffer_add(&path, name.data, name.size);
    sd_buffer_add(&path, "", 1);
    sd_status status = path.failed
                           ? sd_fail_memory(err)
                           : sd_source_open_one_of_many(out, (const char *)path.data,
                                                        !checkpoint->options.no_mapping, err);
    sd_buffer_free(&path);
    return status;
}

static bool stays_within_folder(sd_text name)
{
    return name.size > 0 && name.data[0] != '/' && !memchr(name.data, '\0', name.size) &&
           !sd_text_is(name, "..") && !sd_text_starts(name, sd_text_of("../")) &&
           !sd_text_ends(name, "/..") && !memmem(name.data, name.size, "/../", 4);
}

sd_status sd_open_sibling(sd_source **out, const sd_checkpoint *checkpoint, const sd_source *index,
                          sd_text name, sd_error *err)
{
    *out = NULL;
    if (!stays_within_folder(name)) {
        sd_error_fill(err, SD_ERR_FORMAT, "%s: names '%.*s', which is no file within its folder",
                      index->name, (int)sd_min(name.size, SD_NAME_SIZE), name.data);
        sd_advise(err, "Only files in that folder are read. Get a sound copy of the checkpoint.");
        return SD_ERR_FORMAT;
    }
    const char *slash = strrchr(index->name, '/');
    sd_text folder = {index->name, slash ? (size_t)(slash + 1 - index->name) : 0};
    return open_within(out, checkpoint, folder, name, err);
}

/* Sets the checkpoint's source, and *format if the path is a folder. */
static sd_status open_path(const sd_format_ops **format, sd_checkpoint *checkpoint,
                           const char *path, sd_error *err)
{
    struct stat info;
    if (strcmp(path, "-") == 0 || stat(path, &info) != 0 || !S_ISDIR(info.st_mode))
        return sd_source_open(&checkpoint->source, path, !checkpoint->options.no_mapping, err);
    char entry[SD_NAME_SIZE];
    sd_status status = sd_probe_folder(format, entry, path, err);
    if (status != SD_OK)
        return status;
    return open_within(&checkpoint->source, checkpoint, sd_text_of(path), sd_text_of(entry), err);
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

static sd_status keep_if_read(sd_checkpoint **out, const sd_format_ops *format, sd_status status,
                              sd_error *err)
{
    if (status == SD_OK)
        status = read_source(*out, format, err);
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
    const sd_format_ops *format = NULL;
    sd_status status = sd_checkpoint_create(out, path, options, err);
    if (status == SD_OK)
        status = open_path(&format, *out, path, err);
    return keep_if_read(out, format, status, err);
}

sd_status sd_open_to_salvage(sd_checkpoint **out, sd_format *format, const char *path,
                             const sd_open_options *options, struct sd_salvage *salvage,
                             sd_error *err)
{
    const sd_format_ops *ops = NULL;
    sd_status status = sd_checkpoint_create(out, path, options, err);
    if (status != SD_OK)
        return status;
    (*out)->salvage = salvage;
    salvage->name = (*out)->name;
    status = open_path(&ops, *out, path, err);
    if (status == SD_OK)
        status = read_source(*out, ops, err);
    *format = (*out)->format;
    if (status != SD_OK) {
        sd_checkpoint_free(*out);
        *out = NULL;
    }
    return status;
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
    return keep_if_read(out, NULL, status, err);
}
