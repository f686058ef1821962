/* The format has no checksums, but the pickle tells where each storage's count must stand. A
 * storage is trusted only if the counts on both sides of it are right, and nothing points to
 * another save, which would have put its storages in another order. */
#include "formats/shared/salvage.h"

#include "formats/legacy/legacy.h"
#include "io/lost.h"

enum { COUNT_SIZE = 8, LEAST_TELLING_COUNT = 16 };

typedef struct fence {
    uint64_t offset;
    uint64_t found;
    bool wrong;
    bool after_gap; /* bytes are missing between the fence before it and this one */
} fence;

/* fences has one more for the end of the data, which is never wrong. */
static sd_status read_fences(fence *fences, const sd_source *source, sd_storage *const *storages,
                             size_t count, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        fence *at = &fences[i];
        if (sd_source_has(source, at->offset, COUNT_SIZE)) {
            status = sd_source_read(source, at->offset, &at->found, COUNT_SIZE, err);
            at->wrong = at->found != sd_legacy_count(storages[i]);
        }
        if (__builtin_add_overflow(at->offset, COUNT_SIZE + storages[i]->size, &at[1].offset))
            at[1].offset = UINT64_MAX;
    }
    return status;
}

/* After a short write the later storages lie earlier by what the file lacks. They are taken from
 * there if their counts are right there, and none is right where it should be. */
static sd_status close_gap(bool *closed, fence *fences, const sd_source *source,
                           sd_storage *const *storages, size_t count, sd_error *err)
{
    if (fences[count].offset <= source->size || fences[count].offset == UINT64_MAX)
        return SD_OK;
    uint64_t missing = fences[count].offset - source->size;
    size_t first = 0;
    while (first < count && !fences[first].wrong &&
           sd_source_has(source, fences[first].offset, COUNT_SIZE))
        first++;
    size_t moved = count;
    for (; moved > first && first > 0; moved--) {
        uint64_t found;
        if (fences[moved - 1].offset - fences[first - 1].offset < COUNT_SIZE + missing)
            break;
        sd_status status =
            sd_source_read(source, fences[moved - 1].offset - missing, &found, COUNT_SIZE, err);
        if (status != SD_OK)
            return status;
        if (found != sd_legacy_count(storages[moved - 1]))
            break;
    }
    /* Small counts are common in data, so one alone does not tell a gap from a cut. */
    *closed = moved < count &&
              (moved + 1 < count || sd_legacy_count(storages[moved]) >= LEAST_TELLING_COUNT);
    for (size_t i = first; i < count && sd_source_has(source, fences[i].offset, COUNT_SIZE); i++)
        *closed &= fences[i].wrong;
    for (size_t i = first; *closed && i <= count; i++)
        fences[i] = (fence){.offset = fences[i].offset - (i >= moved ? missing : 0),
                            .wrong = i < moved,
                            .after_gap = i == moved};
    return SD_OK;
}

static int by_value(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a;
    uint64_t y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

/* Zeros, or one stretch of garbage with right counts after it, are damage in one place. Anything
 * else is taken for another save. counts has room for one number for each storage. */
static bool shows_other_save(const fence *fences, const sd_source *source,
                             sd_storage *const *storages, size_t count, uint64_t *counts)
{
    for (size_t i = 0; i < count; i++)
        counts[i] = sd_legacy_count(storages[i]);
    qsort(counts, count, sizeof *counts, by_value);
    size_t stretches = 0;
    size_t strange = 0; /* wrong counts in the current stretch that are not zero */
    for (size_t i = 0; i < count && sd_source_has(source, fences[i].offset, COUNT_SIZE); i++) {
        if (!fences[i].wrong)
            strange = 0;
        if (!fences[i].wrong || fences[i].found == 0)
            continue;
        if (bsearch(&fences[i].found, counts, count, sizeof *counts, by_value))
            return true;
        stretches += strange++ == 0;
    }
    return stretches > 1 || strange > 1 || (stretches > 0 && source->size > fences[count].offset);
}

static sd_bytes *find_bytes(sd_source *source, const fence *before, uint64_t size,
                            const char *doubt)
{
    if (before[1].after_gap)
        return sd_bytes_lost(source, size, SD_LOSS_GAP);
    if (!sd_source_has(source, before->offset, COUNT_SIZE + size))
        return sd_bytes_lost(source, size, SD_LOSS_CUT);
    if (before->wrong)
        return sd_bytes_lost(source, size, "its data is overwritten or destroyed");
    if (before[1].wrong)
        return sd_bytes_lost(source, size, "damage begins within its data or right after it");
    sd_bytes *bytes = sd_bytes_range(source, before->offset + COUNT_SIZE, size);
    if (bytes && size > 0)
        bytes->doubt = doubt;
    return bytes;
}

static bool has_wrong_count(const fence *fences, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (fences[i].wrong)
            return true;
    }
    return false;
}

static void note_damage(const sd_checkpoint *checkpoint, const sd_source *source,
                        const fence *fences, size_t count, bool overwritten)
{
    if (fences[count].offset > source->size)
        sd_salvage_note_cut(checkpoint, source, fences[count].offset);
    if (has_wrong_count(fences, count))
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE, "%s",
                        overwritten ? "it seems to hold parts of two saves, as when two ranks "
                                      "write to one path"
                                    : "a part of its tensor data is overwritten");
    else if (fences[count].offset < source->size)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_REMARK,
                        "more bytes follow the checkpoint: another one, or the end of a longer "
                        "save that it overwrote");
}

/* Counts that are right on both sides of a storage show that it has lost no CR. */
static sd_status judge(const sd_checkpoint *checkpoint, sd_source *source, fence *fences,
                       sd_storage *const *storages, size_t count, uint64_t *counts, sd_error *err)
{
    uint64_t full_size = fences[count].offset;
    sd_conversion conversion = {0};
    bool gap = false;
    sd_status status =
        full_size > source->size ? sd_judge_line_ends(&conversion, source, full_size, err) : SD_OK;
    bool converted = sd_conversion_proven(conversion, has_wrong_count(fences, count));
    if (status == SD_OK)
        status = close_gap(&gap, fences, source, storages, count, err);
    if (status != SD_OK)
        return status;
    bool overwritten =
        !gap && !converted && shows_other_save(fences, source, storages, count, counts);
    if (converted)
        sd_salvage_note_conversion(checkpoint, source, conversion);
    else if (gap)
        sd_salvage_note_gap(checkpoint, source, (int64_t)(source->size - full_size));
    else
        note_damage(checkpoint, source, fences, count, overwritten);
    for (size_t i = 0; i < count; i++) {
        storages[i]->bytes = find_bytes(source, &fences[i], storages[i]->size,
                                        overwritten ? SD_DOUBT_OVERWRITTEN : NULL);
        if (!storages[i]->bytes)
            return sd_fail_memory(err);
    }
    return SD_OK;
}

sd_status sd_legacy_salvage(const sd_checkpoint *checkpoint, sd_source *source, uint64_t *offset,
                            sd_storage *const *storages, size_t count, sd_error *err)
{
    fence *fences = calloc(count + 1, sizeof *fences);
    uint64_t *counts = calloc(count + 1, sizeof *counts);
    sd_status status = SD_OK;
    if (fences && counts) {
        fences[0].offset = *offset;
        status = read_fences(fences, source, storages, count, err);
        if (status == SD_OK)
            status = judge(checkpoint, source, fences, storages, count, counts, err);
        *offset = sd_min(fences[count].offset, source->size);
    } else {
        status = sd_fail_memory(err);
    }
    free(fences);
    free(counts);
    return status;
}
