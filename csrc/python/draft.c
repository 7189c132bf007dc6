/* Draft: the checked arguments of a send. Every kind of send is parsed here. */
#include <math.h>

#include "glue.h"

enum {
    TO,
    BODY,
    TYPE,
    HEADERS,
    PRIORITY,
    TTL,
    SEND_TIMEOUT,
    CORRELATION,
    PERSISTENT,
    KEY,
    CONFIRM,
    CONFIRM_TO,
    SEND_ARGUMENTS
};

/* Each call takes the options up to some point. A reply's arguments start at BODY. */
#define REPLY_OPTIONS "type", "headers", "priority", "ttl", "timeout"
#define REQUEST_OPTIONS REPLY_OPTIONS, "correlation_id", "persistent"
#define SEND_OPTIONS REQUEST_OPTIONS, "key", "confirm", "confirm_to"

static struct signature signatures[] = {
    [REQUEST] = {"request", 2, 2, {"to", "body", REQUEST_OPTIONS}, {0}},
    [PUBLISH] = {"publish", 2, 2, {"topic", "body", REQUEST_OPTIONS, "key"}, {0}},
    [SEND] = {"send", 2, 2, {"to", "body", SEND_OPTIONS}, {0}},
    [REPLY] = {"reply", 1, 1, {"body", REPLY_OPTIONS}, {0}},
    [LOAN] = {"loan", 2, 2, {"to", "nbytes", SEND_OPTIONS}, {0}}};

/* Points the draft at a body that needs no conversion. False, with no exception, for any other. */
bool body_borrow(PyObject *body, struct draft *draft) {
    if (LIKELY(PyBytes_CheckExact(body))) {
        draft->message.body = PyBytes_AS_STRING(body);
        draft->view.len = PyBytes_GET_SIZE(body);
        draft->message.shape.content = IPCRT_BYTES;
    } else if (PyUnicode_Check(body) &&
               (draft->message.body = PyUnicode_AsUTF8AndSize(body, &draft->view.len))) {
        draft->message.shape.content = IPCRT_TEXT;
    } else {
        PyErr_Clear();
        return false;
    }
    draft->message.shape.body = (uint32_t)draft->view.len;
    return true;
}

/* Python may add to the headers, which this replaces with a new reference. */
static bool draft_convert_body(struct draft *draft, PyObject *body, PyObject **headers) {
    bool plain =
        PyByteArray_CheckExact(body) ||
        (PyMemoryView_Check(body) && PyBuffer_IsContiguous(PyMemoryView_GET_BUFFER(body), 'C'));
    draft->message.shape.content = IPCRT_BYTES;
    if (plain)
        return PyObject_GetBuffer(body, &draft->view, PyBUF_C_CONTIGUOUS) == 0;
    PyObject *encoded = PyObject_CallFunctionObjArgs(glue.encode_body, body, *headers, NULL),
             *given;
    if (!encoded)
        return false;
    bool parsed =
        PyArg_ParseTuple(encoded, "by*O", &draft->message.shape.content, &draft->view, &given);
    if (parsed)
        Py_SETREF(*headers, Py_NewRef(given));
    Py_DECREF(encoded);
    return parsed;
}

static bool draft_set_headers(struct draft *draft, PyObject *headers) {
    if (!PyDict_Check(headers))
        return PyErr_Format(PyExc_TypeError, "headers must be a dict, not %s",
                            Py_TYPE(headers)->tp_name);
    PyObject *name;
    for (Py_ssize_t at = 0; PyDict_Next(headers, &at, &name, NULL);)
        if (!PyUnicode_Check(name))
            return PyErr_Format(PyExc_TypeError, "the name of a header must be a str, not %R",
                                name);
    if (!(draft->headers = PyObject_CallOneArg(glue.encode_headers, headers)))
        return false;
    Py_ssize_t size = PyBytes_GET_SIZE(draft->headers);
    if (size > IPCRT_MAX_HEADERS)
        return PyErr_Format(glue.TooLarge,
                            "the headers take %zd bytes, and the limit is 65,535; "
                            "put the rest in the body",
                            size);
    draft->message.headers = PyBytes_AS_STRING(draft->headers);
    draft->message.shape.headers = (uint16_t)size;
    return true;
}

