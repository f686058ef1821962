#include "gpu_support.h"

#include "device/comparison.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SKIPPED = 77 };

/* A child looks, since a process that has started CUDA cannot pass it on to the tests it forks. */
void require_gpu(void)
{
    setenv("STATEDICT_CUDA_MODULE", MODULE, true);
    pid_t child = fork();
    if (child == 0) {
        size_t count;
        sd_status status = sd_gpu_count(&count, &err);
        bool absent = status != SD_OK && (strstr(err.message, "no NVIDIA driver") ||
                                          strstr(err.message, "sees no GPU"));
        if (status != SD_OK)
            fprintf(stderr, "%s: %s\n", absent ? "skipped" : "failed", err.message);
        _exit(status == SD_OK ? EXIT_SUCCESS : absent ? SKIPPED : EXIT_FAILURE);
    }
    int result = -1;
    waitpid(child, &result, 0);
    if (result != 0)
        _exit(WIFEXITED(result) ? WEXITSTATUS(result) : EXIT_FAILURE);
}

const char *last_gpu(void)
{
    static char name[32];
    size_t count;
    OK(sd_gpu_count(&count, &err));
    snprintf(name, sizeof name, "cuda:%zu", count - 1);
    return name;
}

void fill_random(void *data, size_t size, uint64_t seed)
{
    uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)sd_mix((seed << 40) + i);
}

sd_checkpoint *random_checkpoint(size_t size, uint64_t seed)
{
    void *data = malloc(size);
    ck_assert_ptr_nonnull(data);
    fill_random(data, size, seed);
    sd_tensor *tensor = make_tensor(SD_UINT8, 1, (int64_t[]){(int64_t)size}, data);
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_new(&checkpoint, &err));
    OK(sd_checkpoint_set_tensor(checkpoint, "t", tensor, &err));
    sd_tensor_free(tensor);
    free(data);
    return checkpoint;
}

const sd_tensor *tensor_at(const sd_checkpoint *checkpoint, const char *path)
{
    const sd_value *value;
    OK(sd_checkpoint_select(checkpoint, path, &value, &err));
    ck_assert_ptr_nonnull(sd_value_tensor(value));
    return sd_value_tensor(value);
}

sd_checkpoint *moved(sd_checkpoint *checkpoint, const char *spec)
{
    OK(sd_checkpoint_map_location(checkpoint, spec, NULL, &err));
    return checkpoint;
}

sd_checkpoint *loaded(sd_checkpoint *checkpoint, const char *spec)
{
    OK(sd_checkpoint_load(moved(checkpoint, spec), NULL, NULL, NULL, &err));
    return checkpoint;
}

size_t count_differences(const sd_checkpoint *a, const sd_checkpoint *b)
{
    sd_diff *diff;
    OK(sd_diff_new(&diff, a, b, NULL, &err));
    size_t count = sd_diff_count(diff);
    sd_diff_free(diff);
    return count;
}
