/* Each GPU's memory is one range of addresses. None is given out twice, so a use after free shows.
 */
#include "machine.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, GARBAGE = 0xFF, MAX_BLOCKS = 4096 };

static const size_t ADDRESS_SPACE = (size_t)1 << 36;

typedef struct block {
    uint8_t *start; /* NULL in a free slot */
    size_t size;
    int gpu; /* -1 for pinned host memory */
} block;

static struct {
    uint8_t *base;
    size_t used;
    size_t live;
} spaces[DOUBLE_MAX_GPUS];

static block blocks[MAX_BLOCKS];
static size_t slots_used;

static block *block_around(const void *pointer, size_t size)
{
    for (block *b = blocks; b < blocks + slots_used; b++) {
        uintptr_t offset = (uintptr_t)pointer - (uintptr_t)b->start;
        if (b->start && offset < b->size && size <= b->size - offset)
            return b;
    }
    return NULL;
}

static void add_block(block added)
{
    size_t slot = 0;
    while (slot < slots_used && blocks[slot].start)
        slot++;
    if (slot == MAX_BLOCKS)
        double_refuse("there are more than %d allocations", MAX_BLOCKS);
    slots_used += slot == slots_used;
    blocks[slot] = added;
    counters.allocations++;
    count_resources(1);
}

int gpu_of_pointer(const void *pointer)
{
    for (int gpu = 0; gpu < DOUBLE_MAX_GPUS; gpu++) {
        if (spaces[gpu].base && (uintptr_t)pointer - (uintptr_t)spaces[gpu].base < ADDRESS_SPACE)
            return gpu;
    }
    return -1;
}

bool is_pinned(const void *pointer, size_t size)
{
    const block *b = block_around(pointer, size);
    return b && b->gpu < 0;
}

void require_on(int gpu, const void *pointer, size_t size, const char *call)
{
    if (gpu_of_pointer(pointer) != gpu)
        double_refuse("%s on GPU %d is given a pointer of GPU %d (-1 is the host)", call, gpu,
                      gpu_of_pointer(pointer));
    if (gpu >= 0 && !block_around(pointer, size))
        double_refuse("%s is given %zu bytes that lie in no allocation", call, size);
}

/* Up to the next page, a block is followed by garbage that must stay. The page after is unmapped.
 */
static size_t mapped_size(size_t size)
{
    return (size + PAGE - 1) / PAGE * PAGE;
}

static void map_block(const block *b, bool accessible)
{
    if (mprotect(b->start, mapped_size(b->size), accessible ? PROT_READ | PROT_WRITE : PROT_NONE))
        double_refuse("mprotect failed");
}

void map_memory(int gpu, bool accessible)
{
    for (const block *b = blocks; b < blocks + slots_used; b++) {
        if (b->start && b->gpu == gpu)
            map_block(b, accessible);
    }
}