/* A loan has only the size of its body, so far. */
static bool draft_set_size(struct draft *draft, PyObject *nbytes) {
    draft->view.len = PyNumber_AsSsize_t(nbytes, NULL);
    if (draft->view.len < 0 && !PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "nbytes must be 0 or more, not %R", nbytes);
    return draft->view.len >= 0;
}

static bool draft_set_content(struct draft *draft, PyObject *body, PyObject *headers) {
    draft->body = Py_NewRef(body);
    headers = Py_NewRef(headers ? headers : Py_None);
    bool done = (draft->purpose == LOAN
                     ? draft_set_size(draft, body)
                     : body_borrow(body, draft) || draft_convert_body(draft, body, &headers)) &&
                (headers == Py_None || draft_set_headers(draft, headers));
    Py_DECREF(headers);
    if (draft->view.obj)
        draft->message.body = draft->view.buf;
    if (UNLIKELY(done && draft->view.len > IPCRT_MAX_BODY))
        return PyErr_Format(glue.TooLarge,
                            "the body has %zd bytes, and the limit is 1 GiB; send it "
                            "in parts",
                            draft->view.len);
    draft->message.shape.body = (uint32_t)draft->view.len;
    return done;
}

static bool draft_set_correlation(struct draft *draft, PyObject *correlation) {
    if (!PyUnicode_Check(correlation))
        return PyErr_Format(PyExc_TypeError, "correlation_id must be a str, not %s",
                            Py_TYPE(correlation)->tp_name);
    Py_ssize_t size;
    draft->correlation = Py_NewRef(correlation);
    if (!(draft->message.correlation = PyUnicode_AsUTF8AndSize(correlation, &size)))
        return false;
    if (size < 1 || size > IPCRT_MAX_CORRELATION)
        return PyErr_Format(PyExc_ValueError, "correlation_id must have 1 to 255 bytes, not %zd",
                            size);
    draft->message.shape.correlation = (uint8_t)size;
    return true;
}

static bool draft_set_priority(struct draft *draft, PyObject *value) {
    int overflow;
    long priority = PyIndex_Check(value) ? PyLong_AsLongAndOverflow(value, &overflow) : -1;
    if (priority < 0 || priority >= IPCRT_PRIORITIES)
        return PyErr_Format(PyIndex_Check(value) ? PyExc_ValueError : PyExc_TypeError,
                            "priority must be a whole number from 0 to 9, not %R", value);
    draft->message.priority = (unsigned char)priority;
    return true;
}

static void draft_expire_in(struct draft *draft, double seconds) {
    draft->message.expires_ns = MIN(seconds_to_ns(deadline_after(seconds)), UINT64_C(1) << 62);
}

static bool draft_set_ttl(struct draft *draft, PyObject *value) {
    double ttl;
    if (!seconds_parse(value, "ttl", &ttl))
        return false;
    if (ttl == 0)
        return PyErr_Format(PyExc_ValueError,
                            "a ttl of 0 would expire at once; None means no limit");
    draft_expire_in(draft, ttl);
    return true;
}

static bool is_text(PyObject *value, const char *text) {
    return PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, text) == 0;
}

static bool draft_set_confirm(struct draft *draft) {
    if (draft->confirm_to && !PyUnicode_Check(draft->confirm_to))
        return PyErr_Format(PyExc_TypeError, "confirm_to must be a str, not %s",
                            Py_TYPE(draft->confirm_to)->tp_name);
    draft->flags = draft->confirm_to ? IPCRT_CONFIRM_BY_MESSAGE : 0;
    if (!draft->confirm || is_text(draft->confirm, "arrived"))
        draft->flags |= IPCRT_CONFIRM_ARRIVED;
    else if (is_text(draft->confirm, "consumed"))
        draft->flags |= IPCRT_CONFIRM_CONSUMED;
    else
        return PyErr_Format(PyExc_ValueError, "confirm must be 'arrived' or 'consumed', not %R",
                            draft->confirm);
    return true;
}

static PyObject *keep(PyObject *argument) {
    return is_given(argument) ? Py_NewRef(argument) : NULL;
}

