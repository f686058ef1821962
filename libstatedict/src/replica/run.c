#include "replica/findings.h"

#include <openssl/evp.h>

void *sd_run_allocate(sd_run *run, size_t count, size_t size)
{
    void *memory = calloc(sd_max(count, 1), size);
    if (!memory)
        sd_keep(run, sd_fail_memory(sd_run_error(run)));
    return memory;
}

void sd_run_advance(sd_run *run, uint64_t bytes)
{
    sd_keep(run, sd_work_advance(&run->work, bytes, sd_run_error(run)));
}

sd_part_hash sd_digest_of(sd_run *run, const void *data, size_t size)
{
    sd_part_hash digest = {0};
    if (!EVP_Digest(data, size, digest.bytes, NULL, EVP_sha256(), NULL))
        sd_keep(run,
                sd_fail(sd_run_error(run), SD_ERR_MEMORY, "libcrypto could not compute a SHA-256"));
    return digest;
}

void sd_wait_for(sd_run *run, sd_replica *replica)
{
    sd_error err;
    sd_status status = sd_queue_wait(&replica->model.queue, &err);
    if (status != SD_OK && sd_error_cause(&err) == SD_CAUSE_HANG)
        sd_find_hang(run, replica);
    if (status != SD_OK && run->status == SD_OK)
        run->error = err;
    sd_keep(run, status);
    replica->sender = SD_NOBODY;
}

void sd_wait_for_all(sd_run *run)
{
    SD_FOR_LOCAL (replica, run)
        sd_wait_for(run, replica);
}

void sd_fetch(sd_run *run, sd_replica *replica, void *host, const void *from, size_t size)
{
    memset(host, SD_SENTINEL, size);
    if (sd_queue_read(&replica->model.queue, host, from, size, NULL) != SD_OK)
        sd_wait_for(run, replica);
}

void sd_deliver(sd_run *run, sd_replica *replica, void *to, const void *host, void *echo,
                size_t size)
{
    const sd_queue *queue = &replica->model.queue;
    queue->ops->fill(queue->stream, to, SD_SENTINEL, size);
    sd_queue_write(queue, to, host, size);
    sd_fetch(run, replica, echo, to, size);
    if (!sd_same_bits(echo, host, size))
        sd_find_bad_copy(run, replica, SD_NOBODY, echo, size);
}

void sd_release_scratch(sd_run *run)
{
    sd_wait_for_all(run);
    SD_FOR_LOCAL (replica, run) {
        sd_device_release(&replica->model.queue.device, replica->scratch);
        replica->scratch = NULL;
    }
}
