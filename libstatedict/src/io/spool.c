#include "io/spool.h"

#include "io/bytes.h"
#include "io/output.h"

#include <stdlib.h>
#include <string.h>

sd_status sd_scratch_file(int *fd, sd_error *err)
{
    const char *folder = sd_os_setting("TMPDIR");
    if (!folder || !folder[0])
        folder = "/var/tmp";
    *fd = sd_os_create_unnamed(folder, true);
    if (*fd >= 0)
        return SD_OK;
    char *name = sd_temporary_name(folder);
    if (!name)
        return sd_fail_memory(err);
    int code = sd_os_open(fd, name, SD_OPEN_NEW_PRIVATE);
    if (code) {
        sd_error_fill_system(err, folder, "create a temporary file", code);
        sd_advise(err, "Set TMPDIR to a folder that has room and that you may write to.");
    } else {
        sd_os_remove(name);
    }
    free(name);
    return code ? SD_ERR_IO : SD_OK;
}

sd_spool sd_spool_start(const char *name, sd_error *err)
{
    sd_spool spool = {.name = name, .err = err, .fd = -1, .block = malloc(SD_BLOCK_SIZE)};
    spool.named = strcmp(name, "-") == 0 ? sd_os_fstat(0) : sd_os_stat(name);
    spool.status = spool.block ? sd_scratch_file(&spool.fd, err) : sd_fail_memory(err);
    return spool;
}

void sd_spool_add(sd_spool *spool, size_t size)
{
    int code =
        spool->status == SD_OK ? sd_os_write_at(spool->fd, spool->size, spool->block, size) : 0;
    spool->size += size;
    if (code != 0) {
        spool->status = sd_fail_system(spool->err, spool->name, "copy to a temporary file", code);
        sd_advise(spool->err, "Set TMPDIR to a folder that has room.");
    }
}

void sd_spool_drain(sd_spool *spool, int fd)
{
    for (size_t size = SD_BLOCK_SIZE; size > 0 && spool->status == SD_OK;) {
        size = SD_BLOCK_SIZE;
        int code = sd_os_read(fd, spool->block, &size);
        if (code)
            spool->status = sd_fail_system(spool->err, spool->name, "read", code);
        sd_spool_add(spool, size);
    }
}

sd_status sd_spool_finish(sd_source **out, sd_spool *spool, bool map)
{
    *out = NULL;
    free(spool->block);
    if (spool->status != SD_OK) {
        sd_os_close(&spool->fd);
        return spool->status;
    }
    sd_status status = sd_source_adopt(out, spool->name, spool->fd, map, spool->err);
    if (status == SD_OK)
        (*out)->named = spool->named;
    return status;
}