static bool draft_set_options(struct draft *draft, PyObject **values) {
    draft->type = keep(values[TYPE]);
    draft->key = keep(values[KEY]);
    draft->confirm = keep(values[CONFIRM]);
    draft->confirm_to = keep(values[CONFIRM_TO]);
    draft->timeout = keep(values[SEND_TIMEOUT]);
    if (is_given(values[PERSISTENT]) && !PyBool_Check(values[PERSISTENT]))
        return PyErr_Format(PyExc_TypeError, "persistent must be True, False or None, not %R",
                            values[PERSISTENT]);
    draft->message.persistent = is_given(values[PERSISTENT]) ? values[PERSISTENT] == Py_True : -1;
    return seconds_parse(draft->timeout, "timeout", &draft->deadline) &&
           (!values[PRIORITY] || draft_set_priority(draft, values[PRIORITY])) &&
           (!is_given(values[TTL]) || draft_set_ttl(draft, values[TTL])) &&
           (!is_given(values[CORRELATION]) || draft_set_correlation(draft, values[CORRELATION])) &&
           (!(draft->confirm || draft->confirm_to) || draft_set_confirm(draft));
}

static bool draft_parse(struct draft *draft, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords) {
    PyObject *values[SEND_ARGUMENTS] = {0};
    if (!arguments_parse(&signatures[draft->purpose], args, count, keywords,
                         values + (draft->purpose == REPLY)))
        return false;
    draft->to = Py_XNewRef(values[TO]);
    if (!draft_set_options(draft, values))
        return false;
    draft->message.ttl_from_timeout =
        draft->purpose == REQUEST && !draft->message.expires_ns && !isinf(draft->deadline);
    if (draft->message.ttl_from_timeout)
        draft_expire_in(draft, draft->deadline);
    return draft_set_content(draft, values[BODY], values[HEADERS]);
}

/* Needs draft_deinit even if it fails. `deadline` is relative until the draft has to wait. */
inline bool draft_init(struct draft *draft, enum purpose purpose, PyObject *const *args,
                       Py_ssize_t count, PyObject *keywords) {
    *draft = (struct draft){.message = {.persistent = -1, .priority = 4},
                            .deadline = INFINITY,
                            .purpose = purpose,
                            .flags = purpose == REQUEST ? IPCRT_CONFIRM_CONSUMED : 0};
    draft->bare = purpose <= SEND && count == 2 && !keywords && body_borrow(args[BODY], draft) &&
                  draft->view.len <= IPCRT_MAX_BODY;
    if (UNLIKELY(!draft->bare))
        return draft_parse(draft, args, count, keywords);
    draft->to = Py_NewRef(args[TO]);
    draft->body = Py_NewRef(args[BODY]);
    return true;
}

/* The third part of the key of the draft's route, after the address and the type; or NULL. */
inline PyObject *draft_variant(const struct draft *draft) {
    return draft->purpose == REQUEST   ? Py_True
           : draft->purpose == PUBLISH ? Py_False
           : draft->id_prefix          ? draft->id_prefix
                                       : draft->confirm_to;
}

PyObject *route_key(const struct draft *draft) {
    if (LIKELY(!draft->type && !draft_variant(draft)))
        return Py_NewRef(draft->to);
    return PyTuple_Pack(3, draft->to, or_none(draft->type), or_none(draft_variant(draft)));
}

COLD static void draft_deinit_options(struct draft *draft) {
    if (draft->view.obj)
        PyBuffer_Release(&draft->view);
    PyObject *owned[] = {draft->type,        draft->confirm,   draft->confirm_to,
                         draft->key,         draft->timeout,   draft->headers,
                         draft->correlation, draft->id_prefix, draft->identity};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        Py_XDECREF(owned[i]);
}

inline void draft_deinit(struct draft *draft) {
    Py_XDECREF(draft->to);
    Py_XDECREF(draft->body);
    Py_XDECREF(draft->completion);
    if (!draft->bare)
        draft_deinit_options(draft);
}

/* Moves the draft into an object, for Python to finish. */
PyObject *draft_box(struct draft *draft) {
    Draft *self = PyObject_New(Draft, glue.Draft);
    if (!self) {
        draft_deinit(draft);
        return NULL;
    }
    self->draft = *draft;
    self->position = 0;
    return OBJECT(self);
}

static PyObject *draft_make(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords) {
    struct draft draft;
    if (!draft_init(&draft, SEND, args, count, keywords)) {
        draft_deinit(&draft);
        return NULL;
    }
    draft.deadline = deadline_after(draft.deadline);
    return draft_box(&draft);
}

