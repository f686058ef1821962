/* The version, errors and options. These conventions hold throughout the library:
 *
 * - A function that can fail returns sd_status and takes an sd_error last, which may be NULL.
 * - A handle returned through the first parameter is the caller's to free, and is NULL after a
 *   failure. Every other pointer is lent: the caller never frees it. Free functions accept NULL.
 * - A getter, which is a function that only looks into a handle and cannot fail, accepts NULL. It
 *   then gives 0, false or NULL, so look-ups can be chained. Reading a NULL tensor is an error.
 * - Any number of threads may use a handle through const pointers at once. A call that takes it
 *   without const needs it alone.
 * - The library keeps no global state, prints nothing and never ends the process.
 * - Later versions may add functions, enum values, and fields at the end of a struct that is lent
 *   or has a struct_size. The other structs never change, since callers allocate them: sd_error,
 *   sd_check_totals and sd_injection. */
#ifndef STATEDICT_CORE_H
#define STATEDICT_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SD_VERSION_MAJOR 0
#define SD_VERSION_MINOR 2
#define SD_VERSION_PATCH 0

#if defined(__GNUC__)
#define SD_API __attribute__((visibility("default")))
#else
#define SD_API
#endif

/* Initialises any options struct to its defaults. Passing NULL options also means the defaults.
 *
 *     sd_save_options options = SD_OPTIONS(sd_save_options);
 *
 * It records the struct's size, so a program keeps working when the struct grows. A struct_size of
 * 0 gives SD_ERR_ARGUMENT, except in sd_work_options, where it means the defaults. */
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

/* Filled on failure only. Both texts are single lines of UTF-8, safe to print on a terminal. They
 * are for people, and may be reworded: a program asks sd_error_cause(). */
typedef struct sd_error {
    sd_status status;
    char message[1024]; /* "file: cause" */
    char advice[1024];  /* what to do next; may be empty */
} sd_error;

