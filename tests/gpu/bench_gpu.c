/* The library's side of the GPU benchmark, on cuda:0. It prints the best of several times, in
 * seconds, as JSON. CUDA is started before any clock is.
 *
 *     bench_gpu load FILE        open a checkpoint and load it
 *     bench_gpu compare BYTES    copy and compare float32 tensors of this size */
#include "device/compare.h"
#include "device/resident.h"

#include <statedict/statedict.h>

#include <stdio.h>
#include <time.h>

enum { RUNS = 5 };

static sd_error err;

static void must(sd_status status)
{
    if (status == SD_OK)
        return;
    fprintf(stderr, "bench_gpu: %s\n", err.message);
    _Exit(EXIT_FAILURE);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double time_load(const char *path)
{
    double best = INFINITY;
    for (int run = 0; run < RUNS; run++) {
        sd_checkpoint *checkpoint;
        double start = now();
        must(sd_checkpoint_open(&checkpoint, path, NULL, &err));
        must(sd_checkpoint_map_location(checkpoint, "cuda:0", NULL, &err));
        must(sd_checkpoint_load(checkpoint, NULL, NULL, NULL, &err));
        best = fmin(best, now() - start);
        sd_checkpoint_free(checkpoint);
    }
    return best;
}

typedef struct bench {
    sd_queue queue;
    size_t size;
    void *memory[2];
    sd_checkpoint *sides[2];
    sd_comparison_job job;
    uint64_t expected; /* elements that differ */
} bench;

static void copy(const bench *b)
{
    sd_queue_copy(&b->queue, b->memory[1], &b->queue, b->memory[0], b->size);
    must(sd_queue_wait(&b->queue, &err));
}

static void expect_count(const bench *b, uint64_t count)
{
    if (count != b->expected)
        must(sd_fail(&err, SD_ERR_DEVICE, "the comparison gave a wrong count"));
}

static void compare_by_kernel(const bench *b)
{
    sd_device_tally tallies[SD_TALLIES];
    b->queue.ops->fill(b->queue.stream, b->job.tallies, 0, sizeof tallies);
    b->queue.ops->compare(b->queue.stream, &b->job);
    must(sd_queue_read(&b->queue, tallies, b->job.tallies, sizeof tallies, &err));
    expect_count(b, sd_sum_tallies(tallies).count);
}

static void compare_by_diff(const bench *b)
{
    sd_diff *diff;
    must(sd_diff_new(&diff, b->sides[0], b->sides[1], NULL, &err));
    expect_count(b, sd_diff_count(diff) ? sd_diff_at(diff, 0)->count : 0);
    sd_diff_free(diff);
}

static double best_of(void (*work)(const bench *), const bench *b)
{
    double best = INFINITY;
    for (int run = 0; run < RUNS; run++) {
        double start = now();
        work(b);
        best = fmin(best, now() - start);
    }
    return best;
}

static const sd_tensor *make_side(bench *b, size_t side)
{
    sd_storage *storage;
    sd_tensor *tensor;
    must(sd_device_allocate(&b->queue.device, b->size, &b->memory[side], &err));
    must(sd_storage_wrap_device(&storage, b->memory[side], b->size, NULL, &err));
    must(sd_tensor_new(&tensor, storage, SD_FLOAT32, 1, (int64_t[]){(int64_t)b->size / 4}, NULL,
                       &err));
    must(sd_checkpoint_new(&b->sides[side], &err));
    must(sd_checkpoint_set_tensor(b->sides[side], "", tensor, &err));
    sd_tensor_free(tensor);
    sd_storage_free(storage);
    return sd_value_tensor(sd_checkpoint_root(b->sides[side]));
}

static void time_comparisons(bench *b)
{
    void *tallies;
    sd_describe_comparison(&b->job, make_side(b, 0), make_side(b, 1), &(sd_tolerance){0});
    must(
        sd_device_allocate(&b->queue.device, SD_TALLIES * sizeof(sd_device_tally), &tallies, &err));
    b->job.tallies = tallies;
    b->job.a.data = b->memory[0];
    b->job.b.data = b->memory[1];
    b->queue.ops->fill(b->queue.stream, b->memory[0], 0x3C, b->size);
    printf("{\"copy\": %g", best_of(copy, b));
    printf(", \"kernel\": %g", best_of(compare_by_kernel, b));
    printf(", \"diff\": %g", best_of(compare_by_diff, b));
    b->queue.ops->fill(b->queue.stream, b->memory[1], 0x3D, b->size);
    b->expected = b->job.count;
    printf(", \"kernel_all_different\": %g}\n", best_of(compare_by_kernel, b));
    for (size_t side = 0; side < 2; side++) {
        sd_checkpoint_free(b->sides[side]);
        sd_device_release(&b->queue.device, b->memory[side]);
    }
    sd_device_release(&b->queue.device, tallies);
}

int main(int argc, char **argv)
{
    static bench b;
    if (argc != 3)
        must(sd_fail(&err, SD_ERR_ARGUMENT, "usage: bench_gpu load FILE | compare BYTES"));
    setenv("STATEDICT_CUDA_MODULE", MODULE, true);
    sd_device device;
    must(sd_device_find(&device, sd_text_of("cuda:0"), &err));
    must(sd_queue_open(&b.queue, &device, &err));
    if (strcmp(argv[1], "load") == 0) {
        printf("{\"load\": %g}\n", time_load(argv[2]));
    } else {
        b.size = strtoull(argv[2], NULL, 10);
        time_comparisons(&b);
    }
    sd_queue_close(&b.queue);
    return EXIT_SUCCESS;
}
