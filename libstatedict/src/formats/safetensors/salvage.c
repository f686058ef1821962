/* The format has no checksums, but its entries must cover the data exactly. Where they do not, the
 * entries around the fault tell which one is wrong. */
#include "formats/safetensors/members.h"
#include "io/line_ends.h"
#include "numeric/dtype.h"

#include <ctype.h>

enum { LONGEST_PADDING = 4096, SAMPLE_COUNT = 256, WIDEST = 8 };

typedef sd_safetensors_member member;
typedef sd_safetensors_reader reader;

static bool takes_room(const member *m)
{
    return !m->loss && m->end > m->begin;
}

/* Bounds are kept as the bytes of the members' own numbers. */
static sd_text bound(const uint64_t *offset)
{
    return (sd_text){(const char *)offset, sizeof *offset};
}

typedef struct bounds {
    sd_map begins;
    sd_map ends;
    uint64_t size;
} bounds;

/* How many of a member's two sides meet another member or an end of the data. */
static int fit_of(const bounds *b, const member *m)
{
    return (m->begin == 0 || sd_map_find(&b->ends, bound(&m->begin))) +
           (m->end == b->size || sd_map_find(&b->begins, bound(&m->end)));
}

static void settle_overlap(const bounds *b, member *first, member *second)
{
    int difference = fit_of(b, first) - fit_of(b, second);
    if (difference == 0)
        first->doubt = second->doubt = "the header gives its data to another tensor too";
    else
        (difference < 0 ? first : second)->loss = "the header gives it the data of another tensor";
}

/* *overlap is set if there is any. False if memory ran out. */
static bool settle_overlaps(bool *overlap, reader *r)
{
    bounds b = {.size = r->source->size - r->data_start};
    member *members = r->members.items;
    bool ok = true;
    for (size_t i = 0; i < r->members.count && ok; i++)
        ok = !takes_room(&members[i]) || (sd_map_put(&b.begins, bound(&members[i].begin), 0) &&
                                          sd_map_put(&b.ends, bound(&members[i].end), 0));
    member *furthest = NULL;
    for (size_t i = 0; i < r->members.count && ok; i++) {
        member *m = &members[i];
        if (takes_room(m) && furthest && m->begin < furthest->end) {
            *overlap = true;
            settle_overlap(&b, furthest, m);
        }
        if (takes_room(m) && (!furthest || furthest->loss || m->end > furthest->end))
            furthest = m;
    }
    sd_map_free(&b.begins);
    sd_map_free(&b.ends);
    return ok;
}

static size_t count_distinct(const uint8_t *first, size_t width)
{
    bool seen[256] = {false};
    size_t count = 0;
    for (size_t i = 0; i < SAMPLE_COUNT; i++) {
        count += !seen[first[i * width]];
        seen[first[i * width]] = true;
    }
    return count;
}

/* The byte with a float's sign and exponent takes few values. If another byte does and that one
 * does not, the numbers at the end of the member do not lie where the header says. */
static sd_status looks_shifted(bool *shifted, const reader *r, const member *m, sd_error *err)
{
    uint8_t sample[SAMPLE_COUNT * WIDEST];
    size_t width = sd_dtype_size(m->dtype);
    uint64_t size = r->source->size - r->data_start;
    uint64_t count = (sd_min(m->end, size) - sd_min(m->begin, size)) / width;
    if (sd_dtype_describe(m->dtype)->family != SD_FAMILY_FLOAT || count < SAMPLE_COUNT)
        return SD_OK;
    sd_status status =
        sd_source_read(r->source, r->data_start + m->begin + (count - SAMPLE_COUNT) * width, sample,
                       SAMPLE_COUNT * width, err);
    size_t highest = status == SD_OK ? count_distinct(sample + width - 1, width) : 0;
    for (size_t i = 0; i + 1 < width && highest > SAMPLE_COUNT / 2; i++)
        *shifted |= 2 * count_distinct(sample + i, width) < highest;
    return status;
}

static sd_status find_shift(bool *shifted, const reader *r, sd_error *err)
{
    sd_status status = SD_OK;
    *shifted = false;
    for (size_t i = 0; i < r->members.count && status == SD_OK && !*shifted; i++) {
        if (takes_room(&r->members.items[i]))
            status = looks_shifted(shifted, r, &r->members.items[i], err);
    }
    return status;
}

sd_status sd_safetensors_judge_line_ends(sd_conversion *conversion, const reader *r,
                                         uint64_t covered, sd_error *err)
{
    bool shifted = false;
    sd_status status = sd_judge_line_ends(conversion, r->source, r->data_start + covered, err);
    if (status == SD_OK && conversion->evidence == SD_EVIDENCE_LIKELY)
        status = find_shift(&shifted, r, err);
    if (sd_conversion_proven(*conversion, shifted))
        conversion->evidence = SD_EVIDENCE_CERTAIN;
    return status;
}

