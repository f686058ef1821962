/* The immutable content of a storage, shared by reference count: a range of a source, or whatever
 * a table of operations produces (inflated, assembled, converted, fetched from a device). */
#ifndef SD_IO_BYTES_H
#define SD_IO_BYTES_H

#include "base/checksum.h"
#include "base/work.h"
#include "io/window.h"

/* How much to read at a time: large enough for the kernel, small enough for the CPU's cache. */
enum { SD_BLOCK_SIZE = 256 << 10 };

typedef struct sd_bytes sd_bytes;

/* One thread's way into some bytes. Start it as {bytes}, and close it after use. */
typedef struct sd_cursor {
    sd_bytes *bytes;
    void *state;        /* the table's own */
    sd_window *window;  /* to read plain ranges through; may be NULL */
    bool is_extra_pass; /* so sd_cursor_skim() counts it as no progress */
    sd_sum *sum;        /* of all that is read, unless NULL */
    /* If it is given, computed bytes sum what they read of their origin here, and leave
     * the check to the reader. That saves a pass. */
    sd_sum *origin_sum;
} sd_cursor;

typedef struct sd_bytes_ops {
    /* The range is not empty and lies within the bytes. */
    sd_status (*read)(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size, sd_error *err);
    void (*close)(sd_cursor *cursor); /* called if state is set */
    void (*destroy)(sd_bytes *bytes); /* all but the struct and its source; may be NULL */
    /* Checks on all threads the CRCs that a read would check on one. May be NULL. */
    sd_status (*verify_inputs)(sd_bytes *bytes, sd_work *work, sd_error *err);
    const struct sd_comparer *comparer; /* see compare/pair/comparer.h; may be NULL */
} sd_bytes_ops;

/* Other kinds embed this as their first member. */
struct sd_bytes {
    const sd_bytes_ops *ops; /* NULL for a plain range of source */
    sd_source *source;       /* where they come from; may be NULL if there are ops */
    uint64_t offset;
    uint64_t size;
    size_t read_memory; /* what an open cursor may allocate */
    const char *doubt;  /* why a damaged file's may not be the ones that were saved, or NULL */
    atomic_uint references;
    uint32_t crc;
    bool has_crc;
    bool checks_itself; /* reading them checks the CRCs of what they are made from */
    bool big_endian;
    atomic_bool read_through; /* all were read once, and matched any CRC */
    bool sequential;          /* cheap to read only from start to end, so not worth splitting up */
    /* Bytes that were cut or computed from others have no CRC of their own, so that of their
     * origin is checked. They mirror it if reading them through reads it through, in order. */
    bool mirrors_origin;
    sd_bytes *origin;
};

/* Allocates struct_size zeroed bytes and retains source. NULL if memory ran out. */
sd_bytes *sd_bytes_new(size_t struct_size, const sd_bytes_ops *ops, sd_source *source,
                       uint64_t size);

/* The range must lie within the source. NULL if memory ran out. */
sd_bytes *sd_bytes_range(sd_source *source, uint64_t offset, uint64_t size);

sd_bytes *sd_bytes_retain(sd_bytes *bytes);
void sd_bytes_release(sd_bytes *bytes);

/* Where they lie in the address space, or NULL. */
const uint8_t *sd_bytes_memory(const sd_bytes *bytes);

/* The file's name, for errors. */
const char *sd_bytes_origin(const sd_bytes *bytes);

sd_status sd_cursor_read(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size,
                         sd_error *err);
void sd_cursor_close(sd_cursor *cursor);

/* One read through a cursor of its own. */
sd_status sd_bytes_read(sd_bytes *bytes, uint64_t offset, void *buffer, size_t size, sd_error *err);

/* Reads from start to end and keeps nothing, for the cursor's sum, then closes it. block has
 * SD_BLOCK_SIZE bytes; it and work may be NULL. */
sd_status sd_cursor_skim(sd_cursor *cursor, uint64_t start, uint64_t end, void *block,
                         sd_work *work, sd_error *err);

/* Takes the CRC of all of the bytes, and fails unless it is the one that they have, if any. */
sd_status sd_bytes_accept(sd_bytes *bytes, uint32_t crc, sd_error *err);

/* Checks their CRC, or else their origin's, in a pass of its own, unless that was done before. work
 * may be NULL; otherwise its threads share the pass. */
sd_status sd_bytes_verify(sd_bytes *bytes, sd_work *work, sd_error *err);

/* The result of reading them, unless their file was written to meanwhile. What was read may then be
 * a mixture. */
sd_status sd_unless_bytes_changed(const sd_bytes *bytes, sd_status status, sd_error *err);

/* Reverses each group of width bytes. */
void sd_swap_bytes(void *data, size_t size, size_t width);

/* "name: what does not match its checksum", with advice. */
sd_status sd_fail_checksum(sd_error *err, const char *name, const char *what);

#endif
