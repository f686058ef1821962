/* Streams, whose work is done only when someone waits for it, and the copies that they carry. */
#include "machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct work {
    struct work *next;
    int peer;
    void (*run)(void *);
    void (*discard)(void *);
    void *closure;
} work;

struct CUstream_st {
    struct CUstream_st *next;
    int gpu;
    work *first;
    work **end;
    unsigned kinds; /* a bit for each work_kind that is pending */
    bool hangs;
};

static cudaStream_t streams;
static uint64_t work_done[DOUBLE_MAX_GPUS];
static cudaError_t failures[DOUBLE_MAX_GPUS];

static cudaStream_t *link_to(cudaStream_t stream, const char *call)
{
    cudaStream_t *link = &streams;
    while (*link && *link != stream)
        link = &(*link)->next;
    if (!*link)
        double_refuse("%s is given the default stream, or one that does not exist", call);
    return link;
}

static bool is_hung(int gpu)
{
    for (cudaStream_t stream = streams; stream; stream = stream->next) {
        if (stream->hangs && (gpu < 0 || stream->gpu == gpu))
            return true;
    }
    return false;
}

bool has_hung(void)
{
    return is_hung(-1);
}

void refuse_if_hung(int gpu, const char *call)
{
    if (is_hung(gpu))
        double_refuse("%s would wait for ever", call);
}

int require_stream(cudaStream_t stream, const char *call)
{
    int gpu = (*link_to(stream, call))->gpu;
    if (gpu != current_gpu(call))
        double_refuse("%s on GPU %d is given a stream of GPU %d", call, current_gpu(call), gpu);
    return gpu;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    if (flags != cudaStreamNonBlocking)
        double_refuse("a stream would wait for the caller's default stream");
    lock_machine();
    struct CUstream_st made = {.next = streams, .gpu = current_gpu(__func__)};
    *stream = streams = duplicate(&made, sizeof made);
    streams->end = &streams->first;
    counters.streams++;
    count_resources(1);
    unlock_machine();
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    lock_machine();
    require_stream(stream, __func__);
    if (stream->first)
        double_refuse("a stream is destroyed with work pending");
    *link_to(stream, __func__) = stream->next;
    free(stream);
    count_resources(-1);
    unlock_machine();
    return cudaSuccess;
}

static void note_in_flight(unsigned *most, work_kind kind)
{
    unsigned count = 0;
    for (cudaStream_t stream = streams; stream; stream = stream->next)
        count += stream->kinds >> kind & 1;
    *most = count > *most ? count : *most;
}

void enqueue(cudaStream_t stream, work_kind kind, int peer, void (*run)(void *),
             void (*discard)(void *), void *closure)
{
    work *added = duplicate(&(work){NULL, peer, run, discard, closure}, sizeof *added);
    *stream->end = added;
    stream->end = &added->next;
    stream->kinds |= 1U << kind;
    note_in_flight(&counters.uploads_in_flight, WORK_PINNED_UPLOAD);
    note_in_flight(&counters.kernels_in_flight, WORK_KERNEL);
}

static void finish_stream(cudaStream_t stream)
{
    int gpu = stream->gpu;
    if (!stream->first)
        return;
    map_memory(gpu, true);
    for (work *item; (item = stream->first); free(item)) {
        stream->hangs |= !item->run || is_set_for("DOUBLE_HANG", gpu, ++work_done[gpu]);
        if (stream->hangs)
            break;
        stream->first = item->next;
        if (is_set_for("DOUBLE_ECC", gpu, work_done[gpu]))
            failures[gpu] = cudaErrorECCUncorrectable;
        if (item->peer >= 0)
            map_memory(item->peer, true);
        if (failures[gpu] == cudaSuccess)
            item->run(item->closure);
        if (item->peer >= 0)
            map_memory(item->peer, false);
        item->discard(item->closure);
        stick_bit(gpu);
    }
    map_memory(gpu, false);
    if (!stream->hangs) {
        stream->end = &stream->first;
        stream->kinds = 0;
    }
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    lock_machine();
    int gpu = require_stream(stream, __func__);
    counters.waits++;
    finish_stream(stream);
    cudaError_t error = stream->hangs ? cudaErrorNotReady : failures[gpu];
    unlock_machine();
    return error;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    cudaError_t error = cudaStreamQuery(stream);
    if (error == cudaErrorNotReady)
        double_refuse("%s would wait for ever", __func__);
    return error;
}

