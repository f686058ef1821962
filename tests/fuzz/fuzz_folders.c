/* Shard indexes and the metadata of distributed checkpoints, beside the fixtures' data files. */
#include "fuzz.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void link_files(const char *pattern)
{
    glob_t found;
    REQUIRE(glob(pattern, 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        REQUIRE(symlink(found.gl_pathv[i], scratch_path(basename(found.gl_pathv[i]))) == 0);
    globfree(&found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool linked;
    if (!linked) {
        link_files(FIXTURES "/sharded/*/*-of-*");
        link_files(FIXTURES "/distributed/*/*.distcp");
        linked = true;
    }
    bool is_json = size > 0 && data[0] == '{';
    const char *name = is_json ? "model.safetensors.index.json" : ".metadata";
    write_scratch(name, data, size);
    sd_checkpoint *checkpoint;
    if (succeeded(sd_checkpoint_open(&checkpoint, scratch_path(""), &fuzz_limits, &error)))
        read_everything(checkpoint);
    sd_checkpoint_free(checkpoint);
    REQUIRE(remove(scratch_path(name)) == 0);
    return 0;
}
