/* Stands in for libFuzzer in other builds: gives a target each file in the named folders. */
#include "fuzz.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

static size_t replayed;

static int replay(const char *path, const struct stat *info, int kind)
{
    if (kind != FTW_F)
        return 0;
    size_t size = (size_t)info->st_size;
    uint8_t *data = malloc(size ? size : 1);
    FILE *file = fopen(path, "rb");
    REQUIRE(data && file && fread(data, 1, size, file) == size && fclose(file) == 0);
    fprintf(stderr, "%s\n", path);
    LLVMFuzzerTestOneInput(data, size);
    free(data);
    replayed++;
    return 0;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        REQUIRE(ftw(argv[i], replay, 8) == 0);
    REQUIRE(replayed > 0);
    return 0;
}
