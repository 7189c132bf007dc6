/* What Python cannot ask of the kernel or the C library itself. A Python built against an old C
 * library, such as conda's, lacks even memfd_create and pidfd_open. */
#include <malloc.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util.h"

#define PIDFD_OPEN 434 /* on every architecture; old headers lack it */

int ipcrt_memfd_create(const char *name, unsigned flags) {
    return (int)syscall(SYS_memfd_create, name, flags);
}

int ipcrt_pidfd_open(int pid) { return (int)syscall(PIDFD_OPEN, pid, 0); }

uint64_t ipcrt_path_signature(const char *path) {
    struct stat file;
    if (stat(path, &file))
        return 0;
    uint64_t fields[] = {file.st_dev, file.st_ino, (uint64_t)file.st_ctim.tv_sec,
                         (uint64_t)file.st_ctim.tv_nsec};
    return hash_bytes(fields, sizeof fields, 0) | 1;
}

void ipcrt_keep_heap(void) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
#endif
}
