/* The extension behind the Python package. It only carries the public C API across: handles travel
 * as capsules, and results as tuples. statedict/_native.pyi describes each function. */
#ifndef SD_PYTHON_NATIVE_H
#define SD_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x03090000
#include <Python.h>

#include <statedict/statedict.h>

extern PyMethodDef checkpoint_functions[];
extern PyMethodDef value_functions[];
extern PyMethodDef tensor_functions[];
extern PyMethodDef build_functions[];
extern PyMethodDef fit_functions[];
extern PyMethodDef verdict_functions[];
extern PyMethodDef number_functions[];

/* Runs a statement while other Python threads go on. */
#define WITHOUT_GIL(...)                            \
    do {                                            \
        PyThreadState *state = PyEval_SaveThread(); \
        __VA_ARGS__;                                \
        PyEval_RestoreThread(state);                \
    } while (0)

/* Raises the package's exception for the error, and returns NULL. */
PyObject *raise_error(const sd_error *err);

/* None, or else what raise_error() gives. */
PyObject *none_if_ok(sd_status status, const sd_error *err);

/* Each takes over the handle, also after a failure. owner, which may be NULL, lives as long as the
 * capsule. A tensor with an owner is lent by it. */
PyObject *wrap_checkpoint(sd_checkpoint *checkpoint, PyObject *owner);
PyObject *wrap_tensor(const sd_tensor *tensor, PyObject *owner);

/* Converters for the "O&" of PyArg_ParseTuple(). to_work() takes a bytearray, and the work stops
 * once its first byte is set. */
int to_checkpoint(PyObject *capsule, void *checkpoint);
int to_tensor(PyObject *capsule, void *tensor);
int to_work(PyObject *stop, void *work);

/* For a path in bytes, or None, which gives NULL. */
int to_optional_path(PyObject *bytes, void *path);

/* Appends item and releases it. After a failure, of this or of the item, *list is NULL. */
void append(PyObject **list, PyObject *item);

/* Text that may not be UTF-8, such as a key or a file's name; None for NULL. */
PyObject *raw_text(const char *text);
PyObject *path_text(const sd_path *path);
PyObject *value_text(const sd_value *value); /* None for NULL */
PyObject *omission_tuple(const sd_omission *omission);
PyObject *tensor_tuple(const sd_tensor *tensor);

#endif