static void *carve(int gpu, size_t size)
{
    if (!spaces[gpu].base)
        spaces[gpu].base = mmap(NULL, ADDRESS_SPACE, PROT_NONE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (spaces[gpu].base == MAP_FAILED || size > ADDRESS_SPACE - spaces[gpu].used - PAGE)
        double_refuse("GPU %d has run out of addresses", gpu);
    block b = {spaces[gpu].base + spaces[gpu].used, size, gpu};
    spaces[gpu].used += mapped_size(size) + PAGE;
    spaces[gpu].live += size;
    counters.allocated += size;
    map_block(&b, true);
    memset(b.start, GARBAGE, mapped_size(size));
    map_block(&b, false);
    add_block(b);
    return b.start;
}

void stick_bit(int gpu)
{
    const block *largest = NULL;
    for (const block *b = blocks; b < blocks + slots_used; b++) {
        if (b->start && b->gpu == gpu && (!largest || b->size > largest->size))
            largest = b;
    }
    if (largest && is_set_for("DOUBLE_STUCK_BIT", gpu, 0))
        largest->start[largest->size / 2] |= 4;
}

static size_t capacity_of_each(void)
{
    const char *limit = getenv("DOUBLE_MEMORY");
    return limit ? strtoull(limit, NULL, 10) : (size_t)1 << 30;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    *total = capacity_of_each();
    *available = *total - spaces[current_gpu(__func__)].live;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t size)
{
    static _Atomic uint64_t calls[DOUBLE_MAX_GPUS];
    int gpu = current_gpu(__func__);
    size_t capacity = capacity_of_each();
    if (is_set_for("DOUBLE_STALL", gpu, ++calls[gpu])) {
        for (;;)
            pause();
    }
    if (size == 0)
        double_refuse("cudaMalloc is asked for 0 bytes, and would give NULL");
    lock_machine();
    bool fits = size <= capacity && spaces[gpu].live <= capacity - size;
    if (fits)
        *memory = carve(gpu, size);
    unlock_machine();
    return fits ? cudaSuccess : cudaErrorMemoryAllocation;
}

static block remove_block(void *memory, int gpu, const char *call)
{
    refuse_if_hung(-1, call);
    block *slot = block_around(memory, 1);
    if (!slot || slot->start != memory || slot->gpu != gpu)
        double_refuse("%s is given a pointer that was not allocated there", call);
    block removed = *slot;
    slot->start = NULL;
    count_resources(-1);
    return removed;
}

/* Work that still uses the memory is not waited for: it crashes when its turn comes. */
cudaError_t cudaFree(void *memory)
{
    int gpu = current_gpu(__func__);
    lock_machine();
    block b = remove_block(memory, gpu, __func__);
    map_block(&b, true);
    for (size_t i = b.size; i < mapped_size(b.size); i++) {
        if (b.start[i] != GARBAGE)
            double_refuse("a kernel wrote past the end of an allocation of %zu bytes", b.size);
    }
    madvise(b.start, mapped_size(b.size), MADV_DONTNEED);
    map_block(&b, false);
    spaces[gpu].live -= b.size;
    counters.allocated -= b.size;
    unlock_machine();
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned flags)
{
    current_gpu(__func__);
    *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (flags != cudaHostAllocDefault || *memory == MAP_FAILED)
        double_refuse("cudaHostAlloc cannot give %zu bytes with flags %u", size, flags);
    lock_machine();
    add_block((block){*memory, size, -1});
    unlock_machine();
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory)
{
    current_gpu(__func__);
    lock_machine();
    munmap(memory, remove_block(memory, -1, __func__).size);
    unlock_machine();
    return cudaSuccess;
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, uint64_t address)
{
    enum { MEMORY_TYPE = 2, DEVICE_ORDINAL = 9, ON_HOST = 1, ON_DEVICE = 2 };
    lock_machine();
    const block *b = block_around((void *)address, 1); /* NOLINT(performance-no-int-to-ptr) */
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == MEMORY_TYPE)
            *(int *)values[i] = !b ? 0 : b->gpu < 0 ? ON_HOST : ON_DEVICE;
        else if (attributes[i] == DEVICE_ORDINAL)
            *(int *)values[i] = !b ? -2 : b->gpu < 0 ? 0 : ordinal_of_gpu(b->gpu);
        else
            double_refuse("a pointer has no attribute %d", attributes[i]);
    }
    unlock_machine();
    return 0;
}

/* Without a context the runtime makes one, on GPU 0. */
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *where, const void *pointer)
{
    struct CUctx_st *context;
    cuCtxGetCurrent(&context);
    if (!context)
        cudaSetDevice(0);
    lock_machine();
    const block *b = block_around(pointer, 1);
    *where = b && b->gpu >= 0
                 ? (struct cudaPointerAttributes){cudaMemoryTypeDevice, ordinal_of_gpu(b->gpu)}
                 : (struct cudaPointerAttributes){cudaMemoryTypeUnregistered, -2};
    unlock_machine();
    return cudaSuccess;
}
