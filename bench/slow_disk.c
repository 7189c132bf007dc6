/* Preloaded to make each sync take SLOW_DISK_MIN_US to SLOW_DISK_MAX_US more, as on a real disk. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sync_slowly(long call, int fd) {
    long least = atol(getenv("SLOW_DISK_MIN_US")), most = atol(getenv("SLOW_DISK_MAX_US"));
    usleep(least + random() % (most - least + 1));
    return syscall(call, fd);
}

int fsync(int fd) { return sync_slowly(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_slowly(SYS_fdatasync, fd); }
