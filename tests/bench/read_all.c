/* read_all FILE: opens a state dict of float32 tensors and prints the sum of all their values.
 * Like its peers, it maps the file and uses every CPU and its vector instructions.
 *
 * read_all --bare FILE: sums the whole file as if it were floats, without calling the library. That
 * is what the kernel and the memory cost any reader. */
#include <statedict/statedict.h>

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LANES = 64, BLOCK = 1 << 18, BARE_RUN = 1 << 21, MOST_THREADS = 64 };

/* A drop interrupts every thread, so they are as rare as the memory goal allows. Twice this much is
 * mapped if the dropping thread is held up until the next one is due. */
enum { BYTES_BETWEEN_DROPS = 24 << 20 };

typedef struct run {
    const float *values;
    size_t count;
} run;

static sd_dict *dict; /* NULL with --bare */
static run bare_file;

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static double
sum_of(const float *values, size_t count)
{
    float lanes[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += values[i + lane];
    }
    double sum = 0;
    for (; i < count; i++)
        sum += values[i];
    for (size_t lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

static run part_of(run whole, size_t start, size_t most)
{
    size_t left = whole.count - start;
    return (run){whole.values + start, left < most ? left : most};
}

static bool take_run(run *taken)
{
    static atomic_size_t next;
    size_t index = next++;
    if (!dict) {
        if (index * BARE_RUN >= bare_file.count)
            return false;
        *taken = part_of(bare_file, index * BARE_RUN, BARE_RUN);
        return true;
    }
    const sd_tensor *tensor = sd_dict_tensor(dict, index);
    if (!tensor)
        return false;
    *taken = (run){sd_tensor_data(tensor, _Alignof(float)), sd_tensor_count(tensor)};
    if (!taken->values || sd_tensor_dtype(tensor) != SD_FLOAT32)
        errx(2, "a tensor is not contiguous float32 in the file");
    return true;
}

static void count_as_read(size_t bytes)
{
    static atomic_size_t total;
    if (atomic_fetch_add(&total, bytes) % BYTES_BETWEEN_DROPS + bytes < BYTES_BETWEEN_DROPS)
        return;
    if (dict)
        sd_checkpoint_drop_pages(sd_dict_checkpoint(dict));
    else
        madvise((void *)bare_file.values, bare_file.count * sizeof(float), MADV_DONTNEED);
}

static void *sum_runs(void *result)
{
    double sum = 0;
    for (run taken; take_run(&taken);) {
        for (size_t at = 0; at < taken.count; at += BLOCK) {
            run block = part_of(taken, at, BLOCK);
            sum += sum_of(block.values, block.count);
            count_as_read(block.count * sizeof(float));
        }
    }
    *(double *)result = sum;
    return NULL;
}

static double sum_on_all_cpus(void)
{
    pthread_t threads[MOST_THREADS];
    double sums[MOST_THREADS];
    cpu_set_t cpus;
    int count = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
    count = count < MOST_THREADS ? count : MOST_THREADS;
    for (int i = 1; i < count; i++) {
        if (pthread_create(&threads[i], NULL, sum_runs, &sums[i]) != 0)
            errx(2, "cannot start a thread");
    }
    sum_runs(&sums[0]);
    for (int i = 1; i < count; i++) {
        pthread_join(threads[i], NULL);
        sums[0] += sums[i];
    }
    return sums[0];
}

static run map_file(const char *path)
{
    int fd = open(path, O_RDONLY);
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    void *mapping = size < 0 ? MAP_FAILED : mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED)
        err(2, "%s", path);
    close(fd);
    return (run){mapping, (size_t)size / sizeof(float)};
}

int main(int argc, char **argv)
{
    sd_error error;
    if (argc == 3 && strcmp(argv[1], "--bare") == 0)
        bare_file = map_file(argv[2]);
    else if (sd_dict_open(&dict, argc == 2 ? argv[1] : NULL, NULL, NULL, &error) != SD_OK)
        errx(2, "%s", error.message);
    printf("%.6g\n", sum_on_all_cpus());
    sd_dict_free(dict);
    return 0;
}
