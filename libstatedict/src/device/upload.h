/* Fills a GPU's memory from storages, on several threads, through pinned buffers. */
#ifndef SD_DEVICE_UPLOAD_H
#define SD_DEVICE_UPLOAD_H

#include "base/work.h"
#include "device/resident.h"

typedef struct sd_upload {
    sd_storage *storage;
    sd_resident *target;
    uint32_t crc; /* of what was read, if the storage records one */
} sd_upload;

/* All targets are on one GPU. They get the bytes in native order. */
sd_status sd_upload_all(sd_upload *uploads, size_t count, sd_work *work, sd_error *err);

#endif
