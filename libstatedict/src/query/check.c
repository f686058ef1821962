#include "query/check.h"

#include "base/pieces.h"
#include "base/work.h"
#include "query/records.h"
#include "torch/composite.h"
#include "view/containers.h"
#include "zip/archive.h"

#include <statedict/array.h>

#include <stdio.h>

typedef struct checker {
    const sd_storages *storages;
    void *const *buffers; /* by storage, to keep what is read; may be NULL */
    bool unchecked;
    sd_work work;
    sd_pieces pieces;
    sd_sum *sums; /* by task */
    bool *broken; /* by task */
} checker;

/* Block by block, so that the CRC finds the bytes in the cache. */
static sd_status copy_piece(checker *c, sd_piece piece, sd_cursor *cursor, sd_error *err)
{
    uint8_t *buffer = c->buffers[piece.item];
    sd_status status = SD_OK;
    if (piece.start == 0 && !c->unchecked && !cursor->bytes->has_crc)
        status = sd_bytes_verify(cursor->bytes, NULL, err);
    for (uint64_t at = piece.start; at < piece.end && status == SD_OK; at += SD_BLOCK_SIZE) {
        size_t size = sd_min(piece.end - at, SD_BLOCK_SIZE);
        status = sd_cursor_read(cursor, at, buffer + at, size, err);
        if (status == SD_OK && cursor->bytes->big_endian)
            sd_swap_bytes(buffer + at, size, c->storages->items[piece.item]->swap_width);
        if (status == SD_OK)
            status = sd_work_advance(&c->work, size, err);
    }
    sd_cursor_close(cursor);
    return status;
}

static sd_status check_piece(void *context, size_t task, void *block, sd_error *err)
{
    checker *c = context;
    sd_piece piece = sd_pieces_at(&c->pieces, task);
    sd_bytes *bytes = c->storages->items[piece.item]->bytes;
    sd_sum sum = {0};
    sd_cursor cursor = {.bytes = bytes, .sum = bytes->has_crc && !c->unchecked ? &sum : NULL};
    sd_status status = c->buffers
                           ? copy_piece(c, piece, &cursor, err)
                           : sd_cursor_skim(&cursor, piece.start, piece.end, block, &c->work, err);
    c->sums[task] = sum;
    c->broken[task] = status != SD_OK && sd_error_cause(err) == SD_CAUSE_DAMAGED;
    return c->broken[task] ? SD_OK : status;
}

static void judge(const checker *c, bool *damaged)
{
    sd_sum sum = {0};
    bool broken = false;
    for (size_t task = 0; task < c->pieces.tasks; task++) {
        sd_piece piece = sd_pieces_at(&c->pieces, task);
        const sd_bytes *bytes = c->storages->items[piece.item]->bytes;
        sum = piece.start ? sum : (sd_sum){0};
        broken = (piece.start && broken) || c->broken[task];
        sd_sum_join(&sum, c->sums[task]);
        damaged[piece.item] = broken || (bytes->has_crc && !c->unchecked && sum.crc != bytes->crc);
    }
}

static sd_status read_storages(checker *c, bool *damaged, sd_error *err)
{
    bool ok = true;
    for (size_t i = 0; i < c->storages->count && ok; i++) {
        const sd_bytes *bytes = c->storages->items[i]->bytes;
        ok = sd_pieces_add(&c->pieces, bytes->size, !bytes->ops);
        c->work.task_memory = sd_max(c->work.task_memory, bytes->read_memory);
        if (c->buffers)
            sd_os_prefer_huge_pages(c->buffers[i], bytes->size);
    }
    c->work.total = c->pieces.bytes;
    c->sums = ok ? calloc(c->pieces.tasks + 1, sizeof *c->sums) : NULL;
    c->broken = calloc(c->pieces.tasks + 1, sizeof *c->broken);
    sd_status status = c->sums && c->broken ? sd_work_run(&c->work, c->pieces.tasks, check_piece, c,
                                                          SD_BLOCK_SIZE, err)
                                            : sd_fail_memory(err);
    if (status == SD_OK)
        judge(c, damaged);
    free(c->sums);
    free(c->broken);
    free(c->pieces.items.items);
    return status;
}

sd_status sd_check_storages(const sd_storages *storages, bool *damaged, const sd_work_options *work,
                            sd_error *err)
{
    return read_storages(&(checker){storages, .work = sd_work_start(work)}, damaged, err);
}

static bool uses_storage(const sd_tensor *tensor, const void *storage)
{
    return sd_tensor_uses_storage(tensor, storage);
}

