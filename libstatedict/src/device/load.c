/* Loading a checkpoint: each storage goes to the GPU of its tag, or is only checked. */
#include "device/upload.h"
#include "query/check.h"

#include <statedict/device.h>

enum {
    ALIGNMENT = 256,        /* of each storage, as cudaMalloc gives it */
    BLOCK_SIZE = 256 << 20, /* storages share allocations up to this, since each takes long */
};

typedef struct gpu_share {
    sd_device device;
    sd_text tag;
    SD_VECTOR(sd_upload) uploads;
    uint64_t bytes;
} gpu_share;

typedef struct loader {
    sd_checkpoint *checkpoint;
    sd_work work;
    SD_VECTOR(gpu_share) shares; /* one for each tag */
    sd_storages staying;
} loader;

static sd_status find_share(gpu_share **out, loader *l, sd_text tag, sd_error *err)
{
    for (size_t i = 0; i < l->shares.count; i++) {
        *out = &l->shares.items[i];
        if (sd_text_equal((*out)->tag, tag))
            return SD_OK;
    }
    gpu_share share = {.tag = tag};
    sd_status status = sd_device_find(&share.device, tag, err);
    if (status != SD_OK)
        return status;
    if (!SD_PUSH(&l->shares, share))
        return sd_fail_memory(err);
    *out = &l->shares.items[l->shares.count - 1];
    return SD_OK;
}

static sd_status plan_storage(loader *l, sd_storage *storage, sd_error *err)
{
    gpu_share *share = NULL;
    sd_status status =
        sd_names_gpu(storage->device) ? find_share(&share, l, storage->device, err) : SD_OK;
    if (status != SD_OK)
        return status;
    const sd_resident *resident = sd_resident_of(storage->bytes);
    if (share && resident && sd_same_device(&resident->device, &share->device))
        return SD_OK;
    l->work.total += storage->size;
    if (!share)
        return SD_PUSH(&l->staying, storage) ? SD_OK : sd_fail_memory(err);
    share->bytes += storage->size;
    return SD_PUSH(&share->uploads, (sd_upload){.storage = storage}) ? SD_OK : sd_fail_memory(err);
}

static uint64_t room_for(const sd_upload *upload)
{
    return sd_min(upload->storage->size, INT64_MAX) + (-upload->storage->size % ALIGNMENT);
}

/* Gives one allocation to the uploads from *next on that fit in it, and moves *next past them. */
static sd_status allocate_block(gpu_share *share, size_t *next, sd_error *err)
{
    sd_upload *uploads = share->uploads.items;
    size_t end = *next + 1;
    uint64_t size = room_for(&uploads[*next]);
    for (; end < share->uploads.count && size < BLOCK_SIZE &&
           room_for(&uploads[end]) <= BLOCK_SIZE - size;
         end++)
        size += room_for(&uploads[end]);
    sd_resident *block;
    sd_status status = sd_resident_allocate(&block, &share->device, size, err);
    if (status == SD_ERR_MEMORY) {
        sd_error_fill(err, status, "%s: out of memory: the tensors need %.1f MB",
                      share->device.name, (double)share->bytes / 1e6);
        sd_advise(err, "nvidia-smi shows what else is using the GPU.");
    }
    if (status != SD_OK)
        return status;
    for (uint64_t offset = 0; *next < end && status == SD_OK; ++*next) {
        sd_upload *upload = &uploads[*next];
        upload->target = sd_resident_part(block, offset, upload->storage->size);
        offset += room_for(upload);
        status = upload->target ? SD_OK : sd_fail_memory(err);
    }
    sd_bytes_release(&block->bytes);
    return status;
}

/* Every GPU and all its memory are secured before anything is read. */
static sd_status plan(loader *l, const sd_storages *storages, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < storages->count && status == SD_OK; i++)
        status = plan_storage(l, storages->items[i], err);
    for (size_t i = 0; i < l->shares.count; i++) {
        gpu_share *share = &l->shares.items[i];
        for (size_t next = 0; next < share->uploads.count && status == SD_OK;)
            status = allocate_block(share, &next, err);
    }
    if (status != SD_OK) {
        sd_error_prepend(err, "%s", l->checkpoint->name);
        sd_error_set_cause(err, SD_CAUSE_GPU_UNUSABLE);
    }
    return status;
}

