/* Read, write, read: what opens comes back equal from every format that takes it, also after an
 * edit, and after a save in place. */
#include "fuzz.h"

#include <stdio.h>

static const sd_save_options replacing = {
    .struct_size = sizeof replacing, .replace = true, .work = &fuzz_work};

/* A file that we wrote must open, unless it is now past a limit or carries the input's damage. */
static void require_saved(const sd_checkpoint *checkpoint, const char *path)
{
    sd_checkpoint *again;
    sd_status status = sd_checkpoint_open(&again, path, &fuzz_limits, &error);
    REQUIRE(status == SD_OK || status == SD_ERR_LIMIT);
    if (again && checkpoint)
        require_equal(checkpoint, again);
    sd_checkpoint_free(again);
}

static void note_loss(void *lost, const char *text)
{
    (void)text;
    *(bool *)lost = true;
}

static void save_as(const sd_checkpoint *checkpoint, sd_format format)
{
    sd_save_options options = replacing;
    bool lost = false;
    options.format = format;
    /* Safetensors leaves out values that are no tensors, and says so. */
    options.notice = format == SD_FORMAT_SAFETENSORS ? note_loss : NULL;
    options.context = &lost;
    options.replace = false; /* which would wait for the disk */
    const char *path = scratch_path("out");
    if (succeeded(sd_checkpoint_save(checkpoint, path, &options, &error)))
        require_saved(lost ? NULL : checkpoint, path);
    remove(path);
}

static void save_weights(sd_checkpoint *checkpoint, bool cast)
{
    if (cast && succeeded(sd_checkpoint_cast(checkpoint, SD_BFLOAT16, NULL, &error)))
        save_as(checkpoint, SD_FORMAT_ZIP);
    if (succeeded(sd_checkpoint_keep_weights(checkpoint, NULL, &error))) {
        save_as(checkpoint, SD_FORMAT_ZIP);
        save_as(checkpoint, SD_FORMAT_SAFETENSORS);
    }
}

static void edit(sd_checkpoint *checkpoint, size_t choice)
{
    sd_edit_options options = SD_OPTIONS(sd_edit_options);
    REQUIRE(sd_changes_new(&options.changes, &error) == SD_OK);
    if (choice & 1)
        succeeded(sd_checkpoint_strip_wrappers(checkpoint, &options, &error));
    if (choice & 2)
        succeeded(sd_checkpoint_add_prefix(checkpoint, NULL, &options, &error));
    if (choice & 4)
        succeeded(sd_checkpoint_map_location(checkpoint, "cuda:3", &options, &error));
    sd_changes_free(options.changes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t choice = 0;
    for (size_t i = 0; i < size; i++)
        choice += data[i];
    const char *path = write_scratch("in", data, size);
    sd_checkpoint *checkpoint;
    if (!succeeded(sd_checkpoint_open(&checkpoint, path, &fuzz_limits, &error)))
        return 0;
    edit(checkpoint, choice);
    save_as(checkpoint, SD_FORMAT_ZIP);
    save_as(checkpoint, SD_FORMAT_LEGACY);
    if (choice & 8) {
        save_weights(checkpoint, choice & 16);
    } else if (succeeded(sd_checkpoint_save_in_place(checkpoint, &replacing, &error))) {
        require_saved(checkpoint, scratch_path("in"));
    }
    sd_checkpoint_free(checkpoint);
    return 0;
}
