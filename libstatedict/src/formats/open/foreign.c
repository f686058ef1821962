/* Names the files that people take for checkpoints. */
#include "formats/legacy/legacy.h"
#include "formats/open/parts.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

static const char DOWNLOAD_AGAIN[] =
    "The download failed. Check its address and your login, and fetch the file again.";
static const char USE_ORIGINAL[] = "Use the PyTorch checkpoint that it was made from.";
static const char NOTHING_WRITTEN[] =
    "Its save or download failed, maybe on a full disk. Fetch it again, or go back to an earlier "
    "checkpoint.";
static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
static const char UNPACK[] = "Unpack it first, or pipe what its unpacker writes into the input -.";

static const struct {
    const char *start;
    const char *what;
    const char *advice;
} signatures[] = {
    {"version https://git-lfs", "a Git LFS pointer", "Fetch the real file with: git lfs pull"},
    {"<!doctype html", "an HTML page", DOWNLOAD_AGAIN},
    {"<html", "an HTML page", DOWNLOAD_AGAIN},
    {"<head", "an HTML page", DOWNLOAD_AGAIN},
    {"<body", "an HTML page", DOWNLOAD_AGAIN},
    {"<!--", "an HTML page", DOWNLOAD_AGAIN},
    {"<?xml", "an XML document", DOWNLOAD_AGAIN},
    {"<Error>", "an XML document", DOWNLOAD_AGAIN},
    {"{\"error\"", "a server's error message", DOWNLOAD_AGAIN},
    {"GGUF", "a GGUF model", USE_ORIGINAL},
    {"\x89HDF", "an HDF5 file", USE_ORIGINAL},
    {"ZF0x", "a compressed joblib file", USE_ORIGINAL},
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
    sd_error_fill_cause(err, SD_CAUSE_NOT_A_CHECKPOINT, "%s: is %s, not a checkpoint", name, what);
    sd_advise(err, "%s", advice);
    return SD_ERR_FORMAT;
}

/* It is many zips in a row, and only its name tells. */
sd_status sd_refuse_fragment(const char *name, sd_error *err)
{
    if (!sd_text_ends(sd_text_of(name), ".distcp"))
        return SD_OK;
    sd_error_fill(err, SD_ERR_FORMAT, "%s: is only one data file of a distributed checkpoint",
                  name);
    sd_advise(err, "Name the folder that it lies in.");
    return SD_ERR_FORMAT;
}

static bool has_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && !sd_os_stat(path).error;
}

/* Browsers and desktops unpack what they take for a zip, into the folder that is in it or around
 * that. */
sd_status sd_fail_foreign_folder(sd_error *err, const char *folder, const sd_folder_list *files)
{
    char inner[PATH_MAX] = "";
    bool found = has_file(folder, "data.pkl");
    for (size_t i = 0; i < files->count && !found; i++) {
        const char *name = sd_os_list_at(files, i);
        found = name[0] != '.' && snprintf(inner, sizeof inner, "%s/%s", folder, name) < PATH_MAX &&
                has_file(inner, "data.pkl");
    }
    if (!found) {
        sd_error_fill_cause(err, SD_CAUSE_NOT_A_CHECKPOINT,
                            "%s: is a folder without a checkpoint in it", folder);
        sd_advise(err, "Check the path, and see what the folder holds.");
        return SD_ERR_FORMAT;
    }
    sd_error_fill(err, SD_ERR_FORMAT,
                  "%s: is an unpacked checkpoint: the folder of a zip that torch.save wrote",
                  inner[0] ? inner : folder);
    sd_advise(err, "Use the file as it was before it was unpacked, or pack the folder again from "
                   "the one above it: zip -0 -r model.pt FOLDER");
    return SD_ERR_FORMAT;
}

static bool is_start_of(sd_text head, const char *signature)
{
    return sd_text_starts(sd_text_of(signature), head);
}

static const char *foreign_kind(sd_text head, const char **advice)
{
    if (sd_text_starts(head, sd_text_of(BYTE_ORDER_MARK)))
        head = sd_text_from(head, strlen(BYTE_ORDER_MARK));
    *advice = USE_ORIGINAL;
    if (is_onnx(head))
        return "an ONNX model";
    while (head.size > 0 && isspace((unsigned char)head.data[0]))
        head = sd_text_from(head, 1);
    for (size_t i = 0; i < SD_COUNT_OF(signatures); i++) {
        size_t size = strlen(signatures[i].start);
        *advice = signatures[i].advice;
        if (head.size >= size && strncasecmp(head.data, signatures[i].start, size) == 0)
            return signatures[i].what;
    }
    return NULL;
}

const char *sd_foreign_weights(sd_text head)
{
    const char *advice;
    const char *what = foreign_kind(head, &advice);
    return advice == DOWNLOAD_AGAIN ? NULL : what;
}

bool sd_is_start_of_save(sd_text head)
{
    return is_start_of(head, "PK\3\4") || is_start_of(head, "\x80\x02" SD_LEGACY_MAGIC);
}

sd_status sd_fail_foreign(sd_error *err, const char *name, sd_text head)
{
    if (head.size == 0)
        return fail_as(err, name, "empty (0 bytes)", NOTHING_WRITTEN);
    if (head.size >= 16 && head.data[0] == 0 &&
        memcmp(head.data, head.data + 1, head.size - 1) == 0)
        return fail_as(err, name, "a file that starts with nothing but zeros", NOTHING_WRITTEN);
    if (sd_is_start_of_save(head))
        return sd_fail_damaged(err, name, "cut off after its first %zu bytes", head.size);
    const char *advice;
    const char *what = foreign_kind(head, &advice);
    if (what)
        return fail_as(err, name, what, advice);
    return sd_fail_with(err, SD_CAUSE_NOT_A_CHECKPOINT,
                        "%s: not a checkpoint: it starts like no format we read", name);
}