cudaError_t cudaDeviceSynchronize(void)
{
    int gpu = current_gpu(__func__);
    lock_machine();
    for (cudaStream_t stream = streams; stream; stream = stream->next) {
        if (stream->gpu == gpu)
            finish_stream(stream);
    }
    refuse_if_hung(gpu, __func__);
    cudaError_t error = failures[gpu];
    unlock_machine();
    return error;
}

typedef struct copy {
    void *to;
    const void *from; /* NULL to fill with byte */
    size_t size;
    int byte;
} copy;

static void run_copy(void *closure)
{
    const copy *job = closure;
    if (job->from)
        memcpy(job->to, job->from, job->size);
    else
        memset(job->to, job->byte, job->size);
}

static void enqueue_copy(cudaStream_t stream, work_kind kind, int peer, copy job)
{
    enqueue(stream, kind, peer, run_copy, free, duplicate(&job, sizeof job));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    lock_machine();
    int gpu = require_stream(stream, __func__);
    bool up = kind == cudaMemcpyHostToDevice;
    bool down = kind == cudaMemcpyDeviceToHost;
    require_on(down ? -1 : gpu, to, size, __func__);
    require_on(up ? -1 : gpu, from, size, __func__);
    bool pinned = up && is_pinned(from, size);
    counters.pageable_copies += (up || down) && !is_pinned(up ? from : to, size);
    counters.uploaded += up ? size : 0;
    counters.uploaded_pinned += pinned ? size : 0;
    counters.downloaded += down ? size : 0;
    if (!up || !is_set_for("DOUBLE_DROP_UPLOADS", gpu, 0))
        enqueue_copy(stream, pinned ? WORK_PINNED_UPLOAD : WORK_COPY, -1,
                     (copy){to, from, size, 0});
    unlock_machine();
    return cudaSuccess;
}

static bool lists_link(const char *variable, int from, int to)
{
    const char *list = getenv(variable);
    char links[3][32];
    snprintf(links[0], sizeof *links, "%d>%d", from, to);
    snprintf(links[1], sizeof *links, "%d>*", from);
    snprintf(links[2], sizeof *links, "*>%d", to);
    return list && (strstr(list, links[0]) || strstr(list, links[1]) || strstr(list, links[2]) ||
                    strstr(list, "*>*"));
}

/* As on a real machine, only the direct way breaks: without peer access, copies go by the host. */
cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t size, cudaStream_t stream)
{
    lock_machine();
    int gpu = require_stream(stream, __func__);
    int sender = gpu_of_ordinal(from_device);
    int receiver = gpu_of_ordinal(to_device);
    if (sender == receiver || (gpu != sender && gpu != receiver))
        double_refuse("a stream of GPU %d copies from GPU %d to GPU %d", gpu, sender, receiver);
    require_on(sender, from, size, __func__);
    require_on(receiver, to, size, __func__);
    counters.peer_copied += size;
    bool direct = has_peer_access(sender, receiver);
    bool zeros = direct && lists_link("DOUBLE_ZERO", sender, receiver);
    if (direct && lists_link("DOUBLE_HANG_LINK", sender, receiver))
        enqueue(stream, WORK_COPY, -1, NULL, NULL, NULL);
    else if (!direct || !lists_link("DOUBLE_DROP", sender, receiver))
        enqueue_copy(stream, WORK_COPY, gpu == sender ? receiver : sender,
                     (copy){to, zeros ? NULL : from, size, 0});
    unlock_machine();
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int byte, size_t size, cudaStream_t stream)
{
    lock_machine();
    require_on(require_stream(stream, __func__), to, size, __func__);
    enqueue_copy(stream, WORK_COPY, -1, (copy){to, NULL, size, byte});
    unlock_machine();
    return cudaSuccess;
}

cudaError_t double_launch(cudaStream_t stream, void (*run)(void *closure),
                          void (*discard)(void *closure), void *closure)
{
    if (getenv("DOUBLE_NO_CODE")) {
        discard(closure);
        return cudaErrorNoKernelImageForDevice;
    }
    lock_machine();
    require_stream(stream, "a kernel");
    enqueue(stream, WORK_KERNEL, -1, run, discard, closure);
    unlock_machine();
    return cudaSuccess;
}
