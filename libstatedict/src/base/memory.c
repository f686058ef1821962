#include "base/memory.h"

#include "os/os.h"

#include <stdarg.h>
#include <stdio.h>

/* AddressSanitizer sees an overrun within a block only if it is told where the objects end. */
#if defined(__SANITIZE_ADDRESS__)
#define WITH_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define WITH_ADDRESS_SANITIZER
#endif
#endif

#ifdef WITH_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#define FORBID __asan_poison_memory_region
#define ALLOW __asan_unpoison_memory_region
enum { GAP = 16 };
#else
#define FORBID(start, size) (void)0
#define ALLOW(start, size) (void)0
enum { GAP = 0 };
#endif

struct sd_arena_block {
    struct sd_arena_block *next;
    struct sd_arena_block *previous;
};

enum {
    FIRST_BLOCK_SIZE = 4096,
    LARGE_OBJECT = 64 << 10, /* from this size on, an object has a block to itself */
    HUGE_PAGES_FROM = 8 << 20,
    LARGEST_BLOCK_SIZE = 32 << 20,
};

static void *add_block(sd_arena *arena, size_t size)
{
    struct sd_arena_block *block = calloc(1, sizeof *block + size);
    if (!block)
        return NULL;
    /* With small pages, a large graph spends a third of its time in page faults. In a small one,
     * the unused end of a huge page would be a good part of the memory. */
    if (size >= HUGE_PAGES_FROM)
        sd_os_prefer_huge_pages(block, size);
    block->next = arena->blocks;
    if (block->next)
        block->next->previous = block;
    arena->blocks = block;
    return block + 1;
}

static void remove_block(sd_arena *arena, struct sd_arena_block *block)
{
    *(block->previous ? &block->previous->next : &arena->blocks) = block->next;
    if (block->next)
        block->next->previous = block->previous;
    free(block);
}

static void **recycled_list(sd_arena *arena, size_t size)
{
    return size > 0 && size % 8 == 0 && size <= SD_LARGEST_RECYCLED ? &arena->recycled[size / 8 - 1]
                                                                    : NULL;
}

void sd_arena_recycle(sd_arena *arena, void *object, size_t size)
{
    if (size >= LARGE_OBJECT)
        remove_block(arena, (struct sd_arena_block *)object - 1);
    void **list = recycled_list(arena, size);
    if (!list)
        return;
    *(void **)object = *list;
    *list = object;
    FORBID(object, size);
}

void *sd_arena_alloc_in(sd_arena *arena, size_t lane, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    arena->used += size;
    if (size >= LARGE_OBJECT)
        return add_block(arena, size);
    void **list = recycled_list(arena, size);
    if (list && *list) {
        void *again = *list;
        ALLOW(again, size);
        *list = *(void **)again;
        return memset(again, 0, size);
    }
    sd_arena_lane *own = &arena->lanes[lane];
    size_t room = GAP + (size ? (size + 7) & ~(size_t)7 : 8);
    if (room > own->left) {
        size_t block_size = sd_max(FIRST_BLOCK_SIZE, own->block_size);
        if (room > block_size / 4)
            return add_block(arena, size);
        char *fresh = add_block(arena, block_size);
        if (!fresh)
            return NULL;
        FORBID(fresh, block_size);
        *own = (sd_arena_lane){fresh, block_size, sd_min(2 * block_size, LARGEST_BLOCK_SIZE)};
    }
    void *result = own->next;
    ALLOW(result, size);
    own->next += room;
    own->left -= room;
    return result;
}

void *sd_arena_alloc(sd_arena *arena, size_t size)
{
    return sd_arena_alloc_in(arena, 0, size);
}

void *sd_arena_copy(sd_arena *arena, const void *data, size_t size)
{
    void *copy = sd_arena_alloc(arena, size);
    if (copy && size > 0)
        memcpy(copy, data, size);
    return copy;
}

char *sd_arena_join(sd_arena *arena, sd_text first, sd_text second)
{
    char *joined = sd_arena_alloc(arena, first.size + second.size + 1);
    if (joined) {
        memcpy(joined, first.data, first.size);
        memcpy(joined + first.size, second.data, second.size);
    }
    return joined;
}

char *sd_arena_text(sd_arena *arena, sd_text text)
{
    return sd_arena_join(arena, text, sd_text_of(""));
}

char *sd_arena_escaped(sd_arena *arena, sd_text text)
{
    if (text.size > 0 && sd_text_plain_start(text) == text.size)
        return sd_arena_text(arena, text);
    size_t capacity = sd_text_escape(NULL, 0, text.data, text.size) + 1;
    char *copy = sd_arena_alloc(arena, capacity);
    if (copy)
        sd_text_escape(copy, capacity, text.data, text.size);
    return copy;
}

void sd_arena_free(sd_arena *arena)
{
    while (arena->blocks) {
        struct sd_arena_block *next = arena->blocks->next;
        free(arena->blocks);
        arena->blocks = next;
    }
    *arena = (sd_arena){0};
}

void *sd_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    size_t wanted = sd_max(sd_max(needed, 16), 2 * *capacity);
    void *grown = wanted <= SIZE_MAX / item_size ? realloc(items, wanted * item_size) : NULL;
    if (!grown)
        return items;
    *capacity = wanted;
    return grown;
}

void sd_buffer_grow(sd_buffer *buffer, size_t more)
{
    if (buffer->failed || more <= buffer->capacity - buffer->size)
        return;
    buffer->data = sd_grow(buffer->data, &buffer->capacity, buffer->size + more, 1);
    buffer->failed = more > buffer->capacity - buffer->size;
}

void sd_buffer_printf(sd_buffer *buffer, const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    sd_buffer_add(buffer, text, strlen(text));
}

void sd_buffer_free(sd_buffer *buffer)
{
    free(buffer->data);
    *buffer = (sd_buffer){0};
}

void sd_options_copy(void *options, size_t size, const void *given)
{
    memset(options, 0, size);
    if (given)
        memcpy(options, given, sd_min(size, *(const size_t *)given));
    *(size_t *)options = size;
}

sd_status sd_options_take(void *options, size_t size, const void *given, sd_error *err)
{
    sd_options_copy(options, size, given);
    if (!given || *(const size_t *)given >= sizeof(size_t))
        return SD_OK;
    sd_error_fill(err, SD_ERR_ARGUMENT, "the options have no struct_size");
    sd_advise(err, "Initialise them with SD_OPTIONS().");
    return SD_ERR_ARGUMENT;
}
