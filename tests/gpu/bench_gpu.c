/* The library's side of the GPU benchmark, on cuda:0: bench_gpu FOLDER GIGABYTES.
 *
 * Each figure is the best of five, with CUDA started and the files in the page cache. It leaves its
 * checkpoints in the folder, each with a file of its times, for bench_gpu.py. */
#include "device/resident.h"
#include "os/os.h"

#include <statedict/statedict.h>

#include <stdio.h>

enum { RUNS = 5, MANY = 2000 };

static const double GOAL = 0.8;

static sd_error err;

static void must(sd_status status)
{
    if (status == SD_OK)
        return;
    fprintf(stderr, "bench_gpu: %s\n", err.message);
    _Exit(EXIT_FAILURE);
}

typedef struct bench {
    sd_queue queue;
    const char *folder;
    size_t size;
    void *memory[2];
    void *pinned;
    size_t pinned_size;
    sd_checkpoint *sides[2];
    sd_checkpoint *loaded;
    size_t differences; /* to expect */
    char path[1024];
} bench;

static void clean_up(bench *b)
{
    sd_checkpoint_free(b->loaded);
    b->loaded = NULL;
}

static void remove_file(bench *b)
{
    sd_os_remove(b->path);
}

/* Prints and returns the seconds. peer is 0, or the seconds that the goal is set against. */
static double measure(const char *name, void (*work)(bench *), void (*reset)(bench *), bench *b,
                      size_t bytes, double peer)
{
    double best = INFINITY;
    for (int run = 0; run < RUNS; run++) {
        reset(b);
        double start = sd_os_seconds();
        work(b);
        best = fmin(best, sd_os_seconds() - start);
    }
    printf("  %-40s%8.1f GB/s", name, (double)bytes / best / 1e9);
    if (peer > 0)
        printf("  %.2f (goal %g: %s)", peer / best, GOAL, peer / best >= GOAL ? "met" : "MISSED");
    putchar('\n');
    return best;
}

static void copy_on_device(bench *b)
{
    sd_queue_copy(&b->queue, b->memory[1], &b->queue, b->memory[0], b->size);
    must(sd_queue_wait(&b->queue, &err));
}

static void copy_pinned(bench *b, bool up)
{
    for (size_t done = 0; done < b->size; done += b->pinned_size) {
        size_t part = b->size - done < b->pinned_size ? b->size - done : b->pinned_size;
        if (up)
            b->queue.ops->upload(b->queue.stream, (char *)b->memory[1] + done, b->pinned, part);
        else
            b->queue.ops->download(b->queue.stream, b->pinned, (char *)b->memory[0] + done, part);
    }
    must(sd_queue_wait(&b->queue, &err));
}

static void copy_up(bench *b)
{
    copy_pinned(b, true);
}

static void copy_down(bench *b)
{
    copy_pinned(b, false);
}

static void compare(bench *b)
{
    sd_diff *diff;
    must(sd_diff_new(&diff, b->sides[0], b->sides[1], NULL, &err));
    if (sd_diff_count(diff) != b->differences)
        must(sd_fail(&err, SD_ERR_DEVICE, "the comparison gave a wrong count"));
    sd_diff_free(diff);
}

static void save(bench *b)
{
    must(sd_checkpoint_save(b->sides[0], b->path, NULL, &err));
}

static void load(bench *b)
{
    must(sd_checkpoint_open(&b->loaded, b->path, NULL, &err));
    must(sd_checkpoint_load(b->loaded, NULL, NULL, NULL, &err));
}

/* Both sides get random numbers, which differ. */
static void fill(bench *b, sd_dtype dtype)
{
    sd_matrices random = {dtype, .side = 1, .a = b->memory[0], .b = b->memory[1]};
    b->queue.ops->launch(b->queue.stream, &(sd_launch){SD_KERNEL_make_factors,
                                                       b->size / sd_dtype_size(dtype),
                                                       {.make_factors = random}});
    must(sd_queue_wait(&b->queue, &err));
}

