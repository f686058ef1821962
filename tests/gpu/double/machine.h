/* A machine with several make-believe GPUs, on which the CUDA module's own code and kernels run.
 *
 * It is stricter than a real one. It aborts if a pointer, stream or cuBLAS handle is used on the
 * wrong device, or anything is left allocated at exit, or a call would wait for a GPU that hangs. A
 * device's memory is mapped only while that device works, so the host or another device's kernel
 * crashes on it. Work is put off until someone waits for it, so a missing wait gives wrong data.
 *
 * The environment sets the scene, and is read at each use:
 *
 *   DOUBLE_GPUS=N          how many there are (3); CUDA_VISIBLE_DEVICES picks among them
 *   DOUBLE_MEMORY=BYTES    of each (1 GiB)
 *   DOUBLE_DRIVER=none|old
 *   DOUBLE_NO_CODE=1       kernels do not suit the GPUs
 *   DOUBLE_NO_PEERS=1      they cannot reach each other directly
 *   DOUBLE_BUSY=G          making a context on G aborts
 *   DOUBLE_UNLIKE=G        G is an older model without float8, and rounds differently
 *   DOUBLE_DROP=F>T,...    direct copies from F to T never arrive; * is any GPU
 *   DOUBLE_ZERO=F>T,...    they deliver zeros
 *   DOUBLE_DROP_UPLOADS=G  copies from the host to G never arrive
 *   DOUBLE_SKEW=G          each product on G is wrong in its last bits
 *   DOUBLE_GLITCH=G:N      the Nth product on G is
 *   DOUBLE_ECC=G:N         G fails for good at its Nth piece of work
 *   DOUBLE_HANG=G:N        G never finishes its Nth piece of work
 *   DOUBLE_HANG_LINK=F>T   direct copies from F to T never finish
 *   DOUBLE_STALL=G:N       the Nth allocation on G never returns from the driver
 *   DOUBLE_FLAKY=G:N       the Nth product on G in the precision DOUBLE_PRECISION (bfloat16) is
 *                          wrong in one element
 *   DOUBLE_BIASED=G        G always rounds such a product differently, if it has to round
 *   DOUBLE_STUCK_BIT=G     one bit in the middle of G's largest allocation is always 1
 *
 * G, F and T count from 0 among all GPUs, visible or not. */
#ifndef SD_DOUBLE_MACHINE_H
#define SD_DOUBLE_MACHINE_H

#include <cublas_v2.h>

#include <stdbool.h>
#include <stdint.h>

enum { DOUBLE_MAX_GPUS = 16 };

/* What has happened so far, for tests to check. */
typedef struct double_counters {
    uint64_t uploaded; /* bytes */
    uint64_t uploaded_pinned;
    uint64_t downloaded;
    uint64_t peer_copied;
    uint64_t pageable_copies; /* this and the next four count calls */
    uint64_t streams;
    uint64_t allocations;
    uint64_t waits;
    uint64_t atomics;
    uint64_t allocated;         /* bytes of device memory in use now */
    unsigned contexts;          /* a bit for each GPU that has one */
    unsigned uploads_in_flight; /* the most streams that had a pinned upload pending at once */
    unsigned kernels_in_flight; /* the most that had a kernel pending */
} double_counters;

__attribute__((visibility("default"))) double_counters double_count(void);

/* The rest is shared by the double's own files. Its API functions take the lock. */

extern double_counters counters;

void lock_machine(void);
void unlock_machine(void);

/* The calling thread's GPU. It is a misuse to have none, since the runtime would pick GPU 0. */
int current_gpu(const char *call);
int gpu_of_ordinal(int device);
int ordinal_of_gpu(int gpu);
bool has_peer_access(int from, int to);

/* Whether the variable is "G" for this GPU; for "G:N", whether count is N too. */
bool is_set_for(const char *variable, int gpu, uint64_t count);

/* -1 for host memory. */
int gpu_of_pointer(const void *pointer);
bool is_pinned(const void *pointer, size_t size);

/* The range must lie within one live allocation on the GPU. */
void require_on(int gpu, const void *pointer, size_t size, const char *call);

void map_memory(int gpu, bool accessible);

typedef enum work_kind { WORK_COPY, WORK_PINNED_UPLOAD, WORK_KERNEL } work_kind;

/* Queues run(closure), which may touch the stream's GPU, and peer unless that is -1. Work
 * without run never ends. */
void enqueue(cudaStream_t stream, work_kind kind, int peer, void (*run)(void *),
             void (*discard)(void *), void *closure);

/* The stream's GPU, which must be the current one. */
int require_stream(cudaStream_t stream, const char *call);

struct cublasContext {
    int gpu;
    cudaStream_t stream;
    cublasMath_t mode;
};

/* The handle must be of the current GPU. */
void require_handle(cublasHandle_t handle, const char *call);

/* For a call that waits for all of a GPU's work, or with -1 for that of every GPU. */
void refuse_if_hung(int gpu, const char *call);
bool has_hung(void);

/* Applies DOUBLE_STUCK_BIT to a GPU whose memory is mapped. */
void stick_bit(int gpu);

/* Streams, handles and allocations that are alive. */
void count_resources(int change);

/* A copy on the heap. */
void *duplicate(const void *data, size_t size);

#endif
