/* Mappings, and leases on parts of them. A mapping lasts as long as anything can read it. */
#include <sys/mman.h>

#include "glue.h"

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4 /* from <linux/mman.h>; older C libraries lack it */
#endif

static PyObject *mapping_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    int fd, writable = 0;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "in|p", &fd, &size, &writable))
        return NULL;
    void *bytes =
        mmap(NULL, (size_t)size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    Mapping *self = (Mapping *)type->tp_alloc(type, 0);
    if (!self) {
        munmap(bytes, (size_t)size);
        return NULL;
    }
    self->bytes = bytes;
    self->size = (size_t)size;
    return OBJECT(self);
}

static void mapping_dealloc(Mapping *self) {
    munmap(self->bytes, self->size);
    if (self->copy_on_write)
        munmap(self->copy_on_write, self->size);
    PyMem_Free(self->arena);
    object_free(self);
}

static PyObject *mapping_make_arena(Mapping *self, PyObject *args) {
    Connection *connection;
    unsigned short slot;
    if (!PyArg_ParseTuple(args, "O!H", glue.Connection, &connection, &slot))
        return NULL;
    if (!self->arena && !(self->arena = PyMem_Malloc(sizeof *self->arena)))
        return PyErr_NoMemory();
    ipcrt_arena_init(self->arena, connection->core.lanes, slot % IPCRT_ARENAS, self->bytes,
                     self->size);
    Py_RETURN_NONE;
}

/* The private mapping is made ahead of need, to spare a descriptor. Without it, lease_make_private
 * fails. */
static PyObject *mapping_add_copy_on_write(Mapping *self, PyObject *args) {
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    void *bytes = mmap(NULL, self->size, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    self->copy_on_write = bytes == MAP_FAILED ? NULL : bytes;
    Py_RETURN_NONE;
}

static int mapping_buffer(Mapping *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, OBJECT(self), self->bytes, (Py_ssize_t)self->size, 1, flags);
}

static PyType_Spec mapping_spec = {
    "ipcrt._glue.Mapping", sizeof(Mapping), 0, Py_TPFLAGS_DEFAULT,
    (PyType_Slot[]){
        {Py_tp_new, mapping_new},
        {Py_tp_dealloc, mapping_dealloc},
        {Py_bf_getbuffer, mapping_buffer},
        {Py_tp_members, (PyMemberDef[]){MEMBER(Mapping, size, T_PYSSIZET, READONLY), {0}}},
        {Py_tp_methods,
         (PyMethodDef[]){
             {"make_arena", METHOD(mapping_make_arena), METH_VARARGS, NULL},
             {"add_copy_on_write", METHOD(mapping_add_copy_on_write), METH_VARARGS, NULL},
             {0}}},
        {0}}};

Lease *lease_new(Mapping *mapping, uint8_t *bytes, size_t size) {
    Lease *self = PyObject_New(Lease, glue.Lease);
    if (!self)
        return NULL;
    self->mapping = (Mapping *)Py_NewRef(mapping);
    self->bytes = bytes;
    self->size = size;
    self->connection = NULL;
    self->forks = glue.forks;
    self->whole_pages = 0;
    self->parked = NULL;
    self->must_copy = false;
    return self;
}

/* Moves page tables, to anywhere if `to` is NULL. With MREMAP_DONTUNMAP, `from` stays mapped. */
static void *pages_move(void *from, void *to, size_t size, int flags) {
    void *moved = mremap(from, size, size, MREMAP_MAYMOVE | (to ? MREMAP_FIXED : 0) | flags, to);
    return moved == MAP_FAILED ? NULL : moved;
}

/* From now on, what this process writes there is seen by nobody else; it reads as before. The
 * shared pages are parked, to come back without a fault each. It fails before Linux 5.13. */
bool lease_make_private(Lease *self) {
    Mapping *mapping = self->mapping;
    size_t size = self->whole_pages;
    if (!size || !mapping->copy_on_write ||
        mprotect(mapping->copy_on_write, mapping->size, PROT_READ | PROT_WRITE) < 0)
        return false;
    uint8_t *private = mapping->copy_on_write + (self->bytes - mapping->bytes);
    return (self->parked = pages_move(self->bytes, NULL, size, MREMAP_DONTUNMAP)) &&
           pages_move(private, self->bytes, size, MREMAP_DONTUNMAP);
}

static void lease_dealloc(Lease *self) {
    bool reusable = !self->parked || pages_move(self->parked, self->bytes, self->whole_pages, 0);
    if (self->mapping->arena && reusable)
        ipcrt_arena_hold(self->mapping->arena, (size_t)(self->bytes - self->mapping->bytes), -1);
    if (self->connection) {
        ipcrt_connection_release(&self->connection->core, self->number, self->forks != glue.forks);
        Py_DECREF(self->connection);
    }
    Py_DECREF(self->mapping);
    object_free(self);
}

static int lease_buffer(Lease *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, OBJECT(self), self->bytes, (Py_ssize_t)self->size,
                             !self->mapping->arena, flags);
}

static PyType_Spec lease_spec = {
    "ipcrt._glue.Lease", sizeof(Lease), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, lease_dealloc}, {Py_bf_getbuffer, lease_buffer}, {0}}};
