/* What the readers of several formats need. */
#include "formats/format.h"
#include "torch/recognize.h"
#include "torch/tensor_calls.h"
#include "view/containers.h"
#include "view/view.h"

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
    if (sd_fault_is_limit(fault)) {
        sd_error_set_cause(err, SD_CAUSE_OTHER);
        sd_advise(err, "The file may be sound. Look for a newer version of libstatedict.");
    }
    sd_containers_free(&containers);
    return SD_ERR_FORMAT;
}

sd_status sd_finish_reading(sd_checkpoint *checkpoint, sd_error *err)
{
    const sd_tensor *faulty = NULL;
    sd_status status = sd_recognize(checkpoint, &faulty, err);
    if (status == SD_OK)
        status = sd_make_views(checkpoint, checkpoint->root, 0, err);
    if (status == SD_OK && sd_node_tensor(checkpoint->root) &&
        sd_value_count(sd_tensor_attributes(checkpoint->root)) > 0)
        status = sd_add_unread(checkpoint, SD_UNREAD_PATHLESS, sd_text_of("__dict__"),
                               "the attributes of a lone tensor", err);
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

sd_status sd_copy_unread(sd_checkpoint *to, const sd_checkpoint *from, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < from->unread.count && status == SD_OK; i++) {
        const sd_unread *part = &from->unread.items[i];
        status = sd_add_unread(to, part->kind, sd_text_of(part->omission.file),
                               part->omission.reason, err);
    }
    return status;
}

uint64_t sd_rest_offset(const sd_checkpoint *checkpoint)
{
    size_t count = checkpoint->attachments.count;
    const sd_attachment *last = count > 0 ? &checkpoint->attachments.items[count - 1] : NULL;
    bool is_rest = last && last->name.size == 0 && !last->shard;
    return checkpoint->source->size - (is_rest ? last->bytes->size : 0);
}

sd_status sd_open_within(sd_source **out, const sd_checkpoint *checkpoint, sd_text folder,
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
    sd_text folder = {index->name, (size_t)(sd_base_name(index->name) - index->name)};
    return sd_open_within(out, checkpoint, folder, name, err);
}

bool sd_is_checkpoint_name(sd_text name)
{
    static const char *const ends[] = {".pt",
                                       ".pth",
                                       ".ckpt",
                                       ".safetensors",
                                       ".pth.tar",
                                       ".nemo",
                                       "pytorch_model.bin",
                                       "adapter_model.bin",
                                       "optimizer.bin",
                                       "scheduler.bin",
                                       "training_args.bin"};
    for (size_t i = 0; i < SD_COUNT_OF(ends); i++) {
        if (sd_text_ends(name, ends[i]))
            return true;
    }
    return false;
}
