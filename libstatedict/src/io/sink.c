#include "io/sink.h"

#include "io/held_file.h"

enum {
    SMALL_SIZE = 128 << 10, /* below this, a system call of its own costs more than a copy */
    STREAM_PIECE_SIZE = 1 << 20,
    PIECES_PER_ROUND = 256,
    KERNEL_STRIDE = 64 << 10,
};

sd_sink sd_sink_start(int fd, const char *name, sd_work *work, sd_error *err)
{
    sd_sink sink = {.fd = fd, .name = name, .work = work, .err = err};
    sink.buffer = malloc(SD_SINK_BUFFER);
    if (!sink.buffer)
        sink.status = sd_fail_memory(err);
    return sink;
}

void sd_sink_fail(sd_sink *sink, sd_status status)
{
    if (sink->status == SD_OK)
        sink->status = status;
}

static sd_status write_at(const sd_sink *sink, uint64_t offset, const void *data, size_t size,
                          sd_error *err)
{
    if (sink->patched)
        return sd_held_write(sink->patched, offset, data, size, false, err);
    int code = sd_os_write_at(sink->fd, offset, data, size);
    return code ? sd_fail_system(err, sink->name, "write", code) : SD_OK;
}

static void flush(sd_sink *sink)
{
    if (sink->status == SD_OK)
        sink->status = write_at(sink, sink->position - sink->buffered, sink->buffer, sink->buffered,
                                sink->err);
    sink->buffered = 0;
}

/* Room in the buffer for the next size bytes; NULL after a failure. */
static uint8_t *reserve(sd_sink *sink, size_t size)
{
    if (size > SD_SINK_BUFFER - sink->buffered)
        flush(sink);
    if (sink->status != SD_OK)
        return NULL;
    sink->buffered += size;
    sink->position += size;
    return sink->buffer + sink->buffered - size;
}

void sd_sink_add_in_parts(sd_sink *sink, const void *data, size_t size)
{
    for (size_t done = 0; done < size; done += SD_SINK_BUFFER) {
        size_t part = sd_min(size - done, SD_SINK_BUFFER);
        uint8_t *room = reserve(sink, part);
        if (!room)
            return;
        memcpy(room, (const char *)data + done, part);
    }
}

void sd_sink_add_buffer(sd_sink *sink, const sd_buffer *buffer)
{
    if (buffer->failed && sink->status == SD_OK)
        sink->status = sd_fail_memory(sink->err);
    sd_sink_add(sink, buffer->data, buffer->size);
}

typedef struct sums {
    sd_sum read;
    sd_sum swapped; /* only if bytes are swapped */
    sd_sum origin;  /* only if they mirror one */
} sums;

typedef struct transfer {
    sd_sink *sink;
    sd_bytes *bytes;
    size_t swap_width;
    bool needs_crc;
    sums crc;
    uint64_t start; /* of the current round of pieces, within bytes */
    uint64_t piece_size;
    sums pieces[PIECES_PER_ROUND];
} transfer;

static sd_status read_block(const transfer *job, sd_cursor *cursor, uint64_t offset, void *block,
                            size_t size, sums *crc, sd_error *err)
{
    cursor->sum = job->needs_crc ? &crc->read : NULL;
    cursor->origin_sum = job->bytes->mirrors_origin ? &crc->origin : NULL;
    sd_status status = sd_cursor_read(cursor, offset, block, size, err);
    if (status != SD_OK)
        return status;
    sd_swap_bytes(block, size, job->swap_width);
    if (job->swap_width > 1)
        crc->swapped = (sd_sum){sd_crc(crc->swapped.crc, block, size), crc->swapped.size + size};
    return sd_work_advance(job->sink->work, size, err);
}

static void copy_through_buffer(transfer *job)
{
    sd_sink *sink = job->sink;
    uint8_t *room = reserve(sink, job->bytes->size);
    sd_cursor cursor = {.bytes = job->bytes, .window = &sink->window};
    if (room)
        sink->status = read_block(job, &cursor, 0, room, job->bytes->size, &job->crc, sink->err);
    sd_cursor_close(&cursor);
}

static sd_status stream_piece(void *context, size_t index, void *block, sd_error *err)
{
    transfer *job = context;
    uint64_t offset = job->start + index * job->piece_size;
    uint64_t end = sd_min(offset + job->piece_size, job->bytes->size);
    sd_cursor cursor = {.bytes = job->bytes};
    sd_status status = SD_OK;
    job->pieces[index] = (sums){0};
    for (; offset < end && status == SD_OK; offset += SD_BLOCK_SIZE) {
        size_t size = sd_min(end - offset, SD_BLOCK_SIZE);
        status = read_block(job, &cursor, offset, block, size, &job->pieces[index], err);
        if (status == SD_OK)
            status = write_at(job->sink, job->sink->position + offset, block, size, err);
    }
    sd_cursor_close(&cursor);
    return status;
}

