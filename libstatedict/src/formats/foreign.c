/* Names the files that people take for checkpoints. */
#include "formats/format.h"

#include <ctype.h>
#include <strings.h>

static const char DOWNLOAD_AGAIN[] =
    "The download failed. Check its address and your login, and fetch the file again.";
static const char USE_ORIGINAL[] = "Use the PyTorch checkpoint that it was made from.";

static const struct {
    const char *start;
    const char *what;
    const char *advice;
} signatures[] = {
    {"version https://git-lfs", "a Git LFS pointer", "Fetch the real file with: git lfs pull"},
    {"<!doctype html", "an HTML page", DOWNLOAD_AGAIN},
    {"<html", "an HTML page", DOWNLOAD_AGAIN},
    {"<?xml", "an XML document", DOWNLOAD_AGAIN},
    {"GGUF", "a GGUF model", USE_ORIGINAL},
    {"\x89HDF", "an HDF5 file", USE_ORIGINAL},
    {"\x93NUMPY", "a numpy array", USE_ORIGINAL},
};

sd_status sd_fail_foreign(sd_error *err, const char *name, sd_text head)
{
    if (head.size == 0)
        return sd_fail_damaged(err, name, "the file is empty");
    while (head.size > 0 && isspace((unsigned char)head.data[0]))
        head = sd_text_from(head, 1);
    for (size_t i = 0; i < SD_COUNT_OF(signatures); i++) {
        size_t size = strlen(signatures[i].start);
        if (head.size >= size && strncasecmp(head.data, signatures[i].start, size) == 0) {
            sd_error_fill(err, SD_ERR_FORMAT, "%s: is %s, not a checkpoint", name,
                          signatures[i].what);
            sd_advise(err, "%s", signatures[i].advice);
            return SD_ERR_FORMAT;
        }
    }
    sd_error_fill(err, SD_ERR_FORMAT, "%s: not a checkpoint: it starts like no format we read",
                  name);
    sd_advise(err, "Check the path, and see what the file is with the command file(1).");
    return SD_ERR_FORMAT;
}
