/* read_all FILE: opens a state dict of float32 tensors and prints the sum of all their values.
 * Like torch.sum, it uses every CPU. */
#include <statedict/statedict.h>

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { LANES = 32, BLOCK = 1 << 16, MOST_THREADS = 64 };

typedef struct reader {
    const sd_dict *dict;
    atomic_size_t *next;
    double sum;
    sd_status status;
    sd_error err;
    pthread_t thread;
    float block[BLOCK];
} reader;

static double sum_of(const float *values, size_t count)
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

static void *read_tensors(void *argument)
{
    reader *r = argument;
    for (const sd_tensor *tensor; (tensor = sd_dict_tensor(r->dict, (*r->next)++));) {
        uint64_t size = sd_tensor_size(tensor);
        for (uint64_t at = 0; at < size; at += sizeof r->block) {
            size_t part = size - at < sizeof r->block ? size - at : sizeof r->block;
            r->status = sd_tensor_read(tensor, at, r->block, part, &r->err);
            if (r->status != SD_OK)
                return NULL;
            r->sum += sum_of(r->block, part / sizeof(float));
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
        if (readers[i].status != SD_OK) {
            fprintf(stderr, "%s\n", readers[i].err.message);
            exit_status = 2;
        }
    }
    printf("%.6g\n", sum);
    sd_dict_free(dict);
    return exit_status;
}