/* Copies from job->start on. While one thread writes, the others read, convert and checksum. */
static void copy_on_threads(transfer *job)
{
    sd_sink *sink = job->sink;
    uint64_t size = job->bytes->size;
    /* Bytes that are collected ahead would waste that work on small pieces. */
    job->piece_size =
        job->bytes->sequential
            ? size
            : sd_max(STREAM_PIECE_SIZE, job->bytes->read_memory & -(size_t)STREAM_PIECE_SIZE);
    sink->work->task_memory = job->bytes->read_memory;
    while (job->start < size && sink->status == SD_OK) {
        size_t count = sd_min((size - job->start - 1) / job->piece_size + 1, PIECES_PER_ROUND);
        sink->status = sd_work_run(sink->work, count, stream_piece, job, SD_BLOCK_SIZE, sink->err);
        for (size_t i = 0; i < count && sink->status == SD_OK; i++) {
            sd_sum_join(&job->crc.read, job->pieces[i].read);
            sd_sum_join(&job->crc.swapped, job->pieces[i].swapped);
            sd_sum_join(&job->crc.origin, job->pieces[i].origin);
            job->start += sd_min(job->piece_size, size - job->start);
        }
    }
}

/* Stops quietly where the kernel will not go on (another file system, an error): the plain copy
 * then takes over, and reports any real failure with the right file's name. */
static void copy_in_kernel(transfer *job)
{
    sd_sink *sink = job->sink;
    const sd_bytes *bytes = job->bytes;
    while (job->start < bytes->size && sink->status == SD_OK && !sink->no_kernel_copy) {
        uint64_t to = sink->position + job->start;
        /* File systems share only whole blocks, so the odd head goes alone. The kernel copies the
         * rest in strides, and a quarter faster if each fills one large page of the output. */
        size_t head = -to % (to % SD_FILE_BLOCK ? SD_FILE_BLOCK : KERNEL_STRIDE);
        size_t size = sd_min(bytes->size - job->start, head ? head : 8 * SD_PIECE_SIZE);
        size_t copied =
            sd_os_copy_range(bytes->source->fd, bytes->offset + job->start, sink->fd, to, size);
        sink->no_kernel_copy = copied == 0;
        job->start += copied;
        sink->status = sd_work_advance(sink->work, copied, sink->err);
    }
}

/* Each input is checked when the copying turns away from it, so after its last read. */
static void turn_to_source(sd_sink *sink, const sd_source *source)
{
    if (sink->last_source && sink->last_source != source && sink->status == SD_OK)
        sink->status = sd_source_check_unchanged(sink->last_source, sink->err);
    sink->last_source = source;
}

void sd_sink_add_bytes(sd_sink *sink, sd_bytes *bytes, size_t swap_width, uint32_t *crc)
{
    turn_to_source(sink, bytes->source);
    if (sink->status == SD_OK && bytes->origin && !bytes->mirrors_origin)
        sink->status = sd_bytes_verify(bytes->origin, sink->work, sink->err);
    if (sink->status == SD_OK && bytes->ops && bytes->ops->verify_inputs)
        sink->status = bytes->ops->verify_inputs(bytes, sink->work, sink->err);
    bool verbatim = !bytes->ops && swap_width <= 1 && bytes->has_crc == (crc != NULL);
    transfer job;
    job.sink = sink;
    job.bytes = bytes;
    job.swap_width = swap_width;
    job.needs_crc = !verbatim && (crc || bytes->has_crc);
    job.crc = (sums){0};
    job.start = 0;
    if (bytes->size < SMALL_SIZE) {
        copy_through_buffer(&job);
    } else {
        flush(sink);
        if (verbatim && bytes->source->fd >= 0)
            copy_in_kernel(&job);
        copy_on_threads(&job);
        sink->position += bytes->size;
    }
    if (sink->status == SD_OK && bytes->mirrors_origin)
        sink->status = sd_bytes_accept(bytes->origin, job.crc.origin.crc, sink->err);
    if (sink->status == SD_OK && !verbatim)
        sink->status = sd_bytes_accept(bytes, job.crc.read.crc, sink->err);
    if (crc)
        *crc = verbatim ? bytes->crc : swap_width > 1 ? job.crc.swapped.crc : job.crc.read.crc;
}

sd_status sd_sink_finish(sd_sink *sink)
{
    flush(sink);
    turn_to_source(sink, NULL);
    sd_window_free(&sink->window);
    free(sink->buffer);
    sink->buffer = NULL;
    return sink->status;
}
