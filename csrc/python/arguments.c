/* Argument parsing that costs next to nothing when few arguments are given, and finding the route
 * or feed that they name. */
#include <math.h>

#include "glue.h"

#define MAX_SECONDS 4e9

static Py_ssize_t signature_find(struct signature *signature, PyObject *keyword) {
    for (Py_ssize_t i = 0; signature->names[i]; i++)
        if (signature->interned[i] == keyword)
            return i;
    for (Py_ssize_t i = 0; signature->names[i]; i++)
        if (PyUnicode_CompareWithASCIIString(keyword, signature->names[i]) == 0) {
            Py_XSETREF(signature->interned[i], Py_NewRef(keyword));
            return i;
        }
    return -1;
}

/* `values` starts as NULLs, and ends with borrowed references. */
bool arguments_parse(struct signature *signature, PyObject *const *args, Py_ssize_t count,
                     PyObject *keywords, PyObject **values) {
    if (UNLIKELY(count > signature->positional))
        return PyErr_Format(PyExc_TypeError, "%s() takes at most %zd positional arguments",
                            signature->function, signature->positional);
    for (Py_ssize_t i = 0; i < count; i++)
        values[i] = args[i];
    for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); k++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, k);
        Py_ssize_t i = signature_find(signature, keyword);
        if (i < 0 || values[i])
            return PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", signature->function,
                                i < 0 ? "an unexpected keyword" : "a second value for", keyword);
        values[i] = args[count + k];
    }
    for (Py_ssize_t i = count; i < signature->required; i++)
        if (!values[i])
            return PyErr_Format(PyExc_TypeError, "%s() is missing the argument '%s'",
                                signature->function, signature->names[i]);
    return true;
}

/* None, and nothing, mean for ever. */
bool seconds_parse(PyObject *value, const char *name, double *seconds) {
    *seconds = is_given(value) ? PyFloat_AsDouble(value) : INFINITY;
    if (LIKELY(*seconds >= 0))
        return true;
    PyObject *kind = PyErr_Occurred() ? PyExc_TypeError : PyExc_ValueError;
    PyErr_Clear();
    return PyErr_Format(kind, "%s must be None or a number of seconds, 0 or more, not %R", name,
                        value);
}

/* On the clock of time.monotonic. */
COLD double deadline_after(double seconds) {
    return isinf(seconds) ? seconds : (double)monotonic_ns() / 1e9 + seconds;
}

bool is_past(double deadline) { return !isinf(deadline) && deadline <= deadline_after(0); }

uint64_t seconds_to_ns(double seconds) {
    return seconds < MAX_SECONDS ? (uint64_t)ceil(MAX(seconds, 0) * 1e9) : NEVER;
}

/* Takes over `key`, and keeps what it finds in `last`. Python reports an unhashable key. */
COLD void *look_up(PyObject *dict, PyObject *key, PyObject **last) {
    PyObject *value = key ? Py_XNewRef(PyDict_GetItemWithError(dict, key)) : NULL;
    if (UNLIKELY(!value))
        PyErr_Clear();
    Py_XDECREF(key);
    Py_XSETREF(*last, Py_XNewRef(value));
    return value;
}

/* Whether `key` is `first` alone, or the tuple of the three, made of these very objects. */
inline bool key_is(PyObject *key, PyObject *first, PyObject *second, PyObject *third) {
    if (LIKELY(!is_given(second) && !is_given(third)))
        return key == or_none(first);
    return key && PyTuple_CheckExact(key) && PyTuple_GET_SIZE(key) == 3 &&
           PyTuple_GET_ITEM(key, 0) == or_none(first) &&
           PyTuple_GET_ITEM(key, 1) == or_none(second) &&
           PyTuple_GET_ITEM(key, 2) == or_none(third);
}

/* Calls `function(self, *args, **keywords)`. */
PyObject *call_as_method(PyObject *function, void *self, PyObject *const *args, Py_ssize_t count,
                         PyObject *keywords) {
    if (!count && !keywords)
        return PyObject_CallOneArg(function, self);
    PyObject *method = PyMethod_New(function, self);
    PyObject *result = method ? PyObject_Vectorcall(method, args, (size_t)count, keywords) : NULL;
    Py_XDECREF(method);
    return result;
}
