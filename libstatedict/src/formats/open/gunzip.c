/* gzip can only be read from its start, so its content is unpacked into a temporary file. The
 * same serves for zlib, in which joblib compresses its pickles. */
#include "checkpoint/budget.h"
#include "formats/open/parts.h"
#include "io/spool.h"

#include <zlib.h>

enum { INPUT_SIZE = 32 << 10, WITH_EITHER_HEADER = 32 };

typedef struct unpacker {
    const sd_source *source;
    uint64_t offset;
    z_stream stream;
    bool ended; /* at the end of a member; pigz, bgzip and cat make files of several */
    uint8_t input[INPUT_SIZE];
} unpacker;

/* Its header has only two bytes, which other files can begin with too. */
static bool is_zlib_of_pickle(sd_text head)
{
    char start[16];
    z_stream stream = {.next_in = (Bytef *)head.data,
                       .avail_in = (uInt)head.size,
                       .next_out = (Bytef *)start,
                       .avail_out = sizeof start};
    if (!sd_text_starts(head, sd_text_of("x")) || sd_format_of_head(head, INT64_MAX) ||
        inflateInit(&stream) != Z_OK)
        return false;
    inflate(&stream, Z_NO_FLUSH);
    inflateEnd(&stream);
    sd_text content = {start, sizeof start - stream.avail_out};
    return sd_format_of_head(content, INT64_MAX) == &sd_pickle_format;
}

const char *sd_compression_of(sd_text head)
{
    if (sd_text_starts(head, sd_text_of("\x1f\x8b\x08")))
        return "gzip";
    return is_zlib_of_pickle(head) ? "zlib" : NULL;
}

static sd_status refill(unpacker *u, sd_error *err)
{
    size_t size = sd_min(u->source->size - u->offset, sizeof u->input);
    u->stream.next_in = u->input;
    u->stream.avail_in = (uInt)size;
    u->offset += size;
    return sd_source_read(u->source, u->offset - size, u->input, size, err);
}

static sd_status inflate_some(unpacker *u, sd_error *err)
{
    /* Zeros after a member are padding. */
    for (; u->ended && u->stream.avail_in > 0 && *u->stream.next_in == 0; u->stream.avail_in--)
        u->stream.next_in++;
    if (u->ended && u->stream.avail_in == 0)
        return SD_OK;
    if (u->ended)
        inflateReset(&u->stream);
    int code = inflate(&u->stream, Z_NO_FLUSH);
    u->ended = code == Z_STREAM_END;
    if (code == Z_OK || code == Z_STREAM_END)
        return SD_OK;
    if (code == Z_MEM_ERROR)
        return sd_fail_memory(err);
    if (code == Z_BUF_ERROR)
        return sd_fail_damaged(err, u->source->name,
                               "cut off: its gzip stream has no end, as after an interrupted "
                               "download");
    return sd_fail_damaged(err, u->source->name, "damaged: its gzip stream cannot be unpacked (%s)",
                           u->stream.msg ? u->stream.msg : "unknown cause");
}

/* Fills the block, unless the content ends first. */
static sd_status unpack_block(unpacker *u, uint8_t *block, size_t *size, sd_error *err)
{
    sd_status status = SD_OK;
    u->stream.next_out = block;
    u->stream.avail_out = SD_BLOCK_SIZE;
    while (status == SD_OK && u->stream.avail_out > 0) {
        if (u->stream.avail_in == 0)
            status = refill(u, err);
        if (status != SD_OK || (u->ended && u->stream.avail_in == 0))
            break;
        status = inflate_some(u, err);
    }
    *size = SD_BLOCK_SIZE - u->stream.avail_out;
    return status;
}

sd_status sd_gunzip(sd_source **out, const sd_checkpoint *checkpoint, const sd_source *source,
                    sd_error *err)
{
    unpacker u = {.source = source};
    if (inflateInit2(&u.stream, WITH_EITHER_HEADER + MAX_WBITS) != Z_OK)
        return sd_fail_memory(err);
    sd_spool spool = sd_spool_start(source->name, err);
    for (size_t size = SD_BLOCK_SIZE; size == SD_BLOCK_SIZE && spool.status == SD_OK;) {
        spool.status = unpack_block(&u, spool.block, &size, err);
        /* The start is enough to say what some other, perhaps huge, file is. */
        sd_text head = {(const char *)spool.block, sd_min(size, SD_HEAD_SIZE)};
        if (spool.status == SD_OK && spool.size == 0 && !sd_compression_of(head) &&
            !sd_format_of_head(head, INT64_MAX))
            spool.status = sd_fail_foreign(err, source->name, head);
        if (spool.status == SD_OK)
            spool.status = sd_check_inflation(checkpoint, source, spool.size + size, err);
        sd_spool_add(&spool, size);
    }
    inflateEnd(&u.stream);
    return sd_spool_finish(out, &spool, !checkpoint->options.no_mapping);
}
