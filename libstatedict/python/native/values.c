/* Turns a checkpoint's values into Python objects, with their sharing and cycles. Built-in types
 * are made here. For all else it asks a Maker of statedict/_values.py, which runs no named code. */
#include "native.h"

enum {
    DEEPEST = 2000,
    /* Python hashes a tuple anew at each use, so shared tuples in a key could take for ever. */
    LARGEST_KEY = 1000,
};

typedef struct converter {
    PyObject *maker;
    PyObject *made; /* by the value's address */
    int depth;
} converter;

static PyObject *refuse(sd_status status, const char *cause)
{
    sd_error err = {status, "", "The sd-load tool lists the file all the same."};
    snprintf(err.message, sizeof err.message, "%s", cause);
    return raise_error(&err);
}

static bool has_type(const sd_value *value, const char *type)
{
    return sd_value_type(value) && strcmp(sd_value_type(value), type) == 0;
}

/* Passes on object, which may be NULL. */
static PyObject *remember(converter *c, PyObject *id, PyObject *object)
{
    if (object && PyDict_SetItem(c->made, id, object) < 0)
        Py_CLEAR(object);
    return object;
}

static PyObject *recall(converter *c, PyObject *id)
{
    PyObject *known = PyDict_GetItem(c->made, id);
    Py_XINCREF(known);
    return known;
}

static PyObject *make_text(const sd_value *value)
{
    size_t size;
    const char *bytes = sd_value_big_int(value, &size);
    if (bytes) {
        PyObject *from_bytes = PyObject_GetAttrString((PyObject *)&PyLong_Type, "from_bytes");
        PyObject *args = Py_BuildValue("y#s", bytes, (Py_ssize_t)size, "little");
        PyObject *keywords = Py_BuildValue("{sO}", "signed", Py_True);
        PyObject *number =
            from_bytes && args && keywords ? PyObject_Call(from_bytes, args, keywords) : NULL;
        Py_XDECREF(from_bytes);
        Py_XDECREF(args);
        Py_XDECREF(keywords);
        return number;
    }
    sd_error err;
    if (sd_value_load(value, &err) != SD_OK)
        return raise_error(&err);
    bytes = sd_value_string(value, &size);
    if (has_type(value, "bytearray"))
        return PyByteArray_FromStringAndSize(bytes, (Py_ssize_t)size);
    if (has_type(value, "str")) {
        PyObject *text = PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)size, "surrogatepass");
        if (text || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
            return text;
        PyErr_Clear(); /* Python 2 kept bytes in its str */
    }
    return PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
}

/* NOLINTBEGIN(misc-no-recursion): at most DEEPEST levels, or LARGEST_KEY */
static PyObject *convert(converter *c, const sd_value *value);

static bool is_small_key(const sd_value *key, int *left)
{
    for (size_t i = 0; sd_value_kind(key) == SD_KIND_TUPLE && i < sd_value_count(key); i++) {
        if (--*left < 0 || !is_small_key(sd_value_at(key, i), left))
            return false;
    }
    return true;
}

static PyObject *convert_key(converter *c, const sd_value *key)
{
    return is_small_key(key, &(int){LARGEST_KEY}) ? convert(c, key)
                                                  : refuse(SD_ERR_LIMIT, "a key is far too large");
}

