/* The format has no checksums, but the pickle tells where each storage's count must stand. A
 * storage is trusted only if the counts on both sides of it are right, and nothing points to
 * another save, which would have put its storages in another order. */
#include "formats/shared/salvage.h"

#include "formats/legacy/legacy.h"
#include "io/lost.h"

enum { COUNT_SIZE = 8 };

typedef struct fence {
    uint64_t offset;
    uint64_t found;
    bool wrong;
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

static sd_bytes *find_bytes(sd_source *source, const fence *before, uint64_t size, bool overwritten)
{
    if (!sd_source_has(source, before->offset, COUNT_SIZE + size))
        return sd_bytes_lost(source, size, SD_LOSS_CUT);
    if (before->wrong)
        return sd_bytes_lost(source, size, "its data is overwritten or destroyed");
    if (before[1].wrong)
        return sd_bytes_lost(source, size, "damage begins within its data or right after it");
    sd_bytes *bytes = sd_bytes_range(source, before->offset + COUNT_SIZE, size);
    if (bytes && overwritten && size > 0)
        bytes->doubt = SD_DOUBT_OVERWRITTEN;
    return bytes;
}

static sd_status judge(const sd_checkpoint *checkpoint, sd_source *source, const fence *fences,
                       sd_storage *const *storages, size_t count, bool overwritten, sd_error *err)
{
    bool any_wrong = false;
    for (size_t i = 0; i < count; i++) {
        any_wrong |= fences[i].wrong;
        storages[i]->bytes = find_bytes(source, &fences[i], storages[i]->size, overwritten);
        if (!storages[i]->bytes)
            return sd_fail_memory(err);
    }
    if (fences[count].offset > source->size)
        sd_salvage_note_cut(checkpoint, source, fences[count].offset);
    if (any_wrong)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE, "%s",
                        overwritten ? "it seems to hold parts of two saves, as when two ranks "
                                      "write to one path"
                                    : "a part of its tensor data is overwritten");
    else if (fences[count].offset < source->size)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_REMARK,
                        "more bytes follow the checkpoint: another one, or the end of a longer "
                        "save that it overwrote");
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
            status = judge(checkpoint, source, fences, storages, count,
                           shows_other_save(fences, source, storages, count, counts), err);
        *offset = sd_min(fences[count].offset, source->size);
    } else {
        status = sd_fail_memory(err);
    }
    free(fences);
    free(counts);
    return status;
}
