/* Preloaded into the runtime to play a disk that keeps only what was synced.
 *
 * Each sync of a regular file copies the file to $DISK_SHIM/<inode>: what a power cut would leave.
 * Files in $DISK_SHIM steer it: while "off" exists syncs do nothing, while "stall" exists they
 * wait, and while "fail" exists they fail. Every sync adds a byte to "syncs" as it begins.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

/* A slow disk, so that a confirmation sent ahead of its sync is caught. */
#define SYNC_US 2000

static bool is_set(int folder, const char *name) { return faccessat(folder, name, F_OK, 0) == 0; }

static void count_sync(int folder) {
    int tally = openat(folder, "syncs", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (write(tally, ".", 1) != 1)
        abort();
    close(tally);
}

static void keep_copy(int folder, int fd, const struct stat *file) {
    char source[32], copy[32], partial[48], pin[48];
    snprintf(source, sizeof source, "/proc/self/fd/%d", fd);
    snprintf(copy, sizeof copy, "%llu", (unsigned long long)file->st_ino);
    snprintf(partial, sizeof partial, "%s.%d", copy, gettid());
    snprintf(pin, sizeof pin, "%s.pin", copy);

    /* Closing a second descriptor drops SQLite's locks, so open one only when there is no choice.
     */
    int in = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY ? open(source, O_RDONLY) : fd;
    int out = openat(folder, partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    for (off_t done = 0; done < file->st_size;)
        if (sendfile(out, in, &done, file->st_size - done) <= 0)
            abort();
    close(out);
    if (in != fd)
        close(in);
    usleep(SYNC_US);
    /* The link keeps the inode's number from passing to a later file. */
    if (linkat(AT_FDCWD, source, folder, pin, AT_SYMLINK_FOLLOW) && errno != EEXIST)
        perror("disk shim");
    if (renameat(folder, partial, folder, copy))
        abort();
}

int fsync(int fd) {
    struct stat file;
    if (fstat(fd, &file))
        return -1;
    if (!S_ISREG(file.st_mode))
        return 0;

    int folder = open(getenv("DISK_SHIM"), O_DIRECTORY | O_CLOEXEC);
    count_sync(folder);
    while (is_set(folder, "stall"))
        usleep(1000);
    bool failed = is_set(folder, "fail");
    if (!failed && !is_set(folder, "off"))
        keep_copy(folder, fd, &file);
    close(folder);
    if (failed)
        errno = EIO;
    return failed ? -1 : 0;
}

int fdatasync(int fd) { return fsync(fd); }