static void draft_dealloc(Draft *self) {
    self->draft.bare = false; /* Python may have set its key */
    draft_deinit(&self->draft);
    object_free(self);
}

static PyObject *draft_size(Draft *self, void *Py_UNUSED(unused)) {
    return PyLong_FromSize_t(ipcrt_shape_size(self->draft.message.shape));
}

static PyObject *draft_route_key(Draft *self, void *Py_UNUSED(unused)) {
    return route_key(&self->draft);
}

/* Replaces the body with a copy, for a send that happens after its caller has moved on. */
static PyObject *draft_detach(Draft *self, PyObject *Py_UNUSED(unused)) {
    struct draft *draft = &self->draft;
    if (!draft->view.obj)
        Py_RETURN_NONE;
    PyObject *copy = PyBytes_FromStringAndSize(draft->view.buf, draft->view.len);
    if (!copy)
        return NULL;
    PyBuffer_Release(&draft->view);
    draft->message.body = PyBytes_AS_STRING(copy);
    Py_SETREF(draft->body, copy);
    Py_RETURN_NONE;
}

static PyObject *draft_set_broker_identity(Draft *self, PyObject *args) {
    struct draft *draft = &self->draft;
    PyObject *id_prefix;
    unsigned long long serial, created_ns;
    unsigned short deliveries;
    if (!PyArg_ParseTuple(args, "O!KKH", &PyLong_Type, &id_prefix, &serial, &created_ns,
                          &deliveries))
        return NULL;
    struct ipcrt_broker_identity identity = {
        .serial = serial, .created_ns = created_ns, .deliveries = deliveries};
    PyObject *encoded = PyBytes_FromStringAndSize((const char *)&identity, sizeof identity);
    if (!encoded)
        return NULL;
    draft->message.identity = PyBytes_AS_STRING(encoded);
    Py_XSETREF(draft->identity, encoded);
    Py_XSETREF(draft->id_prefix, Py_NewRef(id_prefix));
    Py_RETURN_NONE;
}

static PyMethodDef draft_methods[] = {
    {"detach", METHOD(draft_detach), METH_NOARGS, NULL},
    {"set_broker_identity", METHOD(draft_set_broker_identity), METH_VARARGS, NULL},
    {0}};

#define DRAFT_MEMBER(field, code, flags) MEMBER_AT(Draft, #field, draft.field, code, flags)

static PyMemberDef draft_members[] = {
    DRAFT_MEMBER(to, T_OBJECT, READONLY),
    DRAFT_MEMBER(type, T_OBJECT, READONLY),
    DRAFT_MEMBER(confirm_to, T_OBJECT, READONLY),
    DRAFT_MEMBER(timeout, T_OBJECT, READONLY),
    DRAFT_MEMBER(flags, T_UBYTE, READONLY),
    DRAFT_MEMBER(purpose, T_UBYTE, READONLY),
    DRAFT_MEMBER(id_prefix, T_OBJECT, READONLY),
    MEMBER_AT(Draft, "ttl_from_timeout", draft.message.ttl_from_timeout, T_BOOL, READONLY),
    MEMBER_AT(Draft, "persistent", draft.message.persistent, T_SHORT, READONLY),
    DRAFT_MEMBER(key, T_OBJECT, 0),
    MEMBER_AT(Draft, "content", draft.message.shape.content, T_UBYTE, 0),
    DRAFT_MEMBER(completion, T_OBJECT, 0),
    DRAFT_MEMBER(published, T_BOOL, 0),
    MEMBER(Draft, position, T_PYSSIZET, 0),
    DRAFT_MEMBER(deadline, T_DOUBLE, 0),
    {0}};

static PyType_Spec draft_spec = {
    "ipcrt._glue.Draft", sizeof(Draft), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){
        {Py_tp_dealloc, draft_dealloc},
        {Py_tp_members, draft_members},
        {Py_tp_methods, draft_methods},
        {Py_tp_getset, (PyGetSetDef[]){{"size", (getter)draft_size, NULL, NULL, NULL},
                                       {"route_key", (getter)draft_route_key, NULL, NULL, NULL},
                                       {0}}},
        {0}}};
