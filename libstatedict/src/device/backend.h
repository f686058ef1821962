/* What a kind of device must offer. The cpu table is built in; the cuda table comes from a module,
 * which includes this file and links nothing of the library. */
#ifndef SD_DEVICE_BACKEND_H
#define SD_DEVICE_BACKEND_H

#include "device/comparison.h"
#include "device/kernels.h"

/* Raise it with any change to the structs here or in the headers above. */
enum { SD_BACKEND_VERSION = 2 };

/* The one symbol that a module exports, an sd_backend. */
#define SD_BACKEND_SYMBOL "sd_cuda_backend"

typedef enum sd_trouble {
    SD_TROUBLE_NONE = 0,
    SD_TROUBLE_NO_DRIVER,
    SD_TROUBLE_OLD_DRIVER,
    SD_TROUBLE_NO_DEVICE,
    SD_TROUBLE_NO_CODE, /* the module was built for other architectures */
    SD_TROUBLE_MEMORY,
    SD_TROUBLE_FOREIGN_POINTER,
    SD_TROUBLE_NO_BLAS,
    SD_TROUBLE_HANG,
    SD_TROUBLE_OTHER,
} sd_trouble;

/* Zeroed for success. The texts are static. */
typedef struct sd_outcome {
    sd_trouble trouble;
    const char *call;
    const char *reason;
} sd_outcome;

typedef struct sd_device_facts {
    char model[256];
    char bus[32];       /* the PCI address, by which nvidia-smi knows it too; may be empty */
    uint32_t design[4]; /* where these and model are equal, so are the bits of all results */
    uint32_t multiprocessors;
} sd_device_facts;

/* c = a b, of row-major float32 matrices. An operand that is flipped is stored transposed. */
typedef struct sd_product {
    const float *a; /* rows x depth */
    const float *b; /* depth x columns */
    float *c;
    int rows;
    int columns;
    int depth;
    bool flip_a;
    bool flip_b;
} sd_product;

/* Work on one device, done in order. One thread at a time may use it. */
typedef struct sd_stream sd_stream;

/* Any thread may call any of these, and its current device stays as it was. No size is 0. */
typedef struct sd_backend {
    uint32_t version;

    /* The others may be called once this has succeeded. */
    sd_outcome (*count)(int *count);
    sd_outcome (*current)(int *device);
    sd_outcome (*describe)(int device, sd_device_facts *facts);

    sd_outcome (*free_memory)(int device, size_t *size);

    /* Finds the device that holds a caller's memory, and waits for all work on it. */
    sd_outcome (*adopt)(const void *memory, size_t size, int *device);

    /* Lets copies from one device to another go directly, where the hardware allows. */
    sd_outcome (*connect)(int from, int to, bool *direct);

    /* Aligned to 256 bytes. Pinned memory is on the host. After a hang nothing is released, since
     * that would wait for the device, which may also still be using it. */
    sd_outcome (*allocate)(int device, size_t size, bool pinned, void **memory);
    void (*release)(int device, void *memory, bool pinned);

    sd_outcome (*open)(int device, sd_stream **stream);
    void (*close)(sd_stream *stream); /* after a wait */

    /* The rest only queue work. The memory that it uses must be left alone until wait(), which
     * gives the first failure. After one, the stream takes no more work. The wait ends in a hang
     * if the work is not done so many seconds after it was queued, and the device is then given up.
     * The host's side of a transfer must be pinned, or the call itself could wait for ever. */
    sd_outcome (*wait)(sd_stream *stream, double seconds);
    void (*upload)(sd_stream *stream, void *to, const void *host, size_t size);
    void (*download)(sd_stream *stream, void *host, const void *from, size_t size);
    void (*send)(sd_stream *stream, int to_device, void *to, const void *from, size_t size);
    void (*fill)(sd_stream *stream, void *to, uint8_t byte, size_t size);
    void (*multiply)(sd_stream *stream, const sd_product *product);
    void (*launch)(sd_stream *stream, const sd_launch *launch);
    void (*compare)(sd_stream *stream, const sd_comparison_job *job);
    void (*checksum)(sd_stream *stream, const void *data, size_t size, uint64_t *sum);
    void (*sweep)(sd_stream *stream, const sd_sweep_job *job);

    /* As fast as the device can. False if it does not have that precision. */
    bool (*multiply_matrices)(sd_stream *stream, const sd_matrices *matrices);
} sd_backend;

#endif
