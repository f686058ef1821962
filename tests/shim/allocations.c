/* Preloaded into a tool, this fails the Nth allocation. Those of libcrypto do not count: it makes
 * thousands as it starts.
 *
 *     FAULT_STEP   N, counted from 1
 *     FAULT_LOG    a file that is created when that allocation is reached */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* These are the C library's own names for its allocator, and for the parameters. */
/* NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

/* dladdr() is slow, and libcrypto allocates from only a few places. */
static bool is_in_libcrypto(void *caller)
{
    static void *_Atomic known[8];
    size_t count = 0;
    for (; count < 7 && known[count]; count++) {
        if (known[count] == caller)
            return true;
    }
    Dl_info place;
    if (!dladdr(caller, &place) || !strstr(place.dli_fname, "libcrypto"))
        return false;
    known[count] = caller;
    return true;
}

static bool fails(void *caller)
{
    static atomic_long calls;
    const char *chosen = getenv("FAULT_STEP");
    if (!chosen || is_in_libcrypto(caller) || ++calls != strtol(chosen, NULL, 10))
        return false;
    const char *log = getenv("FAULT_LOG");
    if (log)
        close(open(log, O_WRONLY | O_CREAT, 0600));
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : __libc_realloc(old, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : __libc_memalign(alignment, size);
}

/* NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
