#include "tensor/nonfinite.h"
#include "base/pieces.h"
#include "checkpoint/budget.h"
#include "diagnose/diagnosis.h"
#include "tensor/elements.h"
#include "tensor/layout.h"

#include <statedict/listing.h>

#include <inttypes.h>

typedef struct searcher {
    SD_VECTOR(sd_entry) entries;
    sd_pieces pieces;
    sd_work work;
    sd_nonfinite *by_task;
} searcher;

static sd_status search_piece(void *context, size_t task, void *block, sd_error *err)
{
    searcher *s = context;
    sd_piece piece = sd_pieces_at(&s->pieces, task);
    return sd_count_nonfinite(&s->by_task[task], s->entries.items[piece.item].tensor, piece.start,
                              piece.end, block, &s->work, err);
}

static bool is_readable(const sd_diagnosis *d, const sd_tensor *tensor)
{
    return !tensor->fault && tensor->storage && !d->defects[tensor->storage->index].kind;
}

/* The tensor to search in an entry's place, or NULL. A sparse one's values are fewer than its
 * elements. */
static const sd_tensor *numbers_of(const sd_diagnosis *d, const sd_tensor *tensor)
{
    if (!tensor || !is_readable(d, tensor))
        return NULL;
    const sd_composite *composite = tensor->composite;
    for (size_t i = 0; composite && i < composite->part_count; i++) {
        if (!is_readable(d, composite->parts[i]))
            return NULL;
        if (composite->parts[i]->dtype == tensor->dtype)
            tensor = composite->parts[i];
    }
    return sd_may_be_nonfinite(tensor) ? tensor : NULL;
}

static void add_finding(sd_salvage *salvage, const sd_entry *entry, sd_nonfinite sums)
{
    bool complex = sd_dtype_describe(entry->tensor->dtype)->family == SD_FAMILY_COMPLEX;
    sd_salvage_add(
        salvage, SD_DAMAGE_NONFINITE, entry->path,
        sd_salvage_text(salvage,
                        "%" PRIu64 " NaN and %" PRIu64 " infinite among %" PRIu64 " numbers",
                        sums.nans, sums.infinities, entry->tensor->count * (complex ? 2 : 1)));
}

/* False if memory ran out. */
static bool add_findings(sd_salvage *salvage, const searcher *s)
{
    sd_nonfinite sums = {0};
    for (size_t task = 0; task < s->pieces.tasks; task++) {
        sd_piece piece = sd_pieces_at(&s->pieces, task);
        sums.nans += s->by_task[task].nans;
        sums.infinities += s->by_task[task].infinities;
        if (piece.end < s->pieces.items.items[piece.item].size || piece.item >= s->entries.count)
            continue;
        sd_entry entry = s->entries.items[piece.item];
        if (sums.nans == 0 && sums.infinities == 0)
            continue;
        if (!sd_path_copy(&salvage->arena, entry.path, &entry.path))
            return false;
        add_finding(salvage, &entry, sums);
        sums = (sd_nonfinite){0};
    }
    return true;
}

static sd_status search(sd_diagnosis *d, searcher *s, const sd_listing *listing, sd_error *err)
{
    sd_budget budget = sd_budget_start(d->checkpoint);
    for (size_t i = 0; i < sd_listing_count(listing); i++) {
        sd_entry entry = *sd_listing_at(listing, i);
        entry.tensor = numbers_of(d, entry.tensor);
        if (!entry.tensor)
            continue;
        if (sd_spend_on_data(&budget, entry.tensor, err) != SD_OK)
            return SD_ERR_LIMIT;
        if (!SD_PUSH(&s->entries, entry) || !sd_pieces_add(&s->pieces, sd_tensor_size(entry.tensor),
                                                           sd_elements_divisible(entry.tensor)))
            return sd_fail_memory(err);
        s->work.task_memory = sd_max(s->work.task_memory, sd_elements_memory(entry.tensor));
    }
    s->work.total = s->pieces.bytes;
    s->by_task = calloc(s->pieces.tasks + 1, sizeof *s->by_task);
    if (!s->by_task)
        return sd_fail_memory(err);
    sd_status status = sd_work_run(&s->work, s->pieces.tasks, search_piece, s, SD_BLOCK_SIZE, err);
    return status != SD_OK || add_findings(&d->salvage, s) ? status : sd_fail_memory(err);
}

sd_status sd_find_nonfinite(sd_diagnosis *diagnosis, sd_error *err)
{
    searcher s = {.work = sd_work_start(&diagnosis->work)};
    sd_listing *listing;
    sd_status status = sd_listing_new(&listing, diagnosis->checkpoint, diagnosis->selection, err);
    if (status == SD_OK)
        status = search(diagnosis, &s, listing, err);
    sd_listing_free(listing);
    free(s.entries.items);
    free(s.pieces.items.items);
    free(s.by_task);
    return status;
}
