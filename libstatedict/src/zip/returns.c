/* A CRC is linear. A CR before one LF changes the record's CRC by a value of its own, which each
 * later CR moves on by one byte. So a choice is tested without reading the data again. */
#include "zip/returns.h"

enum {
    MOST_CHOICES = 1 << 22,
    MOST_LINE_ENDS = 1 << 20,
    MOST_STEPS = 1 << 29,
    STEPS_PER_LINE_END = 64,
};

typedef struct line_end {
    uint64_t offset;
    uint32_t change;
} line_end;

/* One of the CRs in the choice that is being tried. */
typedef struct level {
    size_t line;
    uint32_t before; /* the change by the CRs before it */
} level;

typedef struct searcher {
    sd_return_search *search;
    SD_VECTOR(line_end) lines;
    uint64_t missing;
    uint32_t crc; /* of the bytes as they are */
} searcher;

static bool has_too_many_choices(uint64_t lines, uint64_t missing)
{
    uint64_t choices = 1;
    for (uint64_t i = 0; lines >= missing && i < sd_min(missing, lines - missing); i++) {
        choices = choices * (lines - i) / (i + 1);
        if (choices > MOST_CHOICES)
            return true;
    }
    return lines > MOST_LINE_ENDS;
}

static bool add_block(searcher *s, const char *block, size_t size, uint64_t offset)
{
    const char *done = block;
    const char *end = block + size;
    for (const char *lf = block; (lf = memchr(lf, '\n', (size_t)(end - lf))); done = lf++) {
        s->crc = sd_crc(s->crc, done, (size_t)(lf - done));
        line_end line = {offset + (uint64_t)(lf - block), s->crc ^ sd_crc(s->crc, "\r", 1)};
        if (!SD_PUSH(&s->lines, line))
            return false;
    }
    s->crc = sd_crc(s->crc, done, (size_t)(end - done));
    return true;
}

/* Stops early if there are too many choices. */
static sd_status list_line_ends(searcher *s, sd_bytes *bytes, sd_error *err)
{
    char *block = malloc(sd_min(bytes->size, SD_BLOCK_SIZE) + 1);
    sd_status status = block ? SD_OK : sd_fail_memory(err);
    for (uint64_t at = 0; at < bytes->size && status == SD_OK; at += SD_BLOCK_SIZE) {
        size_t size = sd_min(bytes->size - at, SD_BLOCK_SIZE);
        status = sd_bytes_read(bytes, at, block, size, err);
        if (status == SD_OK && !add_block(s, block, size, at))
            status = sd_fail_memory(err);
        if (has_too_many_choices(s->lines.count, s->missing))
            break;
    }
    free(block);
    return status;
}

static uint32_t moved_on(uint32_t change)
{
    return (uint32_t)get_crc_table()[change & 0xFF] ^ (change >> 8);
}

static bool keep_choice(searcher *s, const level *levels)
{
    bool ok = true;
    for (size_t i = 0; i < s->missing && ok; i++)
        ok = SD_PUSH(&s->search->places, s->lines.items[levels[i].line].offset);
    return ok;
}

/* False if memory ran out. */
static bool try_choices(sd_search_result *result, searcher *s, level *levels, uint32_t wanted)
{
    size_t matches = 0;
    size_t depth = 0;
    while (matches < 2 && ++s->search->steps < MOST_STEPS) {
        level *at = &levels[depth];
        if (!s->lines.items || at->line + (s->missing - depth) > s->lines.count) {
            if (depth == 0) {
                *result = matches ? SD_SEARCH_FOUND : SD_SEARCH_DISPROVED;
                break;
            }
            levels[--depth].line++;
            continue;
        }
        uint32_t change = at->before ^ s->lines.items[at->line].change;
        if (depth + 1 < s->missing) {
            levels[++depth] = (level){at->line + 1, moved_on(change)};
            continue;
        }
        if (change == wanted && ++matches == 1 && !keep_choice(s, levels))
            return false;
        at->line++;
    }
    return true;
}

static bool search_lines(sd_search_result *result, searcher *s, const sd_bytes *bytes)
{
    if (s->lines.count < s->missing) {
        *result = SD_SEARCH_DISPROVED;
        return true;
    }
    s->search->steps += STEPS_PER_LINE_END * s->lines.count;
    for (size_t i = 0; i < s->lines.count; i++) {
        line_end *line = &s->lines.items[i];
        line->change =
            (uint32_t)crc32_combine(line->change, 0, (z_off_t)(bytes->size - line->offset));
    }
    level *levels = calloc(s->missing + 1, sizeof *levels);
    bool ok = levels && try_choices(result, s, levels, s->crc ^ bytes->crc);
    free(levels);
    return ok;
}

sd_status sd_find_returns(sd_search_result *result, sd_return_search *search, sd_bytes *bytes,
                          uint64_t missing, sd_error *err)
{
    *result = SD_SEARCH_OPEN;
    if (search->steps >= MOST_STEPS)
        return SD_OK;
    searcher s = {.search = search, .missing = missing};
    sd_status status = list_line_ends(&s, bytes, err);
    if (status == SD_OK && !has_too_many_choices(s.lines.count, missing) &&
        !search_lines(result, &s, bytes))
        status = sd_fail_memory(err);
    free(s.lines.items);
    return status;
}

sd_status sd_unpacks_to(bool *matches, sd_text packed, void *output, size_t size, uint32_t crc,
                        sd_error *err)
{
    struct libdeflate_decompressor *unpacker = libdeflate_alloc_decompressor();
    if (!unpacker)
        return sd_fail_memory(err);
    *matches = libdeflate_deflate_decompress(unpacker, packed.data, packed.size, output, size,
                                             NULL) == LIBDEFLATE_SUCCESS &&
               sd_crc(0, output, size) == crc;
    libdeflate_free_decompressor(unpacker);
    return SD_OK;
}

/* Each choice has to be unpacked, so only a single CR is sought. It moves along the data. */
sd_status sd_find_return_in_deflated(sd_search_result *result, sd_return_search *search,
                                     sd_bytes *bytes, uint64_t size, sd_error *err)
{
    *result = SD_SEARCH_OPEN;
    if (sd_max(size, bytes->size) > SD_LARGEST_MENDED_DEFLATE || search->steps >= MOST_STEPS)
        return SD_OK;
    sd_text packed = {NULL, bytes->size + 1};
    char *data = malloc(packed.size + size);
    sd_status status =
        data ? sd_bytes_read(bytes, 0, data + 1, bytes->size, err) : sd_fail_memory(err);
    packed.data = data;
    bool matches = false;
    for (size_t at = 0; at < bytes->size && status == SD_OK && search->steps < MOST_STEPS; at++) {
        if (data[at + 1] == '\n') {
            data[at] = '\r';
            search->steps += size + packed.size + STEPS_PER_LINE_END;
            status = sd_unpacks_to(&matches, packed, data + packed.size, size, bytes->crc, err);
        }
        if (matches) {
            *result = SD_SEARCH_FOUND;
            status = SD_PUSH(&search->places, at) ? SD_OK : sd_fail_memory(err);
            break;
        }
        data[at] = data[at + 1];
    }
    free(data);
    return status;
}
