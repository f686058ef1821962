/* Version, errors and options. These conventions hold throughout the library:
 *
 * - What can fail returns sd_status and takes an sd_error last, which may be NULL.
 * - A handle returned through the first parameter is the caller's to free, and is NULL after a
 *   failure. Everything else is lent. Free functions accept NULL.
 * - Any number of threads may use a handle through const pointers at once. A call that takes it
 *   without const needs it alone.
 * - The library keeps no global state, prints nothing and never ends the process.
 * - Later versions may add values to an enum, and fields to the end of a struct that is lent or has
 *   a struct_size. The others, which callers allocate, never change: sd_error, sd_check_totals
 *   and sd_injection. */
#ifndef STATEDICT_CORE_H
#define STATEDICT_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SD_VERSION_MAJOR 0
#define SD_VERSION_MINOR 1
#define SD_VERSION_PATCH 0

#if defined(__GNUC__)
#define SD_API __attribute__((visibility("default")))
#else
#define SD_API
#endif

/* Initialises any options struct to its defaults, which NULL options also mean:
 *
 *     sd_save_options options = SD_OPTIONS(sd_save_options);
 *
 * It records the struct's size, so a program keeps working when the struct grows. Options whose
 * struct_size is 0 give SD_ERR_ARGUMENT; only sd_work_options then count as the defaults. */
/* clang-format off */
#ifdef __cplusplus
#define SD_OPTIONS(type) ([] { type o = type(); o.struct_size = sizeof o; return o; }())
#define SD_BEGIN_DECLS extern "C" {
#define SD_END_DECLS }
#else
#define SD_OPTIONS(type) {.struct_size = sizeof(type)}
#define SD_BEGIN_DECLS
#define SD_END_DECLS
#endif
/* clang-format on */

SD_BEGIN_DECLS

typedef enum sd_status {
    SD_OK = 0,
    SD_ERR_ARGUMENT = 1,    /* the caller passed something invalid */
    SD_ERR_MEMORY = 2,      /* host or device memory ran out */
    SD_ERR_IO = 3,          /* a file could not be read or written */
    SD_ERR_FORMAT = 4,      /* not a checkpoint, or one that is cut off or contradicts itself */
    SD_ERR_CHECKSUM = 5,    /* bytes do not match their recorded CRC */
    SD_ERR_UNSUPPORTED = 6, /* valid, but beyond this library or the chosen format */
    SD_ERR_LIMIT = 7,       /* past a limit of sd_open_options */
    SD_ERR_NOT_FOUND = 8,   /* no such key, path or state dict */
    SD_ERR_AMBIGUOUS = 9,   /* several candidates; select one */
    SD_ERR_EXISTS = 10,     /* the output file or the prefix is there already */
    SD_ERR_CONFLICT = 11,   /* an edit would lose or mix up data */
    SD_ERR_DEVICE = 12,     /* a device is absent or failed */
    SD_ERR_CANCELLED = 13   /* the progress callback asked to stop */
} sd_status;

/* Filled on failure only. Both texts are single lines of UTF-8, safe to print on a terminal. */
typedef struct sd_error {
    sd_status status;
    char message[1024]; /* "file: cause" */
    char advice[1024];  /* what to do next; may be empty */
} sd_error;

/* Told how many of the total bytes are done; returns false to cancel. It may be called from any
 * of the operation's threads, but never from two at once. It must not use the operation's handles.
 */
typedef bool sd_progress_fn(void *context, uint64_t done, uint64_t total);

/* How an operation that reads tensor data goes about it. */
typedef struct sd_work_options {
    size_t struct_size;
    size_t threads; /* 0: the CPUs that the process may use */
    sd_progress_fn *progress;
    void *context;
} sd_work_options;

/* The version of the library in use, such as "0.1.0". */
SD_API const char *sd_version(void);

/* Makes size bytes of text from a file safe to print: control characters, marks that reorder
 * text and invalid UTF-8 become escapes such as \n and \x1b. Like snprintf(), it writes at most
 * capacity bytes including the NUL, and returns the length of the whole result. */
SD_API size_t sd_text_escape(char *buffer, size_t capacity, const char *text, size_t size);

SD_END_DECLS

#endif
