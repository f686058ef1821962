/* Bytes that lie in a GPU's memory. */
#ifndef SD_DEVICE_RESIDENT_H
#define SD_DEVICE_RESIDENT_H

#include "device/queue.h"
#include "tensor/tensor.h"

typedef struct sd_resident {
    sd_bytes bytes;
    sd_device device;
    uint8_t *data;
    bool allocated;  /* data is freed with it */
    sd_bytes *block; /* keeps data alive, if that is a part of a larger allocation */
    sd_release_fn *release;
    void *context;
} sd_resident;

/* NULL for any other kind of bytes. */
sd_resident *sd_resident_of(const sd_bytes *bytes);

/* For a tensor that has elements, and whose storage is resident. */
const uint8_t *sd_first_element(const sd_tensor *tensor);

/* Device memory with undefined content. */
sd_status sd_resident_allocate(sd_resident **out, const sd_device *device, uint64_t size,
                               sd_error *err);

/* NULL if memory ran out. */
sd_resident *sd_resident_part(sd_resident *block, uint64_t offset, uint64_t size);

#endif
