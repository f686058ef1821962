/* A thread takes the queue that has rested longest, reads into its stage, starts the transfer and
 * puts it back without waiting. With two queues for each thread, one is in flight while the other
 * is being filled. Each is opened on first use, so the threads share that work too. */
#include "device/upload.h"

#include "base/checksum.h"
#include "base/pieces.h"

enum {
    MAX_THREADS = 16, /* these read the page cache as fast as PCIe 5 carries it */
    MAX_QUEUES = 2 * MAX_THREADS,
    BYTES_PER_THREAD = 32 << 20, /* pinning costs more than copying, so small loads pin little */
};

typedef struct uploader {
    sd_upload *uploads;
    sd_work *work;
    sd_pieces pieces;
    sd_sum *sums; /* by task */
    sd_queue queues[MAX_QUEUES];
    pthread_mutex_t lock;
    sd_queue *resting[MAX_QUEUES]; /* a ring that is never empty */
    size_t taken;
    size_t returned;
} uploader;

static sd_queue *take_queue(uploader *u)
{
    pthread_mutex_lock(&u->lock);
    sd_queue *oldest = u->resting[u->taken++ % MAX_QUEUES];
    pthread_mutex_unlock(&u->lock);
    return oldest;
}

static void return_queue(uploader *u, sd_queue *used)
{
    pthread_mutex_lock(&u->lock);
    u->resting[u->returned++ % MAX_QUEUES] = used;
    pthread_mutex_unlock(&u->lock);
}

/* Block by block, so that the CRC finds the bytes in the cache. */
static sd_status fill_stage(uint8_t *buffer, sd_cursor *cursor, uint64_t offset, size_t size,
                            sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t done = 0; done < size && status == SD_OK; done += SD_BLOCK_SIZE)
        status = sd_cursor_read(cursor, offset + done, buffer + done,
                                sd_min(size - done, SD_BLOCK_SIZE), err);
    return status;
}

static sd_status upload_piece(void *context, size_t task, void *scratch, sd_error *err)
{
    (void)scratch;
    uploader *u = context;
    sd_piece piece = sd_pieces_at(&u->pieces, task);
    const sd_upload *upload = &u->uploads[piece.item];
    sd_bytes *bytes = upload->storage->bytes;
    sd_cursor cursor = {.bytes = bytes, .sum = bytes->has_crc ? &u->sums[task] : NULL};
    sd_status status = SD_OK;
    for (uint64_t at = piece.start; at < piece.end && status == SD_OK; at += SD_STAGE_SIZE) {
        size_t size = sd_min(piece.end - at, SD_STAGE_SIZE);
        sd_queue *own = take_queue(u);
        status = own->stream ? sd_queue_wait(own, err)
                             : sd_queue_open(own, &upload->target->device, err);
        if (status == SD_OK)
            status = fill_stage(own->stage, &cursor, at, size, err);
        if (status == SD_OK && cursor.bytes->big_endian)
            sd_swap_bytes(own->stage, size, upload->storage->swap_width);
        if (status == SD_OK)
            own->ops->upload(own->stream, upload->target->data + at, own->stage, size);
        else
            sd_queue_close(own);
        return_queue(u, own);
        if (status == SD_OK)
            status = sd_work_advance(u->work, size, err);
    }
    sd_cursor_close(&cursor);
    return status;
}

static sd_status run_ring(uploader *u, size_t threads, sd_error *err)
{
    for (size_t i = 0; i < 2 * threads; i++)
        return_queue(u, &u->queues[i]);
    size_t allowed = u->work->options.threads;
    u->work->options.threads = threads;
    sd_status status = sd_work_run(u->work, u->pieces.tasks, upload_piece, u, 0, err);
    u->work->options.threads = allowed;
    for (size_t i = 0; i < 2 * threads; i++) {
        if (status == SD_OK && u->queues[i].stream)
            status = sd_queue_wait(&u->queues[i], err);
        sd_queue_close(&u->queues[i]);
    }
    return status;
}

sd_status sd_upload_all(sd_upload *uploads, size_t count, sd_work *work, sd_error *err)
{
    uploader u = {.uploads = uploads, .work = work, .lock = PTHREAD_MUTEX_INITIALIZER};
    bool ok = true;
    for (size_t i = 0; i < count && ok; i++) {
        const sd_bytes *bytes = uploads[i].storage->bytes;
        ok = sd_pieces_add(&u.pieces, bytes->size, !bytes->sequential);
        work->task_memory = sd_max(work->task_memory, bytes->read_memory);
    }
    size_t threads =
        sd_min(sd_min(work->options.threads, MAX_THREADS), u.pieces.bytes / BYTES_PER_THREAD + 1);
    u.sums = ok ? calloc(u.pieces.tasks + 1, sizeof *u.sums) : NULL;
    sd_status status = u.sums ? run_ring(&u, threads, err) : sd_fail_memory(err);
    for (size_t task = 0; task < u.pieces.tasks && status == SD_OK; task++) {
        sd_piece piece = sd_pieces_at(&u.pieces, task);
        sd_sum sum = {.crc = piece.start ? uploads[piece.item].crc : 0};
        sd_sum_join(&sum, u.sums[task]);
        uploads[piece.item].crc = sum.crc;
    }
    free(u.sums);
    free(u.pieces.items.items);
    return status;
}
