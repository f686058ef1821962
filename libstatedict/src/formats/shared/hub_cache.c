#include "formats/shared/hub_cache.h"

#include "io/output.h"
#include "tensor/elements.h"

#include <fnmatch.h>
#include <stdio.h>

bool sd_lies_in_hub_cache(const sd_source *file)
{
    char *folder = file->path ? sd_folder_of(file->path) : NULL;
    char *real = folder ? sd_os_real_path(folder) : NULL;
    bool found = real && (fnmatch("*/models--*/snapshots/*", real, 0) == 0 ||
                          fnmatch("*/models--*/blobs", real, 0) == 0);
    free(real);
    free(folder);
    return found;
}

sd_status sd_check_blob(sd_blob_verdict *verdict, sd_source *file, sd_work *work, sd_error *err)
{
    enum { DIGITS = 2 * SD_SHA256_SIZE };
    char *real = file->path && !file->piped ? sd_os_real_path(file->path) : NULL;
    const char *name = real ? sd_base_name(real) : "";
    *verdict = SD_NO_BLOB;
    if (strlen(name) != DIGITS || strspn(name, "0123456789abcdef") != DIGITS ||
        !sd_text_ends((sd_text){real, (size_t)(name - real)}, "/blobs/") ||
        !sd_same_file(sd_os_stat(real), file->opened)) {
        free(real);
        return SD_OK;
    }
    sd_storage storage = {
        .bytes = sd_bytes_range(file, 0, file->size), .size = file->size, .swap_width = 1};
    sd_tensor all = {SD_UINT8,
                     1,
                     .shape = (int64_t[]){(int64_t)file->size},
                     .strides = (int64_t[]){1},
                     .count = file->size,
                     .storage = &storage};
    uint8_t digest[SD_SHA256_SIZE] = {0};
    void *block = malloc(SD_BLOCK_SIZE);
    sd_status status = storage.bytes && block ? sd_elements_hash(&all, block, work, digest, err)
                                              : sd_fail_memory(err);
    char text[DIGITS + 1];
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(text + 2 * i, 3, "%02x", digest[i]);
    *verdict = strcmp(text, name) == 0 ? SD_BLOB_MATCHES : SD_BLOB_DIFFERS;
    sd_bytes_release(storage.bytes);
    free(block);
    free(real);
    return status;
}