/* Each of these two takes over the container, which may be NULL, and passes it on. */
static PyObject *fill_dict(converter *c, PyObject *dict, const sd_value *value)
{
    for (size_t i = 0; dict && i < sd_value_count(value); i++) {
        PyObject *key = convert_key(c, sd_value_key(value, i));
        PyObject *member = key ? convert(c, sd_value_at(value, i)) : NULL;
        if (!member || PyDict_SetItem(dict, key, member) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(member);
    }
    return dict;
}

static PyObject *fill_list(converter *c, PyObject *list, const sd_value *value)
{
    bool are_keys = sd_value_kind(value) == SD_KIND_SET;
    for (size_t i = 0; list && i < sd_value_count(value); i++)
        append(&list, (are_keys ? convert_key : convert)(c, sd_value_at(value, i)));
    return list;
}

static PyObject *make_from_items(converter *c, PyObject *id, const sd_value *value)
{
    PyObject *items = fill_list(c, PyList_New(0), value);
    if (!items)
        return NULL;
    /* A cycle may have led back to it meanwhile. */
    PyObject *result = recall(c, id);
    if (!result)
        result = has_type(value, "tuple") ? PyList_AsTuple(items)
                 : has_type(value, "set") ? PySet_New(items)
                                          : PyFrozenSet_New(items);
    Py_DECREF(items);
    return result;
}

/* Gives None for a part that is absent, and NULL once an earlier one has failed. A class that has a
 * name stays a pair of texts. */
static PyObject *convert_part(converter *c, const sd_value *value, sd_object_part which)
{
    const sd_value *part = sd_value_part(value, which);
    const char *module;
    const char *name;
    if (PyErr_Occurred())
        return NULL;
    if (which <= SD_OBJECT_CALLEE && sd_value_global(part, &module, &name))
        return Py_BuildValue("NN", raw_text(module), raw_text(name));
    if (which <= SD_OBJECT_CALLEE && part)
        return Py_BuildValue("(N)", convert(c, part));
    if (which == SD_OBJECT_ARGUMENTS && sd_value_kind(value) == SD_KIND_SET) {
        for (size_t i = 0; i < sd_value_count(value); i++) {
            if (!is_small_key(sd_value_at(value, i), &(int){LARGEST_KEY}))
                return refuse(SD_ERR_LIMIT, "a key is far too large");
        }
    }
    return part ? convert(c, part) : Py_BuildValue("");
}

/* Calls a method of the maker with object, unless that is NULL, and the parts from first to last.
 */
static PyObject *call_with_parts(converter *c, const char *method, PyObject *object,
                                 const sd_value *value, sd_object_part first, sd_object_part last)
{
    PyObject *parts = object ? Py_BuildValue("[N]", object) : PyList_New(0);
    for (sd_object_part part = first; parts && part <= last; part++)
        append(&parts, convert_part(c, value, part));
    PyObject *result =
        parts ? PyObject_CallMethod(c->maker, method, "N", PyList_AsTuple(parts)) : NULL;
    Py_XDECREF(parts);
    return result;
}

static PyObject *make_object(converter *c, PyObject *id, const sd_value *value)
{
    PyObject *object =
        call_with_parts(c, "start", NULL, value, SD_OBJECT_CLASS, SD_OBJECT_KEYWORDS);
    PyObject *known = object ? recall(c, id) : NULL;
    if (known) {
        Py_DECREF(object);
        return known;
    }
    object = remember(c, id, object);
    return object ? call_with_parts(c, "finish", object, value, SD_OBJECT_ITEMS, SD_OBJECT_EFFECTS)
                  : NULL;
}

static PyObject *make_tensor(converter *c, PyObject *id, const sd_value *value)
{
    PyObject *tensor = remember(
        c, id,
        PyObject_CallMethod(c->maker, "tensor", "(N)", tensor_tuple(sd_value_tensor(value))));
    bool has_attributes = sd_value_part(value, SD_OBJECT_STATE) &&
                          sd_tensor_layout(sd_value_tensor(value)) != SD_JAGGED;
    return tensor && has_attributes ? call_with_parts(c, "add_attributes", tensor, value,
                                                      SD_OBJECT_STATE, SD_OBJECT_STATE)
                                    : tensor;
}

/* The library sees the arrays of a model as tensors, and torch.load does not. */
static bool is_numpy(const sd_value *value)
{
    const char *module;
    const char *name;
    return sd_value_global(sd_value_part(value, SD_OBJECT_CLASS), &module, &name) &&
           strncmp(module, "numpy.", strlen("numpy.")) == 0;
}

static PyObject *make(converter *c, PyObject *id, const sd_value *value)
{
    const char *module;
    const char *name;
    sd_kind kind = sd_value_kind(value);
    if (kind == SD_KIND_TENSOR && !is_numpy(value))
        return make_tensor(c, id, value);
    if (kind == SD_KIND_MODULE) {
        PyObject *entries = PyObject_CallMethod(c->maker, "start_model", NULL);
        entries = remember(c, id, entries);
        return entries ? PyObject_CallMethod(c->maker, "finish_model", "NN", entries,
                                             fill_dict(c, PyDict_New(), value))
                       : NULL;
    }
    if (sd_value_part(value, SD_OBJECT_ARGUMENTS))
        return make_object(c, id, value);
    if (sd_value_global(value, &module, &name))
        return PyObject_CallMethod(c->maker, "named", "NN", raw_text(module), raw_text(name));
    if (sd_value_storage(value))
        return PyObject_CallMethod(c->maker, "storage", "(N)",
                                   tensor_tuple(sd_value_storage(value)));
    if (!sd_value_type(value))
        return refuse(SD_ERR_UNSUPPORTED, "a value refers to something outside the file");
    if (kind == SD_KIND_DICT)
        return fill_dict(c, remember(c, id, PyDict_New()), value);
    if (kind == SD_KIND_LIST)
        return fill_list(c, remember(c, id, PyList_New(0)), value);
    return kind == SD_KIND_TUPLE || kind == SD_KIND_SET ? make_from_items(c, id, value)
                                                        : make_text(value);
}

static PyObject *convert(converter *c, const sd_value *value)
{
    bool truth;
    int64_t integer;
    double real;
    if (sd_value_type(value)) {
        if (sd_value_kind(value) == SD_KIND_NONE)
            return Py_BuildValue("");
        if (sd_value_bool(value, &truth))
            return PyBool_FromLong(truth);
        if (sd_value_int(value, &integer))
            return PyLong_FromLongLong(integer);
        if (sd_value_float(value, &real))
            return PyFloat_FromDouble(real);
    }
    if (c->depth >= DEEPEST)
        return refuse(SD_ERR_LIMIT, "its values are nested too deeply");
    PyObject *id = PyErr_CheckSignals() == 0 ? PyLong_FromVoidPtr((void *)value) : NULL;
    PyObject *result = id ? recall(c, id) : NULL;
    if (id && !result) {
        c->depth++;
        result = remember(c, id, make(c, id, value));
        c->depth--;
    }
    Py_XDECREF(id);
    return result;
}
/* NOLINTEND(misc-no-recursion) */

static PyObject *convert_selection(PyObject *module, PyObject *args)
{
    (void)module;
    sd_checkpoint *checkpoint;
    const char *selection;
    converter c = {0};
    if (!PyArg_ParseTuple(args, "O&zO", to_checkpoint, &checkpoint, &selection, &c.maker))
        return NULL;
    const sd_value *value;
    sd_error err;
    if (sd_checkpoint_select(checkpoint, selection, &value, &err) != SD_OK)
        return raise_error(&err);
    c.made = PyDict_New();
    PyObject *result = c.made ? convert(&c, value) : NULL;
    Py_XDECREF(c.made);
    return result;
}

static PyObject *root_tensors(PyObject *module, PyObject *capsule)
{
    (void)module;
    sd_checkpoint *checkpoint;
    if (!to_checkpoint(capsule, &checkpoint))
        return NULL;
    const sd_value *root = sd_checkpoint_root(checkpoint);
    PyObject *entries = PyList_New(0);
    for (size_t i = 0; entries && i < sd_value_count(root); i++) {
        const sd_tensor *tensor = sd_value_tensor(sd_value_at(root, i));
        if (tensor && sd_value_string(sd_value_key(root, i), NULL))
            append(&entries, Py_BuildValue("NN", make_text(sd_value_key(root, i)),
                                           wrap_tensor(tensor, capsule)));
    }
    return entries;
}

PyMethodDef value_functions[] = {{"convert", convert_selection, METH_VARARGS, NULL},
                                 {"root_tensors", root_tensors, METH_O, NULL},
                                 {0}};
