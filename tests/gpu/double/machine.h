/* A machine with several make-believe GPUs, on which the CUDA module's own code and kernels run.
 *
 * It is stricter than a real one. It aborts if a pointer, stream or cuBLAS handle is used on the
 * wrong device, or anything is left allocated at exit. A device's memory is mapped only while that
 * device works, so the host or another device's kernel crashes on it. Work is put off until someone
 * waits for it, so a missing wait gives wrong data.
 *
 * The environment sets the scene, and is read at each use:
 *
 *   DOUBLE_GPUS=N          how many there are (3); CUDA_VISIBLE_DEVICES picks among them
 *   DOUBLE_MEMORY=BYTES    of each (1 GiB)
 *   DOUBLE_DRIVER=none|old
 *   DOUBLE_NO_CODE=1       kernels do not suit the GPUs
 *   DOUBLE_NO_PEERS=1      they cannot reach each other directly
 *   DOUBLE_BUSY=G          making a context on G aborts
 *   DOUBLE_UNLIKE=G        G is another model, and rounds differently
 *   DOUBLE_DROP=F>T,...    direct copies from F to T never arrive; * is any GPU
 *   DOUBLE_ZERO=F>T,...    they deliver zeros
 *   DOUBLE_DROP_UPLOADS=G  copies from the host to G never arrive
 *   DOUBLE_SKEW=G          each product on G is wrong in its last bits
 *   DOUBLE_GLITCH=G:N      the Nth product on G is
 *   DOUBLE_ECC=G:N         G fails for good at its Nth piece of work
 *
 * G, F and T count from 0 among all GPUs, visible or not. */
#ifndef SD_DOUBLE_MACHINE_H
#define SD_DOUBLE_MACHINE_H

#include <cuda_runtime_api.h>

#include <stdbool.h>
#include <stdint.h>

enum { DOUBLE_MAX_GPUS = 16 };

/* What has happened so far, for tests to check. */
typedef struct double_counters {
    uint64_t uploaded; /* bytes */
    uint64_t uploaded_pinned;
    uint64_t downloaded;
    uint64_t peer_copied;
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

/* Queues run(closure), which may touch the stream's GPU, and peer unless that is -1. */
void enqueue(cudaStream_t stream, work_kind kind, int peer, void (*run)(void *),
             void (*discard)(void *), void *closure);

/* The stream's GPU, which must be the current one. */
int require_stream(cudaStream_t stream, const char *call);

/* Streams, handles and allocations that are alive. */
void count_resources(int change);

/* A copy on the heap. */
void *duplicate(const void *data, size_t size);

#endif