/* A file that lacks a few bytes seems cut off at its end, wherever they were. */
static sd_status note_missing(reader *r, uint64_t covered, sd_evidence evidence, sd_error *err)
{
    bool shifted;
    sd_status status = find_shift(&shifted, r, err);
    sd_salvage_note_cut(r->checkpoint, r->source, r->data_start + covered);
    if (shifted)
        r->doubt = "bytes seem to be missing from the middle of the file, and it has no checksum";
    else if (evidence)
        sd_salvage_note(r->checkpoint, r->source, SD_DAMAGE_REMARK,
                        "if its line ends were converted, the missing bytes were in its middle, "
                        "and the tensors after them are wrong; no checksum tells");
    return status;
}

/* A stray line end, some text, or zeros up to a block's end. Spaces at the start of the data would
 * rather be the header's own padding, with a wrong length. */
static sd_status is_only_appended(bool *appended, const reader *r, uint64_t covered, sd_error *err)
{
    uint8_t bytes[LONGEST_PADDING];
    uint64_t size = r->source->size - r->data_start - covered;
    if (size > sizeof bytes)
        return SD_OK;
    sd_status status = sd_source_read(r->source, r->data_start, bytes, size, err);
    size_t spaces = 0;
    while (status == SD_OK && spaces < size && bytes[spaces] == ' ')
        spaces++;
    if (status == SD_OK)
        status = sd_source_read(r->source, r->data_start + covered, bytes, size, err);
    size_t text = 0;
    size_t zeros = 0;
    for (size_t i = 0; i < size && status == SD_OK; i++) {
        text += bytes[i] < 0x80 && (isprint(bytes[i]) || isspace(bytes[i]));
        zeros += bytes[i] == 0;
    }
    *appended = spaces < size && (size < WIDEST || text == size ||
                                  (zeros == size && (size < 64 || r->source->size % 512 == 0)));
    return status;
}

/* Other bytes to spare are the end of a longer save, and nothing shows where else that one wrote.
 */
static sd_status note_excess(reader *r, uint64_t covered, sd_evidence evidence, sd_error *err)
{
    bool appended = false;
    uint64_t size = r->source->size - r->data_start - covered;
    sd_status status = evidence ? SD_OK : is_only_appended(&appended, r, covered, err);
    sd_salvage_note(r->checkpoint, r->source, SD_DAMAGE_STRUCTURE, "%" PRIu64 " %s its last tensor",
                    size, size == 1 ? "byte follows" : "bytes follow");
    if (!appended)
        r->doubt = evidence ? "the file's line ends may have been converted, and it has no checksum"
                            : SD_DOUBT_OVERWRITTEN;
    return status;
}

static sd_status note_wrong_size(reader *r, uint64_t covered, sd_error *err)
{
    sd_conversion conversion;
    sd_status status = sd_safetensors_judge_line_ends(&conversion, r, covered, err);
    if (status != SD_OK)
        return status;
    if (conversion.evidence != SD_EVIDENCE_CERTAIN)
        return (conversion.added_returns ? note_excess : note_missing)(r, covered,
                                                                       conversion.evidence, err);
    sd_salvage_note_conversion(r->checkpoint, r->source, conversion);
    r->doubt = SD_DOUBT_CONVERTED;
    return SD_OK;
}

static bool has_lost_entry(const reader *r)
{
    for (size_t i = 0; i < r->members.count; i++) {
        if (r->members.items[i].loss)
            return true;
    }
    return false;
}

sd_status sd_safetensors_salvage_data(reader *r, sd_error *err)
{
    bool overlap = false;
    if (!settle_overlaps(&overlap, r))
        return sd_fail_memory(err);
    uint64_t size = r->source->size - r->data_start;
    uint64_t covered = 0;
    uint64_t holes = 0;
    for (size_t i = 0; i < r->members.count; i++) {
        const member *m = &r->members.items[i];
        if (m->loss)
            continue;
        holes += sd_min(sd_max(m->begin, covered), size) - sd_min(covered, size);
        covered = sd_max(covered, m->end);
    }
    bool explained = overlap || has_lost_entry(r);
    if (explained)
        sd_salvage_note(r->checkpoint, r->source, SD_DAMAGE_STRUCTURE,
                        "its header describes a tensor wrongly");
    else if (holes > 0)
        sd_salvage_note(r->checkpoint, r->source, SD_DAMAGE_LOST,
                        "%" PRIu64 " bytes of data, which its header gives to no tensor", holes);
    /* The wrong entry may be the last one. */
    if (covered == size || (covered < size && holes == 0 && (explained || r->lacks_entries)))
        return SD_OK;
    return note_wrong_size(r, covered, err);
}
