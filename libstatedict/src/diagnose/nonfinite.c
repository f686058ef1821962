#include "tensor/nonfinite.h"
#include "base/pieces.h"
#include "checkpoint/budget.h"
#include "diagnose/diagnosis.h"
#include "query/listing.h"
#include "tensor/elements.h"
#include "tensor/layout.h"
#include "view/quantized.h"
#include "view/training_state.h"

#include <inttypes.h>

typedef struct searcher {
    SD_VECTOR(sd_entry) entries;
    size_t first_other;
    sd_quantized_layers layers;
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

/* A callback starts its best score at infinity. */
static bool may_be_infinite(const sd_entry *entry)
{
    const sd_node *key = sd_path_key(entry->path);
    bool is_score = entry->tensor->rank == 0 && sd_is_string(key) && strstr(key->text.data, "best");
    for (const sd_path *step = sd_path_parent(entry->path); step && !is_score; step = step->parent)
        is_score = sd_names_auxiliary_state(step->key) && entry->tensor->count == 1;
    return is_score;
}

/* Outside a state dict, infinity is also how a mask is written. */
static void add_finding(sd_salvage *salvage, const sd_entry *entry, bool is_other,
                        sd_nonfinite sums)
{
    bool usual =
        sums.nans == 0 && (may_be_infinite(entry) || (is_other && !entry->tensor->requires_grad));
    bool complex = sd_dtype_describe(entry->tensor->dtype)->family == SD_FAMILY_COMPLEX;
    sd_salvage_add(
        salvage, usual ? SD_DAMAGE_REMARK : SD_DAMAGE_NONFINITE, entry->path,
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
        add_finding(salvage, &entry, piece.item >= s->first_other, sums);
        sums = (sd_nonfinite){0};
    }
    return true;
}

static sd_status search(sd_diagnosis *d, searcher *s, const sd_listing *listing, sd_error *err)
{
    sd_budget budget = sd_budget_start(d->checkpoint);
    for (size_t i = 0; i < listing->entries.count; i++) {
        const sd_entry *entry = &listing->entries.items[i];
        if (entry->is_state_dict && !sd_note_quantized(&s->layers, entry->value))
            return sd_fail_memory(err);
    }
    for (size_t i = 0; sd_any_entry(listing, i); i++) {
        sd_entry entry = *sd_any_entry(listing, i);
        entry.tensor = numbers_of(d, sd_comparable_tensor(entry.value));
        if (!entry.tensor || sd_quantized_part_of(&s->layers, sd_path_key(entry.path),
                                                  entry.value) == SD_PACKED_WEIGHT)
            continue;
        s->first_other += i < listing->entries.count;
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
    sd_map_free(&s.layers.marks);
    free(s.entries.items);
    free(s.pieces.items.items);
    free(s.by_task);
    return status;
}
