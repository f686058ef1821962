#include "checkpoint/budget.h"
#include "formats/format.h"

/* In the order of probing. */
static const sd_format_ops *const formats[] = {
    &sd_zip_format,
    &sd_legacy_format,
    &sd_safetensors_format,
    &sd_sharded_zip_format,
    &sd_sharded_safetensors_format,
    &sd_dcp_format,
    &sd_tar_format,
    &sd_pickle_format,
    &sd_torchscript_format,
    &sd_listing_format,
    &sd_ranks_format,
    &sd_deepspeed_format,
};

const sd_format_ops *sd_find_format(sd_format format)
{
    for (size_t i = 0; i < SD_COUNT_OF(formats); i++) {
        if (formats[i]->format == format)
            return formats[i];
    }
    return NULL;
}

const char *sd_format_name(sd_format format)
{
    const sd_format_ops *ops = sd_find_format(format);
    return ops ? ops->name : NULL;
}

sd_format sd_format_from_name(const char *name)
{
    for (size_t i = 0; name && i < SD_COUNT_OF(formats); i++) {
        if (strcmp(formats[i]->name, name) == 0)
            return formats[i]->format;
    }
    return SD_FORMAT_NONE;
}

const sd_format_ops *sd_format_of_head(sd_text head, uint64_t size)
{
    for (size_t i = 0; i < SD_COUNT_OF(formats); i++) {
        if (formats[i]->probe && formats[i]->probe(head, size))
            return formats[i];
    }
    return NULL;
}

sd_status sd_read_head(sd_text *head, char room[SD_HEAD_SIZE], const sd_source *source,
                       uint64_t offset, sd_error *err)
{
    *head = (sd_text){room, sd_min(source->size - offset, SD_HEAD_SIZE)};
    return sd_source_read(source, offset, room, head->size, err);
}

sd_status sd_probe(const sd_format_ops **format, const sd_source *source, sd_error *err)
{
    char room[SD_HEAD_SIZE];
    sd_text head;
    sd_status status = sd_read_head(&head, room, source, 0, err);
    if (status != SD_OK)
        return status;
    *format = sd_format_of_head(head, source->size);
    return *format ? SD_OK : sd_fail_foreign(err, source->name, head);
}

sd_status sd_probe_folder(char entry[SD_NAME_SIZE], const char *folder, const sd_folder_list *files,
                          sd_error *err)
{
    sd_status status = SD_OK;
    entry[0] = '\0';
    for (size_t i = 0; i < SD_COUNT_OF(formats) && status == SD_OK && !entry[0]; i++) {
        if (formats[i]->find_entry)
            status = formats[i]->find_entry(entry, folder, files, err);
    }
    return status;
}

sd_status sd_read_file_of(sd_checkpoint **out, const sd_checkpoint *whole, sd_source *source,
                          sd_error *err)
{
    const sd_format_ops *format;
    *out = NULL;
    sd_status status = sd_probe(&format, source, err);
    if (status != SD_OK)
        return status;
    if (format != &sd_zip_format && format != &sd_legacy_format && format != &sd_safetensors_format)
        return sd_fail_damaged(err, source->name,
                               "is named as a shard, but is no safetensors or torch.save file");
    status = sd_checkpoint_create(out, source->name, &whole->options, err);
    if (status != SD_OK)
        return status;
    (*out)->source = sd_source_retain(source);
    (*out)->format = format->format;
    (*out)->salvage = whole->salvage;
    sd_limits_set_file_size(*out, source->size);
    status = format->read(&(*out)->root, *out, source, err);
    return status == SD_OK ? sd_finish_reading(*out, err) : status;
}
