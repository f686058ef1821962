/* Preloaded into a tool, this fails the Nth allocation. Those of libcrypto do not count: it makes
 * thousands as it starts.
 *
 *     FAULT_STEP   N, counted from 1
 *     FAULT_LOG    a file that is created when that allocation is reached */
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* These are the C library's own names for its allocator, and for the parameters. */
/* NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static int is_in_libcrypto(struct dl_phdr_info *library, size_t size, void *caller)
{
    (void)size;
    for (size_t i = 0; strstr(library->dlpi_name, "libcrypto") && i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *part = &library->dlpi_phdr[i];
        if ((uintptr_t)caller - (library->dlpi_addr + part->p_vaddr) < part->p_memsz)
            return true;
    }
    return false;
}

static bool fails(void *caller)
{
    static atomic_long calls;
    const char *chosen = getenv("FAULT_STEP");
    if (!chosen || dl_iterate_phdr(is_in_libcrypto, caller) || ++calls != strtol(chosen, NULL, 10))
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
