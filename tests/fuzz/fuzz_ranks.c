/* Sets of ranks. The input takes the place of the fixture that it is most like, among its siblings.
 * Most mutants keep their size, so only fixtures of that size are considered. */
#include "fuzz.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static size_t count_equal_bytes(const char *path, const uint8_t *data, size_t size)
{
    struct stat info;
    REQUIRE(stat(path, &info) == 0);
    if (!S_ISREG(info.st_mode) || (size_t)info.st_size != size)
        return 0;
    FILE *file = fopen(path, "rb");
    REQUIRE(file != NULL);
    size_t equal = 0;
    for (int byte; size > 0 && (byte = fgetc(file)) != EOF; size--)
        equal += byte == *data++;
    REQUIRE(fclose(file) == 0);
    return equal;
}

/* NULL if no fixture has that size. */
static const char *find_original(const uint8_t *data, size_t size)
{
    static glob_t fixtures;
    if (fixtures.gl_pathc == 0)
        REQUIRE(glob(FIXTURES "/ranks/*/*/*", 0, NULL, &fixtures) == 0 &&
                glob(FIXTURES "/ranks/*/*/*/*", GLOB_APPEND, NULL, &fixtures) == 0);
    const char *original = NULL;
    for (size_t i = 0, most = 0; i < fixtures.gl_pathc; i++) {
        size_t equal = count_equal_bytes(fixtures.gl_pathv[i], data, size);
        if (equal > most) {
            most = equal;
            original = fixtures.gl_pathv[i];
        }
    }
    return original;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *original = find_original(data, size);
    if (!original)
        return -1;
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%.*s*", (int)(basename(original) - original), original);
    glob_t set;
    REQUIRE(glob(pattern, 0, NULL, &set) == 0);
    for (size_t i = 0; i < set.gl_pathc; i++) {
        const char *name = basename(set.gl_pathv[i]);
        if (strcmp(set.gl_pathv[i], original) == 0)
            write_scratch(name, data, size);
        else
            REQUIRE(symlink(set.gl_pathv[i], scratch_path(name)) == 0);
    }
    sd_checkpoint *checkpoint;
    if (succeeded(sd_checkpoint_open(&checkpoint, scratch_path(""), &fuzz_limits, &error)))
        read_everything(checkpoint);
    sd_checkpoint_free(checkpoint);
    for (size_t i = 0; i < set.gl_pathc; i++)
        REQUIRE(remove(scratch_path(basename(set.gl_pathv[i]))) == 0);
    globfree(&set);
    return 0;
}
