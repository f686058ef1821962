/* Arenas, growing arrays and byte buffers. A zeroed one is empty and ready. */
#ifndef SD_BASE_MEMORY_H
#define SD_BASE_MEMORY_H

#include "base/error.h"
#include "base/text.h"

#include <stdlib.h>

#define SD_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t sd_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t sd_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline void sd_add_capped(uint64_t *sum, uint64_t amount)
{
    *sum += sd_min(amount, UINT64_MAX - *sum);
}

enum { SD_ARENA_LANES = 3, SD_LARGEST_RECYCLED = 80 };

typedef struct sd_arena_lane {
    char *next;
    size_t left;
    size_t block_size;
} sd_arena_lane;

/* Many small objects that die together. */
typedef struct sd_arena {
    struct sd_arena_block *blocks;
    sd_arena_lane lanes[SD_ARENA_LANES];
    void *recycled[SD_LARGEST_RECYCLED / 8]; /* a list for each size */
    uint64_t used;                           /* the sum of all requests */
} sd_arena;

/* Zeroed and aligned to 8; NULL if memory ran out. */
void *sd_arena_alloc(sd_arena *arena, size_t size);

/* Objects of one lane lie side by side, so that a pass over only those reads little memory, and in
 * order. The other functions use lane 0. */
void *sd_arena_alloc_in(sd_arena *arena, size_t lane, size_t size);

/* Frees a large object, or lets a small one's memory serve a later request of the same size, if
 * that is a multiple of 8. size is what was asked for. */
void sd_arena_recycle(sd_arena *arena, void *object, size_t size);

void *sd_arena_copy(sd_arena *arena, const void *data, size_t size);

/* Both add a NUL. */
char *sd_arena_text(sd_arena *arena, sd_text text);
char *sd_arena_join(sd_arena *arena, sd_text first, sd_text second);

/* A copy that is safe to print. */
char *sd_arena_escaped(sd_arena *arena, sd_text text);

void sd_arena_free(sd_arena *arena);

#define SD_VECTOR(type)  \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

/* Returns items, moved if it had to grow. *capacity stays below needed if memory ran out. */
void *sd_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

/* Both are false if memory ran out. The caller frees vector->items. */
#define SD_RESERVE(vector, needed)                                                        \
    ((needed) <= (vector)->capacity ||                                                    \
     ((vector)->items =                                                                   \
          sd_grow((vector)->items, &(vector)->capacity, needed, sizeof *(vector)->items), \
      (needed) <= (vector)->capacity))
#define SD_PUSH(vector, ...)                    \
    (SD_RESERVE(vector, (vector)->count + 1) && \
     ((vector)->items[(vector)->count] = (__VA_ARGS__), (vector)->count++, true))

/* Remembers a failed allocation, so that a writer checks once, at its end. */
typedef struct sd_buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
} sd_buffer;

void sd_buffer_grow(sd_buffer *buffer, size_t more);
void sd_buffer_printf(sd_buffer *buffer, const char *format, ...) SD_PRINTF(2); /* short pieces */
void sd_buffer_free(sd_buffer *buffer);

/* Inline, since most additions are a few bytes of a constant size. */
static inline void sd_buffer_add(sd_buffer *buffer, const void *data, size_t size)
{
    if (size > buffer->capacity - buffer->size)
        sd_buffer_grow(buffer, size);
    if (buffer->failed || !buffer->data || size == 0)
        return;
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
}

static inline void sd_buffer_add_le(sd_buffer *buffer, uint64_t value, size_t width)
{
    sd_buffer_add(buffer, &value, width);
}

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "libstatedict needs a little-endian host"
#endif

static inline uint64_t sd_load_le(const void *data, size_t width)
{
    uint64_t value = 0;
    memcpy(&value, data, width);
    return value;
}

/* Copies a caller's options over zeroed ones. Its struct may be older and so shorter. Its padding
 * may hold anything, so a new field must start at or after the former sizeof. */
void sd_options_copy(void *options, size_t size, const void *given);

/* The same, but refuses options without a size, whose every field would go unheeded. */
sd_status sd_options_take(void *options, size_t size, const void *given, sd_error *err);

#endif
