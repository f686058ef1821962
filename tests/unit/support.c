#include "support.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

sd_error err;

static char scratch_folder[512];

void expect_status(sd_status actual, sd_status expected, const char *text, int line)
{
    ck_assert_msg(actual == expected, "line %d: status %d, not %d: %s", line, actual, expected,
                  actual ? err.message : "");
    ck_assert_msg(!actual || strstr(err.message, text) || strstr(err.advice, text),
                  "line %d: '%s' is not in: %s %s", line, text, err.message, err.advice);
}

static const char *join(const char *folder, const char *name)
{
    static char buffers[8][1024];
    static size_t turn;
    char *path = buffers[turn++ % 8];
    snprintf(path, sizeof buffers[0], "%s/%s", folder, name);
    return path;
}

const char *fixture_path(const char *name)
{
    return join(FIXTURES, name);
}

const char *scratch_path(const char *name)
{
    return join(scratch_folder, name);
}

sd_checkpoint *open_fixture(const char *name)
{
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_open(&checkpoint, fixture_path(name), NULL, &err));
    return checkpoint;
}

sd_tensor *make_tensor(sd_dtype dtype, size_t rank, const int64_t *shape, const void *data)
{
    size_t size = sd_dtype_size(dtype);
    for (size_t d = 0; d < rank; d++)
        size *= (size_t)shape[d];
    sd_storage *storage;
    sd_tensor *tensor;
    OK(sd_storage_copy(&storage, data, size, NULL, &err));
    OK(sd_tensor_new(&tensor, storage, dtype, rank, shape, NULL, &err));
    sd_storage_free(storage);
    return tensor;
}

void *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    ck_assert_ptr_nonnull(file);
    ck_assert_int_eq(fseek(file, 0, SEEK_END), 0);
    *size = (size_t)ftell(file);
    rewind(file);
    void *data = malloc(*size + 1);
    ck_assert_uint_eq(fread(data, 1, *size, file), *size);
    fclose(file);
    return data;
}

static void make_scratch_folder(void)
{
    const char *parent = getenv("TMPDIR");
    snprintf(scratch_folder, sizeof scratch_folder, "%s/statedict-XXXXXX",
             parent ? parent : "/tmp");
    ck_assert_ptr_nonnull(mkdtemp(scratch_folder));
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

static void remove_scratch_folder(void)
{
    nftw(scratch_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int main(int argc, char **argv)
{
    Suite *suite = suite_create(argc > 0 ? basename(argv[0]) : "suite");
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, 300);
    tcase_add_checked_fixture(tests, make_scratch_folder, remove_scratch_folder);
    add_tests(tests);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_NORMAL);
    bool passed = srunner_ntests_failed(runner) == 0 && srunner_ntests_run(runner) > 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