sd_status sd_fail_damaged_storage(sd_error *err, const sd_checkpoint *checkpoint,
                                  const sd_storage *storage)
{
    char what[sizeof(sd_path_label) + 32] = "a tensor's data";
    sd_containers containers;
    const sd_path *path;
    if (sd_containers_find(&containers, checkpoint, NULL, NULL) == SD_OK &&
        sd_find_tensor(&containers, uses_storage, storage, &path))
        snprintf(what, sizeof what, "the data of %s", sd_label(path).text);
    sd_containers_free(&containers);
    return sd_fail_checksum(err, sd_bytes_origin(storage->bytes), what);
}

static sd_status check_all(const sd_checkpoint *checkpoint, checker *c, sd_error *err)
{
    const sd_storages *storages = c->storages;
    bool *damaged = calloc(storages->count + 1, sizeof *damaged);
    sd_status status = damaged ? read_storages(c, damaged, err) : sd_fail_memory(err);
    if (status == SD_OK && !c->buffers)
        status = sd_checkpoint_check_unchanged(checkpoint, err);
    /* A caller may copy one storage at a time, so that must not cost a look at all. */
    for (size_t i = 0; c->buffers && i < storages->count && status == SD_OK; i++) {
        const sd_bytes *bytes = storages->items[i]->bytes;
        if (i == 0 || bytes->source != storages->items[i - 1]->bytes->source)
            status = sd_unless_bytes_changed(bytes, status, err);
    }
    for (size_t i = 0; i < storages->count && status == SD_OK; i++) {
        if (damaged[i])
            status = sd_fail_damaged_storage(err, checkpoint, storages->items[i]);
    }
    free(damaged);
    return status;
}

sd_status sd_checkpoint_copy_storages(const sd_checkpoint *checkpoint,
                                      const sd_storage *const *storages, void *const *buffers,
                                      size_t count, const sd_copy_options *options, sd_error *err)
{
    sd_copy_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    for (size_t i = 0; i < count; i++) {
        if (!storages[i] || (!buffers[i] && storages[i]->size > 0))
            return sd_fail(err, SD_ERR_ARGUMENT, "storage %zu or its buffer is NULL", i);
    }
    checker c = {&(sd_storages){(sd_storage **)storages, count, count}, buffers, own.unchecked,
                 .work = sd_work_start(own.work)};
    return check_all(checkpoint, &c, err);
}

/* A storage that an edit replaced has been read through by what took its place. */
static bool pass_over_checked(sd_record_check *check, const sd_checkpoint *checkpoint,
                              const sd_storages *checked)
{
    bool ok = true;
    for (size_t i = 0; i < checked->count && ok; i++)
        ok = sd_record_check_pass_over(check, checked->items[i]->bytes);
    for (size_t i = 0; i < checkpoint->storages.count && ok; i++) {
        const sd_bytes *bytes = checkpoint->storages.items[i]->bytes;
        ok = !bytes || !bytes->read_through || sd_record_check_pass_over(check, bytes);
    }
    return ok;
}

sd_status sd_check_remaining_records(const sd_checkpoint *checkpoint, const sd_storages *checked,
                                     const sd_work_options *work, sd_error *err)
{
    sd_record_check check = {.work = work};
    sd_sources files = {0};
    bool ok = checkpoint->repaired || sd_zip_files(&files, checkpoint);
    ok = ok && (files.count == 0 || pass_over_checked(&check, checkpoint, checked));
    sd_status status = ok ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < files.count && status == SD_OK; i++)
        status = sd_record_check_run(&check, files.items[i], err);
    for (size_t i = 0; i < check.records.count && status == SD_OK; i++) {
        const sd_checked_record *record = &check.records.items[i];
        if (record->damaged)
            status = sd_zip_fail_checksum(err, record->file->name, record->name);
    }
    sd_record_check_free(&check);
    free(files.items);
    return status;
}

sd_check_totals sd_count_storages(const sd_storages *storages)
{
    sd_check_totals sums = {.storages = storages->count};
    for (size_t i = 0; i < storages->count; i++) {
        sums.bytes += storages->items[i]->size;
        const sd_bytes *bytes = storages->items[i]->bytes;
        sums.unchecked_storages += !bytes->has_crc && !bytes->checks_itself;
    }
    return sums;
}

sd_status sd_checkpoint_check(const sd_checkpoint *checkpoint, const char *selection,
                              const sd_work_options *work, sd_check_totals *totals, sd_error *err)
{
    sd_storages storages = {0};
    sd_status status = sd_selected_storages(&storages, checkpoint, selection, err);
    if (status == SD_OK)
        status = check_all(checkpoint, &(checker){&storages, .work = sd_work_start(work)}, err);
    if (status == SD_OK && !(selection && selection[0]))
        status = sd_check_remaining_records(checkpoint, &storages, work, err);
    if (totals)
        *totals = sd_count_storages(&storages);
    free(storages.items);
    return status;
}
