/* Preloaded to play a kernel short of memory: a doorbell takes three tries to ring, and two to
 * read. */
#include <errno.h>
#include <sys/socket.h>

ssize_t send(int fd, const void *bytes, size_t size, int flags) {
    static _Thread_local unsigned calls;
    if (size != 1 || ++calls % 3 == 0)
        return sendto(fd, bytes, size, flags, 0, 0);
    errno = ENOBUFS;
    return -1;
}

ssize_t recv(int fd, void *bytes, size_t size, int flags) {
    static _Thread_local unsigned calls;
    if (flags != MSG_DONTWAIT || ++calls % 2 == 0)
        return recvfrom(fd, bytes, size, flags, 0, 0);
    errno = ENOMEM;
    return -1;
}