static void divide(bench *b, sd_dtype dtype, size_t count)
{
    size_t size = b->size / count;
    int64_t length = (int64_t)(size / sd_dtype_size(dtype));
    for (size_t side = 0; side < 2; side++) {
        sd_checkpoint_free(b->sides[side]);
        must(sd_checkpoint_new(&b->sides[side], &err));
        for (size_t i = 0; i < count; i++) {
            char key[32];
            sd_storage *storage;
            sd_tensor *tensor;
            snprintf(key, sizeof key, "t%zu", i);
            must(sd_storage_wrap_device(&storage, (char *)b->memory[side] + i * size, size, NULL,
                                        &err));
            must(sd_tensor_new(&tensor, storage, dtype, 1, &length, NULL, &err));
            must(sd_checkpoint_set_tensor(b->sides[side], key, tensor, &err));
            sd_tensor_free(tensor);
            sd_storage_free(storage);
        }
    }
}

static void time_comparisons(bench *b)
{
    puts("Comparing, with the bytes of both sides; the ratio is to the copy");
    double copy = measure("device-to-device copy", copy_on_device, clean_up, b, 2 * b->size, 0);
    for (size_t i = 0; i < 3; i++) {
        sd_dtype dtype = i == 0 ? SD_FLOAT32 : SD_BFLOAT16;
        size_t count = i == 2 ? MANY : 1;
        fill(b, dtype);
        divide(b, dtype, count);
        for (b->differences = count;; b->differences = 0) {
            char name[64];
            snprintf(name, sizeof name, "%zu x %s, %s", count, sd_dtype_name(dtype),
                     b->differences ? "all different" : "equal");
            measure(name, compare, clean_up, b, 2 * b->size, copy);
            if (b->differences == 0)
                break;
            copy_on_device(b);
        }
    }
}

static void time_files(bench *b)
{
    puts("Saving and loading bfloat16, with CRCs; the ratio is to the pinned copy");
    double down = measure("pinned copy to the host", copy_down, clean_up, b, b->size, 0);
    double up = measure("pinned copy to the GPU", copy_up, clean_up, b, b->size, 0);
    static const size_t counts[] = {40, MANY};
    for (size_t i = 0; i < 2; i++) {
        char name[64];
        divide(b, SD_BFLOAT16, counts[i]);
        snprintf(b->path, sizeof b->path, "%s/%zu.pt", b->folder, counts[i]);
        snprintf(name, sizeof name, "saving %zu tensors", counts[i]);
        double saving = measure(name, save, remove_file, b, b->size, down);
        snprintf(name, sizeof name, "loading %zu tensors", counts[i]);
        double loading = measure(name, load, clean_up, b, b->size, up);
        clean_up(b);
        snprintf(b->path, sizeof b->path, "%s/%zu.json", b->folder, counts[i]);
        FILE *times = fopen(b->path, "w");
        if (!times || fprintf(times, "{\"save\": %g, \"load\": %g}\n", saving, loading) < 0 ||
            fclose(times) != 0)
            must(sd_fail(&err, SD_ERR_IO, "cannot write %s", b->path));
    }
}

int main(int argc, char **argv)
{
    static bench b;
    if (argc != 3)
        must(sd_fail(&err, SD_ERR_ARGUMENT, "usage: bench_gpu FOLDER GIGABYTES"));
    setenv("STATEDICT_CUDA_MODULE", MODULE, true);
    sd_device device;
    size_t available;
    must(sd_device_find(&device, sd_text_of("cuda:0"), &err));
    must(sd_queue_open(&b.queue, &device, &err));
    must(sd_outcome_status(b.queue.ops->free_memory(0, &available), device.name, &err));
    size_t unit = (size_t)MANY * 256;
    b.folder = argv[1];
    b.size = (size_t)(fmin(strtod(argv[2], NULL) * 1e9, (double)available / 4) / (double)unit + 1) *
             unit;
    b.pinned_size = b.size < 256 << 20 ? b.size : 256 << 20;
    must(sd_outcome_status(b.queue.ops->allocate(0, b.pinned_size, true, &b.pinned), device.name,
                           &err));
    for (size_t side = 0; side < 2; side++)
        must(sd_device_allocate(&device, b.size, &b.memory[side], &err));
    printf("Each side has %.3g GB.\n", (double)b.size / 1e9);
    time_comparisons(&b);
    time_files(&b);
    for (size_t side = 0; side < 2; side++) {
        sd_checkpoint_free(b.sides[side]);
        sd_device_release(&device, b.memory[side]);
    }
    b.queue.ops->release(0, b.pinned, true);
    sd_queue_close(&b.queue);
    return EXIT_SUCCESS;
}
