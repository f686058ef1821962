#include "checkpoint/checkpoint.h"

static void default_to(uint64_t *limit, uint64_t value)
{
    if (*limit == 0)
        *limit = value;
}

static void complete_limits(sd_open_options *options)
{
    default_to(&options->max_pickle_size, SD_DEFAULT_PICKLE_SIZE);
    default_to(&options->max_depth, 2000);
    default_to(&options->max_paths, SD_DEFAULT_PATHS);
    default_to(&options->max_inflation, 1 << 30);
    default_to(&options->max_expansion, UINT64_C(16) << 30);
}

sd_status sd_checkpoint_create(sd_checkpoint **out, const char *name,
                               const sd_open_options *options, sd_error *err)
{
    *out = NULL;
    sd_open_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    size_t name_size = strlen(name) + 1;
    sd_checkpoint *checkpoint = *out = calloc(1, sizeof *checkpoint + name_size);
    if (!checkpoint)
        return sd_fail_memory(err);
    checkpoint->name = memcpy(checkpoint + 1, name, name_size);
    checkpoint->protocol = 2;
    checkpoint->options = own;
    complete_limits(&checkpoint->options);
    return SD_OK;
}

sd_status sd_checkpoint_new(sd_checkpoint **out, sd_error *err)
{
    sd_status status = sd_checkpoint_create(out, "checkpoint", NULL, err);
    if (status != SD_OK)
        return status;
    (*out)->root = sd_make(&(*out)->graph, SD_NODE_DICT);
    if ((*out)->root)
        return SD_OK;
    sd_checkpoint_free(*out);
    *out = NULL;
    return sd_fail_memory(err);
}

void sd_checkpoint_free(sd_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (size_t i = 0; i < checkpoint->storages.count; i++)
        sd_bytes_release(checkpoint->storages.items[i]->bytes);
    for (size_t i = 0; i < checkpoint->attachments.count; i++)
        sd_bytes_release(checkpoint->attachments.items[i].bytes);
    for (size_t i = 0; i < checkpoint->shards.count; i++)
        sd_source_release(checkpoint->shards.items[i].source);
    free(checkpoint->shards.items);
    free(checkpoint->unread.items);
    free(checkpoint->dropped.items);
    free(checkpoint->storages.items);
    free(checkpoint->attachments.items);
    sd_map_free(&checkpoint->adopted);
    sd_graph_free(&checkpoint->graph);
    sd_source_release(checkpoint->source);
    free(checkpoint);
}

sd_format sd_checkpoint_format(const sd_checkpoint *checkpoint)
{
    return checkpoint ? checkpoint->format : SD_FORMAT_NONE;
}

const char *sd_checkpoint_wrapping(const sd_checkpoint *checkpoint)
{
    return checkpoint ? checkpoint->wrapping : NULL;
}

const char *sd_checkpoint_caveat(const sd_checkpoint *checkpoint)
{
    return checkpoint ? checkpoint->caveat : NULL;
}

const sd_rank *sd_checkpoint_rank(const sd_checkpoint *checkpoint)
{
    return checkpoint && checkpoint->share.is_rank ? &checkpoint->share.rank : NULL;
}

const sd_value *sd_checkpoint_root(const sd_checkpoint *checkpoint)
{
    return checkpoint ? checkpoint->root : NULL;
}

sd_storage *sd_checkpoint_add_storage(sd_checkpoint *checkpoint, uint64_t size, sd_text device,
                                      sd_dtype class_dtype)
{
    sd_storage *storage = sd_arena_alloc(&checkpoint->graph.arena, sizeof *storage);
    if (!storage || !device.data || checkpoint->storages.count == UINT32_MAX)
        return NULL;
    *storage = (sd_storage){.size = size,
                            .device = device,
                            .index = (uint32_t)checkpoint->storages.count,
                            .class_dtype = class_dtype,
                            .swap_width = sd_dtype_swap_width(class_dtype)};
    checkpoint->stored += sd_min(size, UINT64_MAX - checkpoint->stored);
    return SD_PUSH(&checkpoint->storages, storage) ? storage : NULL;
}

sd_status sd_checkpoint_check_unchanged(const sd_checkpoint *checkpoint, sd_error *err)
{
    const sd_source *last = checkpoint->source;
    sd_status status = last ? sd_source_check_unchanged(last, err) : SD_OK;
    for (size_t i = 0; i < checkpoint->storages.count && status == SD_OK; i++) {
        const sd_bytes *bytes = checkpoint->storages.items[i]->bytes;
        if (bytes && bytes->source && bytes->source != last) {
            last = bytes->source;
            status = sd_source_check_unchanged(last, err);
        }
    }
    return status;
}

void sd_checkpoint_drop_pages(const sd_checkpoint *checkpoint)
{
    const sd_source *last = NULL;
    for (size_t i = 0; checkpoint && i < checkpoint->storages.count; i++) {
        const sd_bytes *bytes = checkpoint->storages.items[i]->bytes;
        if (bytes && bytes->source && bytes->source != last) {
            last = bytes->source;
            sd_source_drop_pages(last);
        }
    }
}
