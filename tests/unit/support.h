/* What the Check suites share. A suite defines add_tests(); main() is in support.c. */
#ifndef SD_TESTS_SUPPORT_H
#define SD_TESTS_SUPPORT_H

#include <statedict/statedict.h>

#include <check.h>

void add_tests(TCase *tests);

/* The error that tests pass to every call. */
extern sd_error err;

void expect_status(sd_status actual, sd_status expected, const char *text, int line);

#define OK(call) expect_status(call, SD_OK, "", __LINE__)

/* The call fails with this status, and its message or advice contains text. */
#define FAILS(call, status, text) expect_status(call, status, text, __LINE__)

/* Opens a file under fixtures/, such as "prefix/plain.pt". */
sd_checkpoint *open_fixture(const char *name);

/* Each returns one of a few buffers that take turns. The scratch folder is the test's own. */
const char *fixture_path(const char *name);
const char *scratch_path(const char *name);

/* A tensor over a copy of row-major data. */
sd_tensor *make_tensor(sd_dtype dtype, size_t rank, const int64_t *shape, const void *data);

/* A file's content, which the caller frees. */
void *read_file(const char *path, size_t *size);

#endif
