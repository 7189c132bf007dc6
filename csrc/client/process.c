/* Telling a process from its ancestors. A fork made in C runs no hook of Python's, but the kernel
 * gives every child a zeroed copy of a page that is marked MADV_WIPEONFORK. */
#include <sys/mman.h>

#include "client.h"

uint64_t *ipcrt_process_page;

__attribute__((constructor)) static void process_map_page(void) {
    void *page =
        mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED && madvise(page, sizeof(uint64_t), MADV_WIPEONFORK) == 0)
        ipcrt_process_page = page;
}

uint64_t ipcrt_process_generation(void) {
    static uint64_t latest; /* a child inherits it, and so counts on from there */
    if (UNLIKELY(!*ipcrt_process_page))
        *ipcrt_process_page = ++latest;
    return *ipcrt_process_page;
}
