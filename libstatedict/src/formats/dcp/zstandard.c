#include "checkpoint/budget.h"
#include "formats/dcp/dcp.h"

#include <zstd.h>

sd_status sd_dcp_unpack(sd_spool *spool, const sd_checkpoint *checkpoint, const sd_source *packed)
{
    ZSTD_DCtx *unpacker = ZSTD_createDCtx();
    void *block = malloc(SD_BLOCK_SIZE);
    ZSTD_inBuffer input = {block, 0, 0};
    uint64_t start = spool->size;
    uint64_t offset = 0;
    size_t wanted = 1; /* 0 at the end of a frame */
    sd_status status = unpacker && block ? SD_OK : sd_fail_memory(spool->err);
    for (bool is_full = false; status == SD_OK && ((is_full && wanted) || input.pos < input.size ||
                                                   offset < packed->size);) {
        if (input.pos == input.size) {
            input = (ZSTD_inBuffer){block, sd_min(packed->size - offset, SD_BLOCK_SIZE), 0};
            status = sd_source_read(packed, offset, block, input.size, spool->err);
            offset += input.size;
        }
        ZSTD_outBuffer output = {spool->block, SD_BLOCK_SIZE, 0};
        if (status != SD_OK ||
            ZSTD_isError(wanted = ZSTD_decompressStream(unpacker, &output, &input)))
            break;
        is_full = output.pos == output.size;
        sd_spool_add(spool, output.pos);
        status = spool->status
                     ? spool->status
                     : sd_check_inflation(checkpoint, packed, spool->size - start, spool->err);
    }
    ZSTD_freeDCtx(unpacker);
    free(block);
    if (status == SD_OK && wanted != 0)
        return sd_fail_damaged(spool->err, packed->name,
                               "damaged: a compressed item cannot be unpacked: %s",
                               ZSTD_isError(wanted) ? ZSTD_getErrorName(wanted) : "it is cut off");
    return status == SD_OK ? sd_source_check_unchanged(packed, spool->err) : status;
}
