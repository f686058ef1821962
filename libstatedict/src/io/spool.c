#include "io/spool.h"

#include "io/bytes.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

sd_spool sd_spool_start(const char *name, sd_error *err)
{
    sd_spool spool = {.name = name, .err = err, .fd = -1, .block = malloc(SD_BLOCK_SIZE)};
    spool.status = spool.block ? sd_scratch_file(&spool.fd, err) : sd_fail_memory(err);
    return spool;
}

void sd_spool_add(sd_spool *spool, size_t size)
{
    int code = spool->status == SD_OK ? sd_write_at(spool->fd, spool->size, spool->block, size) : 0;
    spool->size += size;
    if (code != 0) {
        spool->status = sd_fail_system(spool->err, spool->name, "copy to a temporary file", code);
        sd_advise(spool->err, "Set TMPDIR to a folder that has room.");
    }
}

void sd_spool_drain(sd_spool *spool, int fd)
{
    while (spool->status == SD_OK) {
        ssize_t count = read(fd, spool->block, SD_BLOCK_SIZE);
        if (count == 0)
            return;
        if (count > 0)
            sd_spool_add(spool, (size_t)count);
        else if (errno == EAGAIN) /* the program that started us may have set O_NONBLOCK */
            poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1);
        else if (errno != EINTR)
            spool->status = sd_fail_system(spool->err, spool->name, "read", errno);
    }
}

sd_status sd_spool_finish(sd_source **out, sd_spool *spool, bool map)
{
    *out = NULL;
    free(spool->block);
    if (spool->status == SD_OK)
        return sd_source_adopt(out, spool->name, spool->fd, map, spool->err);
    if (spool->fd >= 0)
        close(spool->fd);
    return spool->status;
}
