#include "io/line_ends.h"

#include "base/memory.h"
#include "io/bytes.h"
#include "io/spool.h"

enum { FIRST_READ = 4 << 10 };

typedef struct counts {
    uint64_t bare;
    uint64_t pairs;
    /* LFs after the two bytes next to CR in value. Half of that is how many pairs such data should
     * have, whatever its dtype: bfloat16 has many LFs and no pairs. */
    uint64_t near_pairs;
} counts;

/* Stops once there are more than the most of either kind. */
static sd_status count(counts *found, const sd_source *source, uint64_t most_bare,
                       uint64_t most_pairs, sd_error *err)
{
    char *block = calloc(1, 1 + SD_BLOCK_SIZE);
    sd_status status = block ? SD_OK : sd_fail_memory(err);
    *found = (counts){0};
    for (uint64_t at = 0; at < source->size && status == SD_OK && found->bare <= most_bare &&
                          found->pairs <= most_pairs;) {
        size_t size = sd_min(source->size - at, at ? SD_BLOCK_SIZE : FIRST_READ);
        const char *end = block + 1 + size;
        status = sd_source_read(source, at, block + 1, size, err);
        for (const char *lf = block + 1; (lf = memchr(lf, '\n', (size_t)(end - lf))); lf++) {
            found->pairs += lf[-1] == '\r';
            found->bare += lf[-1] != '\r';
            found->near_pairs += lf[-1] == '\r' - 1 || lf[-1] == '\r' + 1;
        }
        block[0] = end[-1];
        at += size;
    }
    free(block);
    return status;
}

sd_status sd_count_if_all_returns(uint64_t *count_of_pairs, const sd_source *source, sd_error *err)
{
    counts found;
    sd_status status = count(&found, source, 0, UINT64_MAX, err);
    *count_of_pairs = status == SD_OK && found.bare == 0 ? found.pairs : 0;
    return status;
}

/* Some programs leave alone an LF that has its CR already, so a few pairs may be the file's own. */
static sd_evidence weigh_added(uint64_t pairs, uint64_t excess)
{
    if (pairs < excess)
        return SD_EVIDENCE_NONE;
    return excess >= 2 && pairs - excess <= (pairs + 8) / 16 ? SD_EVIDENCE_CERTAIN
                                                             : SD_EVIDENCE_POSSIBLE;
}

/* Data that should have 12 pairs has none by chance once in 160,000 times. */
static sd_evidence weigh_removed(counts found, uint64_t missing)
{
    uint64_t expected = found.near_pairs / 2;
    if (found.bare < missing || missing > 6 + 3 * expected)
        return SD_EVIDENCE_NONE;
    if (expected < 2 || missing < expected / 3)
        return SD_EVIDENCE_POSSIBLE;
    return expected < 12 ? SD_EVIDENCE_LIKELY : SD_EVIDENCE_CERTAIN;
}

sd_status sd_judge_line_ends(sd_conversion *conversion, const sd_source *source,
                             uint64_t saved_size, sd_error *err)
{
    *conversion = (sd_conversion){.added_returns = source->size > saved_size};
    if (conversion->added_returns) {
        uint64_t pairs;
        sd_status status = sd_count_if_all_returns(&pairs, source, err);
        conversion->evidence = weigh_added(pairs, source->size - saved_size);
        return status;
    }
    uint64_t missing = saved_size - source->size;
    if (missing == 0 || missing > 6 + source->size / 4096)
        return SD_OK;
    /* CR CR LF leaves a pair behind. */
    uint64_t most_pairs = (missing + 8) / 16;
    counts found;
    sd_status status = count(&found, source, UINT64_MAX, most_pairs, err);
    if (status == SD_OK && found.pairs <= most_pairs)
        conversion->evidence = weigh_removed(found, missing);
    return status;
}

sd_status sd_remove_returns(sd_source **out, const sd_source *source, sd_error *err)
{
    sd_spool spool = sd_spool_start(source->name, err);
    for (uint64_t at = 0; at < source->size && spool.status == SD_OK;) {
        size_t size = sd_min(source->size - at, SD_BLOCK_SIZE);
        spool.status = sd_source_read(source, at, spool.block, size, err);
        if (spool.status != SD_OK)
            break;
        /* A CR at the end waits for the byte after it. */
        size_t taken = size - (at + size < source->size && spool.block[size - 1] == '\r');
        size_t kept = 0;
        for (size_t i = 0; i < taken; i++) {
            if (spool.block[i] != '\r' || i + 1 == size || spool.block[i + 1] != '\n')
                spool.block[kept++] = spool.block[i];
        }
        sd_spool_add(&spool, kept);
        at += taken;
    }
    return sd_spool_finish(out, &spool, false);
}

const char *sd_conversion_text(sd_conversion conversion)
{
    return conversion.added_returns ? "its line ends were converted from LF to CR LF, as git or a "
                                      "transfer in text mode does"
                                    : "its line ends were converted from CR LF to LF, as git or a "
                                      "transfer in text mode does";
}

sd_status sd_fail_converted(sd_error *err, const char *name, sd_conversion conversion)
{
    sd_error_fill_damage(err, name, "damaged: %s", sd_conversion_text(conversion));
    sd_advise(err, SD_CONVERSION_ADVICE);
    return SD_ERR_FORMAT;
}
