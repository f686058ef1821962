#include "support.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { COUNT = 1 << 16 };

static const char *const KEYS[] = {"a.weight", "b.weight"};
static int32_t values[COUNT];

static const char *save_two_tensors(const char *name, uint64_t max_shard_size)
{
    for (int32_t i = 0; i < COUNT; i++)
        values[i] = i + 1;
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_new(&checkpoint, &err));
    for (size_t i = 0; i < 2; i++) {
        sd_tensor *tensor = make_tensor(SD_INT32, 1, (int64_t[]){COUNT}, values);
        OK(sd_checkpoint_set_tensor(checkpoint, KEYS[i], tensor, &err));
        sd_tensor_free(tensor);
    }
    sd_save_options options = SD_OPTIONS(sd_save_options);
    options.max_shard_size = max_shard_size;
    const char *path = scratch_path(name);
    OK(sd_checkpoint_save(checkpoint, path, &options, &err));
    sd_checkpoint_free(checkpoint);
    return path;
}

/* mincore() would tell of the file's cache, not of this process. */
static bool is_mapped_in(const void *address)
{
    uint64_t entry = 0;
    uintptr_t page = (uintptr_t)address / (uintptr_t)sysconf(_SC_PAGESIZE);
    int fd = open("/proc/self/pagemap", O_RDONLY);
    ck_assert_int_ge(fd, 0);
    ck_assert_int_eq(pread(fd, &entry, sizeof entry, (off_t)(page * sizeof entry)), sizeof entry);
    close(fd);
    return entry >> 63;
}

START_TEST(dropped_pages_leave_the_process_and_come_back)
{
    const char *path = _i == 0   ? save_two_tensors("a.pt", 0)
                       : _i == 1 ? save_two_tensors("a.safetensors", 0)
                                 : save_two_tensors("shards/", sizeof values);
    sd_dict *dict;
    OK(sd_dict_open(&dict, path, NULL, NULL, &err));
    for (size_t i = 0; i < 2; i++) {
        const int32_t *data = sd_tensor_data(sd_dict_find(dict, KEYS[i]), _Alignof(int32_t));
        ck_assert(data && memcmp(data, values, sizeof values) == 0);
        ck_assert(is_mapped_in(data + COUNT - 1));
        sd_checkpoint_drop_pages(sd_dict_checkpoint(dict));
        ck_assert(!is_mapped_in(data) && !is_mapped_in(data + COUNT - 1));
        ck_assert(memcmp(data, values, sizeof values) == 0);
    }
    sd_dict_free(dict);
}

/* Dropping anonymous pages would zero them. Only a buffer that starts a page could show that. */
START_TEST(the_callers_memory_is_never_dropped)
{
    size_t size;
    void *file = read_file(save_two_tensors("a.pt", 0), &size);
    void *lent;
    ck_assert_int_eq(posix_memalign(&lent, (size_t)sysconf(_SC_PAGESIZE), size), 0);
    memcpy(lent, file, size);
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_open_memory(&checkpoint, lent, size, NULL, &err));
    sd_checkpoint_drop_pages(checkpoint);
    ck_assert(memcmp(lent, file, size) == 0);
    sd_checkpoint_free(checkpoint);
    free(lent);
    free(file);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, dropped_pages_leave_the_process_and_come_back, 0, 3);
    tcase_add_test(tests, the_callers_memory_is_never_dropped);
}