/* The failures that a program may want to tell apart. Each names its status, without SD_ERR_. */
typedef enum sd_cause {
    SD_CAUSE_OTHER = 0,                /* the status says all that is known */
    SD_CAUSE_NO_SUCH_FILE = 1,         /* IO */
    SD_CAUSE_NO_PERMISSION = 2,        /* IO */
    SD_CAUSE_NO_SPACE = 3,             /* IO: the disk or the quota is full */
    SD_CAUSE_OUTPUT_IS_FOLDER = 4,     /* IO */
    SD_CAUSE_CHANGED = 5,              /* IO: another program wrote to the input meanwhile */
    SD_CAUSE_NOT_A_CHECKPOINT = 6,     /* FORMAT */
    SD_CAUSE_DAMAGED = 7,              /* FORMAT or CHECKSUM: a checkpoint, but a broken one */
    SD_CAUSE_MALFORMED_LISTING = 8,    /* FORMAT */
    SD_CAUSE_LISTING = 9,              /* UNSUPPORTED: a listing has no tensor data */
    SD_CAUSE_NO_HASHES = 10,           /* UNSUPPORTED: the listing was made without hashes */
    SD_CAUSE_WHOLE_MODEL = 11,         /* UNSUPPORTED: a whole model's keys cannot change */
    SD_CAUSE_NOT_IN_PLACE = 12,        /* UNSUPPORTED: a pipe, an archive or a read-only format */
    SD_CAUSE_MAX_PICKLE_SIZE = 13,     /* LIMIT: this and the next four name an open option */
    SD_CAUSE_MAX_DEPTH = 14,           /* LIMIT */
    SD_CAUSE_MAX_PATHS = 15,           /* LIMIT */
    SD_CAUSE_MAX_INFLATION = 16,       /* LIMIT */
    SD_CAUSE_MAX_EXPANSION = 17,       /* LIMIT */
    SD_CAUSE_NO_SUCH_PATH = 18,        /* NOT_FOUND; candidates: the keys that exist at that step */
    SD_CAUSE_NO_STATE_DICT = 19,       /* NOT_FOUND */
    SD_CAUSE_SEVERAL_STATE_DICTS = 20, /* AMBIGUOUS; candidates: their selections */
    SD_CAUSE_SEVERAL_FILES = 21,       /* AMBIGUOUS; candidates: their names in the folder */
    SD_CAUSE_SEVERAL_MEMBERS = 22,     /* AMBIGUOUS; candidates: their names in the archive */
    SD_CAUSE_FILE_EXISTS = 23,         /* EXISTS */
    SD_CAUSE_PREFIX_EXISTS = 24,       /* EXISTS */
    SD_CAUSE_LOCKED = 25,              /* CONFLICT: another program is changing the file */
    SD_CAUSE_UNSUPPORTED_TENSOR = 26,  /* CONFLICT: the output's format cannot hold a tensor */
    SD_CAUSE_LONE_SHARD = 27,          /* CONFLICT: the shard would not match its index */
    SD_CAUSE_OUTPUT_IS_INPUT = 28,     /* ARGUMENT */
    SD_CAUSE_BEYOND_REPAIR = 29,       /* FORMAT or CHECKSUM: nothing of it can be saved */
    SD_CAUSE_GPU_UNUSABLE = 30,        /* DEVICE or MEMORY: a GPU is absent or too small */
    SD_CAUSE_LOSES_WEIGHTS = 31,       /* CONFLICT: the output would lack weights of the input */
    SD_CAUSE_NO_SUCH_MEMBER = 32,      /* NOT_FOUND; candidates: the members that exist */
    SD_CAUSE_SHADOWED = 33,            /* EXISTS: loaders would prefer a file beside the output */
    SD_CAUSE_PART_OF_MODEL = 34,       /* CONFLICT: one rank's slices, which are not the model */
    SD_CAUSE_BROKEN_SET = 35,          /* FORMAT: the files of ranks do not make one checkpoint */
    SD_CAUSE_NO_CONFIG = 36,           /* NOT_FOUND: a recipe needs the model's configuration */
    SD_CAUSE_NO_LORA_CONFIG = 37,      /* NOT_FOUND: LoRA factors, without their scale */
    SD_CAUSE_NO_BLOCK_SIZE = 38,       /* NOT_FOUND: float8 scales, without their blocks' size */
    SD_CAUSE_NO_SPECTRAL_DIM = 39,     /* NOT_FOUND: spectral norm, without its dimension */
    SD_CAUSE_LONE_ADAPTER = 40,        /* NOT_FOUND: LoRA factors, without their base's weights */
    SD_CAUSE_SCALED_WEIGHT = 41,       /* CONFLICT: the edit needs weights without a scale */
    SD_CAUSE_NEEDS_FOLDING = 42,       /* CONFLICT: the model needs plain weights */
    SD_CAUSE_NEEDED_TENSOR = 43,       /* CONFLICT: the model lacks a bias or the like */
    SD_CAUSE_HANG = 44                 /* DEVICE: it did not finish its work in time */
} sd_cause;

/* This and the next two need an error as the library filled it, or a copy of the whole struct. */
SD_API sd_cause sd_error_cause(const sd_error *err);
/* How many things there were to choose from; 0 for a cause without candidates. */
SD_API size_t sd_error_candidate_count(const sd_error *err);
/* Lends a candidate, safe to print. NULL past the end, and for candidates that did not fit in the
 * 1,024 bytes that they share with the message. sd_listing_new() finds all state dicts and keys. */
SD_API const char *sd_error_candidate(const sd_error *err, size_t index);

/* Called with how many of the total bytes are done; returns false to cancel. Any thread of the
 * operation may call it, but never two at once. It must not use the operation's handles. */
typedef bool sd_progress_fn(void *context, uint64_t done, uint64_t total);

/* Threads and progress reports, for an operation that reads tensor data. */
typedef struct sd_work_options {
    size_t struct_size;
    size_t threads; /* 0: the CPUs that the process may use */
    sd_progress_fn *progress;
    void *context;
} sd_work_options;

/* The version of the library in use, such as "0.2.0". The macros give that of the headers. */
SD_API const char *sd_version(void);

/* Makes size bytes of text from a file safe to print: control characters, marks that reorder
 * text and invalid UTF-8 become escapes such as \n and \x1b. Like snprintf(), it writes at most
 * capacity bytes including the NUL, and returns the length of the whole result. */
SD_API size_t sd_text_escape(char *buffer, size_t capacity, const char *text, size_t size);

SD_END_DECLS

#endif
