#include "base/pieces.h"
#include "checkpoint/budget.h"
#include "diagnose/diagnosis.h"
#include "numeric/widen.h"
#include "tensor/elements.h"
#include "torch/composite.h"

#include <statedict/listing.h>

#include <inttypes.h>

enum { BATCH = 1024 };

typedef struct counts {
    uint64_t nans;
    uint64_t infinities;
} counts;

typedef struct searcher {
    SD_VECTOR(sd_entry) entries;
    sd_pieces pieces;
    sd_work work;
    counts *by_task;
} searcher;

/* Without its sign, an infinity has all the exponent's bits and no others, and a NaN is larger. */
#define DEFINE_COUNTER(name, type)                                                \
    static void name(counts *sums, const void *data, size_t count, type infinity) \
    {                                                                             \
        const type *numbers = data;                                               \
        uint32_t nans = 0;                                                        \
        uint32_t infinities = 0;                                                  \
        for (size_t i = 0; i < count; i++) {                                      \
            type magnitude = numbers[i] & (type)((type)-1 >> 1);                  \
            nans += magnitude > infinity;                                         \
            infinities += magnitude == infinity;                                  \
        }                                                                         \
        sums->nans += nans;                                                       \
        sums->infinities += infinities;                                           \
    }

DEFINE_COUNTER(count_16, uint16_t)
DEFINE_COUNTER(count_32, uint32_t)
DEFINE_COUNTER(count_64, uint64_t)

static void count_block(counts *sums, sd_dtype scalar, const void *block, size_t size)
{
    if (scalar == SD_FLOAT16 || scalar == SD_BFLOAT16) {
        count_16(sums, block, size / 2, scalar == SD_FLOAT16 ? 0x7C00 : 0x7F80);
    } else if (scalar == SD_FLOAT32) {
        count_32(sums, block, size / 4, 0x7F800000);
    } else if (scalar == SD_FLOAT64) {
        count_64(sums, block, size / 8, UINT64_C(0x7FF) << 52);
    } else { /* the 8-bit types, which each have their own rules */
        union {
            float values[BATCH];
            uint32_t bits[BATCH];
        } batch;
        for (size_t done = 0; done < size; done += BATCH) {
            size_t count = sd_min(size - done, BATCH);
            sd_to_floats(scalar, (const char *)block + done, count, batch.values);
            count_32(sums, batch.bits, count, 0x7F800000);
        }
    }
}

static sd_status search_piece(void *context, size_t task, void *block, sd_error *err)
{
    searcher *s = context;
    sd_piece piece = sd_pieces_at(&s->pieces, task);
    const sd_tensor *tensor = s->entries.items[piece.item].tensor;
    sd_elements elements = sd_elements_open(tensor, piece.start, piece.end);
    sd_status status = SD_OK;
    while (status == SD_OK && elements.position < elements.end) {
        size_t size = sd_min(elements.end - elements.position, SD_BLOCK_SIZE);
        status = sd_elements_next(&elements, block, size, err);
        if (status == SD_OK) {
            count_block(&s->by_task[task], sd_dtype_describe(tensor->dtype)->scalar, block, size);
            status = sd_work_advance(&s->work, size, err);
        }
    }
    sd_elements_close(&elements);
    return status;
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
    sd_family family = sd_dtype_describe(tensor->dtype)->family;
    return family == SD_FAMILY_FLOAT || family == SD_FAMILY_COMPLEX ? tensor : NULL;
}

static void add_finding(sd_salvage *salvage, const sd_entry *entry, counts sums)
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
    counts sums = {0};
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
        sums = (counts){0};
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
