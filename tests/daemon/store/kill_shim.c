/* Preloaded to kill its process just before the Nth call that changes a file, counted from when
 * $KILL_AT is set to N. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static void count_call(void) {
    static int calls;
    const char *fatal = getenv("KILL_AT");
    if (fatal && ++calls == atoi(fatal))
        raise(SIGKILL);
}

#define COUNTED(result, name, parameters, ...)                                                     \
    result name parameters {                                                                       \
        count_call();                                                                              \
        return ((result(*) parameters)dlsym(RTLD_NEXT, #name))(__VA_ARGS__);                       \
    }

COUNTED(ssize_t, pwrite, (int fd, const void *data, size_t size, off_t at), fd, data, size, at)
COUNTED(ssize_t, pwrite64, (int fd, const void *data, size_t size, off64_t at), fd, data, size, at)
COUNTED(int, ftruncate64, (int fd, off64_t size), fd, size)
COUNTED(int, fsync, (int fd), fd)
COUNTED(int, fdatasync, (int fd), fd)
COUNTED(int, unlink, (const char *path), path)