/* The check has a progress count of its own, which continues ours. */
static bool forward_progress(void *context, uint64_t done, uint64_t total)
{
    (void)total;
    const sd_work *work = context;
    return work->options.progress(work->options.context, work->done + done, work->total);
}

static sd_status check_staying(loader *l, const sd_storage **bad, sd_error *err)
{
    sd_work_options options = l->work.options;
    options.progress = options.progress ? forward_progress : NULL;
    options.context = &l->work;
    bool *damaged = calloc(l->staying.count + 1, sizeof *damaged);
    sd_status status =
        damaged ? sd_check_storages(&l->staying, damaged, &options, err) : sd_fail_memory(err);
    for (size_t i = 0; i < l->staying.count && status == SD_OK && !*bad; i++)
        *bad = damaged[i] ? l->staying.items[i] : NULL;
    free(damaged);
    return status;
}

static sd_status read_all(loader *l, sd_error *err)
{
    const sd_storage *bad = NULL;
    sd_status status = SD_OK;
    for (size_t s = 0; s < l->shares.count && status == SD_OK && !bad; s++) {
        sd_upload *uploads = l->shares.items[s].uploads.items;
        size_t count = l->shares.items[s].uploads.count;
        status = count > 0 ? sd_upload_all(uploads, count, &l->work, err) : SD_OK;
        for (size_t i = 0; i < count && status == SD_OK && !bad; i++) {
            const sd_bytes *bytes = uploads[i].storage->bytes;
            bad = bytes->has_crc && bytes->crc != uploads[i].crc ? uploads[i].storage : NULL;
        }
    }
    if (status == SD_OK && !bad)
        status = check_staying(l, &bad, err);
    if (status == SD_OK)
        status = sd_checkpoint_check_unchanged(l->checkpoint, err);
    return status == SD_OK && bad ? sd_fail_damaged_storage(err, l->checkpoint, bad) : status;
}

/* Puts the GPU's bytes in each storage's place, or with keep false, frees them. */
static void settle(loader *l, gpu_share *share, bool keep)
{
    sd_text name = sd_text_of(share->device.name);
    if (keep && !sd_text_equal(share->tag, name)) {
        name.data = sd_arena_text(&l->checkpoint->graph.arena, name);
        share->tag = name.data ? name : share->tag;
    }
    for (size_t i = 0; i < share->uploads.count && share->uploads.items[i].target; i++) {
        sd_storage *storage = share->uploads.items[i].storage;
        sd_bytes *unwanted = &share->uploads.items[i].target->bytes;
        if (keep) {
            sd_map_remove(&l->checkpoint->adopted,
                          (sd_text){(const char *)&storage->bytes, sizeof(void *)});
            sd_bytes *loaded = unwanted;
            unwanted = storage->bytes;
            storage->bytes = loaded;
            storage->device = share->tag;
        }
        sd_bytes_release(unwanted);
    }
    free(share->uploads.items);
}

sd_status sd_checkpoint_load(sd_checkpoint *checkpoint, const char *selection,
                             const sd_work_options *work, sd_check_totals *totals, sd_error *err)
{
    loader l = {.checkpoint = checkpoint, .work = sd_work_start(work)};
    sd_storages storages = {0};
    sd_status status = sd_selected_storages(&storages, checkpoint, selection, err);
    if (totals)
        *totals = sd_count_storages(&storages);
    if (status == SD_OK)
        status = plan(&l, &storages, err);
    if (status == SD_OK)
        status = read_all(&l, err);
    for (size_t i = 0; i < l.shares.count; i++)
        settle(&l, &l.shares.items[i], status == SD_OK);
    free(l.shares.items);
    free(l.staying.items);
    free(storages.items);
    return status;
}

sd_status sd_dict_load(sd_dict *dict, const sd_work_options *work, sd_error *err)
{
    return sd_checkpoint_load((sd_checkpoint *)sd_dict_checkpoint(dict), NULL, work, NULL, err);
}
