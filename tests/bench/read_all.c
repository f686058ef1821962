/* read_all FILE: opens a state dict of float32 tensors and prints the sum of all their values.
 * Like its peers, it maps the file and uses every CPU and its vector instructions. */
#include <statedict/statedict.h>

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LANES = 64, BLOCK = 1 << 22, MOST_THREADS = 64 };

typedef struct reader {
    const sd_dict *dict;
    atomic_size_t *next;
    double sum;
    bool failed;
    pthread_t thread;
} reader;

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

/* Gives the pages back to the file's cache, so that resident memory stays small. */
static void unmap(const float *values, size_t count)
{
    size_t skipped = (uintptr_t)values % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)values - skipped, skipped + count * sizeof *values, MADV_DONTNEED);
}

static void *read_tensors(void *argument)
{
    reader *r = argument;
    for (const sd_tensor *tensor; (tensor = sd_dict_tensor(r->dict, (*r->next)++));) {
        const float *values = sd_tensor_data(tensor, _Alignof(float));
        uint64_t count = sd_tensor_count(tensor);
        r->failed |= !values;
        for (uint64_t at = 0; values && at < count; at += BLOCK) {
            size_t part = count - at < BLOCK ? count - at : BLOCK;
            r->sum += sum_of(values + at, part);
            unmap(values + at, part);
        }
    }
    return NULL;
}

int main(int argc, char **argv)
{
    static reader readers[MOST_THREADS];
    sd_dict *dict;
    sd_error err;
    if (sd_dict_open(&dict, argc == 2 ? argv[1] : NULL, NULL, NULL, &err) != SD_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }
    cpu_set_t cpus;
    int count = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
    count = count < MOST_THREADS ? count : MOST_THREADS;
    atomic_size_t next = 0;
    for (int i = 0; i < count; i++) {
        readers[i].dict = dict;
        readers[i].next = &next;
        if (pthread_create(&readers[i].thread, NULL, read_tensors, &readers[i]) != 0)
            abort();
    }
    double sum = 0;
    int exit_status = 0;
    for (int i = 0; i < count; i++) {
        pthread_join(readers[i].thread, NULL);
        sum += readers[i].sum;
        if (readers[i].failed) {
            fprintf(stderr, "a tensor is not contiguous in the file\n");
            exit_status = 2;
        }
    }
    printf("%.6g\n", sum);
    sd_dict_free(dict);
    return exit_status;
}
