/* Names the files that people take for checkpoints. */
#include "formats/format.h"

#include <ctype.h>
#include <strings.h>

static const char DOWNLOAD_AGAIN[] =
    "The download failed. Check its address and your login, and fetch the file again.";
static const char USE_ORIGINAL[] = "Use the PyTorch checkpoint that it was made from.";
static const char UNPACK[] = "Unpack it first, or pipe what its unpacker writes into the input -.";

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
    {"\xFD"
     "7zXZ",
     "an xz archive", UNPACK},
    {"\x28\xB5\x2F\xFD", "a Zstandard archive", UNPACK},
    {"BZh", "a bzip2 archive", UNPACK},
    {"7z\xBC\xAF", "a 7-Zip archive", UNPACK},
    {"Rar!\x1A", "a RAR archive", UNPACK},
};

/* ONNX has no signature. Its protobuf starts with a small version, then one of a few fields. */
static bool is_onnx(sd_text head)
{
    enum { VERSION_FIELD = 0x08, NEWEST_VERSION = 31 };
    return head.size > 3 && head.data[0] == VERSION_FIELD && head.data[1] > 0 &&
           head.data[1] <= NEWEST_VERSION && head.data[2] &&
           strchr("\x12\x1A\x22\x28\x32\x3A\x42", head.data[2]);
}

static sd_status fail_as(sd_error *err, const char *name, const char *what, const char *advice)
{
    sd_error_fill(err, SD_ERR_FORMAT, "%s: is %s, not a checkpoint", name, what);
    sd_advise(err, "%s", advice);
    return SD_ERR_FORMAT;
}

/* It is many zips in a row, and only its name tells. */
sd_status sd_refuse_fragment(const sd_source *source, sd_error *err)
{
    if (!sd_text_ends(sd_text_of(source->name), ".distcp"))
        return SD_OK;
    sd_error_fill(err, SD_ERR_FORMAT, "%s: is only one data file of a distributed checkpoint",
                  source->name);
    sd_advise(err, "Name the folder that it lies in.");
    return SD_ERR_FORMAT;
}

sd_status sd_fail_foreign(sd_error *err, const char *name, sd_text head)
{
    if (head.size == 0)
        return sd_fail_damaged(err, name, "the file is empty");
    if (is_onnx(head))
        return fail_as(err, name, "an ONNX model", USE_ORIGINAL);
    while (head.size > 0 && isspace((unsigned char)head.data[0]))
        head = sd_text_from(head, 1);
    for (size_t i = 0; i < SD_COUNT_OF(signatures); i++) {
        size_t size = strlen(signatures[i].start);
        if (head.size >= size && strncasecmp(head.data, signatures[i].start, size) == 0)
            return fail_as(err, name, signatures[i].what, signatures[i].advice);
    }
    sd_error_fill(err, SD_ERR_FORMAT, "%s: not a checkpoint: it starts like no format we read",
                  name);
    sd_advise(err, "Check the path, and see what the file is with the command file(1).");
    return SD_ERR_FORMAT;
}
