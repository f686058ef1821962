/* Opening, editing, reading and saving checkpoints. */
#include "native.h"

static PyObject *open_checkpoint(PyObject *module, PyObject *args)
{
    (void)module;
    const char *path;
    sd_open_options options = SD_OPTIONS(sd_open_options);
    if (!PyArg_ParseTuple(args, "yz", &path, &options.member))
        return NULL;
    sd_checkpoint *checkpoint;
    sd_error err;
    sd_status status;
    WITHOUT_GIL(status = sd_checkpoint_open(&checkpoint, path, &options, &err));
    return status == SD_OK ? wrap_checkpoint(checkpoint, NULL) : raise_error(&err);
}

static void add_metadata(void *list, const char *name, const char *text, size_t size)
{
    append(list, Py_BuildValue("ss#", name, text, (Py_ssize_t)size));
}

static PyObject *about(PyObject *module, PyObject *capsule)
{
    (void)module;
    sd_checkpoint *checkpoint;
    if (!to_checkpoint(capsule, &checkpoint))
        return NULL;
    PyObject *metadata = PyList_New(0);
    sd_error err;
    if (sd_checkpoint_list_metadata(checkpoint, add_metadata, &metadata, &err) != SD_OK) {
        Py_XDECREF(metadata);
        return raise_error(&err);
    }
    PyObject *unread = PyList_New(0);
    for (size_t i = 0; unread && sd_checkpoint_unread(checkpoint, i); i++)
        append(&unread, omission_tuple(sd_checkpoint_unread(checkpoint, i)));
    return Py_BuildValue("zNN", sd_format_name(sd_checkpoint_format(checkpoint)), unread, metadata);
}

static PyObject *other_tensors(PyObject *module, PyObject *args)
{
    (void)module;
    sd_checkpoint *checkpoint;
    const char *selection;
    if (!PyArg_ParseTuple(args, "O&z", to_checkpoint, &checkpoint, &selection))
        return NULL;
    sd_listing *listing;
    sd_error err;
    if (sd_listing_new(&listing, checkpoint, selection, &err) != SD_OK)
        return raise_error(&err);
    PyObject *paths = PyList_New(0);
    for (size_t i = 0; paths && sd_listing_other(listing, i); i++)
        append(&paths, path_text(sd_listing_other(listing, i)->path));
    sd_listing_free(listing);
    return paths;
}

static PyObject *has_part(PyObject *module, PyObject *args)
{
    (void)module;
    sd_checkpoint *checkpoint;
    const char *selection;
    const sd_value *value;
    if (!PyArg_ParseTuple(args, "O&z", to_checkpoint, &checkpoint, &selection))
        return NULL;
    return PyBool_FromLong(sd_checkpoint_select(checkpoint, selection, &value, NULL) == SD_OK);
}

static PyObject *apply(PyObject *capsule, sd_status check(const sd_checkpoint *, sd_error *))
{
    sd_checkpoint *checkpoint;
    if (!to_checkpoint(capsule, &checkpoint))
        return NULL;
    sd_error err;
    sd_status status;
    WITHOUT_GIL(status = check(checkpoint, &err));
    return none_if_ok(status, &err);
}

static PyObject *guard_whole(PyObject *module, PyObject *capsule)
{
    (void)module;
    return apply(capsule, sd_checkpoint_guard_whole);
}

static PyObject *check_visible(PyObject *module, PyObject *capsule)
{
    (void)module;
    return apply(capsule, sd_checkpoint_check_visible);
}

static PyObject *keep_weights(PyObject *module, PyObject *args)
{
    (void)module;
    sd_checkpoint *checkpoint;
    sd_edit_options options = SD_OPTIONS(sd_edit_options);
    if (!PyArg_ParseTuple(args, "O&z", to_checkpoint, &checkpoint, &options.selection))
        return NULL;
    sd_error err;
    sd_status status;
    WITHOUT_GIL(status = sd_checkpoint_keep_weights(checkpoint, &options, &err));
    return none_if_ok(status, &err);
}

static PyObject *count_gpus(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    size_t count;
    WITHOUT_GIL(sd_gpu_count(&count, NULL));
    return PyLong_FromSize_t(count);
}

static PyObject *load_onto(PyObject *module, PyObject *args)
{
    (void)module;
    sd_work_options work;
    sd_checkpoint *checkpoint;
    sd_edit_options options = SD_OPTIONS(sd_edit_options);
    const char *device;
    if (!PyArg_ParseTuple(args, "O&O&zs", to_work, &work, to_checkpoint, &checkpoint,
                          &options.selection, &device))
        return NULL;
    sd_error err;
    sd_status status = sd_checkpoint_map_location(checkpoint, device, &options, &err);
    if (status == SD_OK)
        WITHOUT_GIL(status = sd_checkpoint_load(checkpoint, options.selection, &work, NULL, &err));
    return none_if_ok(status, &err);
}

static PyObject *copy_storages(PyObject *module, PyObject *args)
{
    (void)module;
    sd_work_options work;
    sd_checkpoint *checkpoint;
    PyObject *pending;
    int check;
    if (!PyArg_ParseTuple(args, "O&O&O!p", to_work, &work, to_checkpoint, &checkpoint, &PyList_Type,
                          &pending, &check))
        return NULL;
    size_t count = (size_t)PyList_Size(pending);
    void **addresses = PyMem_Malloc(2 * count * sizeof(void *));
    if (!addresses)
        return PyErr_NoMemory();
    for (size_t i = 0; i < 2 * count && !PyErr_Occurred(); i++) {
        size_t item = i < count ? i : i - count;
        PyObject *number = PyTuple_GetItem(PyList_GetItem(pending, (Py_ssize_t)item), i >= count);
        addresses[i] = number ? PyLong_AsVoidPtr(number) : NULL;
    }
    sd_copy_options options = {sizeof options, !check, &work};
    sd_error err;
    sd_status status = SD_OK;
    if (!PyErr_Occurred())
        WITHOUT_GIL(status = sd_checkpoint_copy_storages(checkpoint, (const sd_storage **)addresses,
                                                         addresses + count, count, &options, &err));
    PyMem_Free(addresses);
    return PyErr_Occurred() ? NULL : none_if_ok(status, &err);
}

static void add_left_out(void *list, const sd_omission *omission)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    append(list, omission_tuple(omission));
    PyGILState_Release(gil);
}

static bool holds_one_dict(sd_format format)
{
    return format == SD_FORMAT_SAFETENSORS || format == SD_FORMAT_SHARDED_SAFETENSORS ||
           format == SD_FORMAT_SHARDED_ZIP;
}

static sd_status prepare_and_save(sd_checkpoint *checkpoint, const char *path,
                                  const sd_save_options *options, sd_error *err)
{
    sd_status status = holds_one_dict(sd_checkpoint_save_format(checkpoint, path, options))
                           ? sd_checkpoint_keep_weights(checkpoint, NULL, err)
                           : SD_OK;
    return status == SD_OK ? sd_checkpoint_save(checkpoint, path, options, err) : status;
}

static PyObject *set_metadata(PyObject *module, PyObject *args)
{
    (void)module;
    sd_checkpoint *checkpoint;
    const char *name;
    const char *text;
    if (!PyArg_ParseTuple(args, "O&ss", to_checkpoint, &checkpoint, &name, &text))
        return NULL;
    sd_error err;
    return none_if_ok(sd_checkpoint_set_metadata(checkpoint, name, text, &err), &err);
}

static PyObject *save(PyObject *module, PyObject *args)
{
    (void)module;
    sd_work_options work;
    sd_checkpoint *checkpoint;
    const char *path;
    const char *format;
    long long max_shard_size;
    if (!PyArg_ParseTuple(args, "O&O&yzL", to_work, &work, to_checkpoint, &checkpoint, &path,
                          &format, &max_shard_size))
        return NULL;
    if ((format && !sd_format_from_name(format)) || max_shard_size < 0)
        return raise_error(&(sd_error){SD_ERR_ARGUMENT, "no such format or size of shards",
                                       "The formats are zip, legacy, safetensors and dcp."});
    PyObject *left_out = PyList_New(0);
    sd_save_options options = {sizeof options,          sd_format_from_name(format),
                               .replace = true,         .work = &work,
                               .context = &left_out,    .max_shard_size = (uint64_t)max_shard_size,
                               .left_out = add_left_out};
    sd_error err;
    sd_status status;
    WITHOUT_GIL(status = prepare_and_save(checkpoint, path, &options, &err));
    if (status == SD_OK)
        return left_out;
    Py_XDECREF(left_out);
    return raise_error(&err);
}

PyMethodDef checkpoint_functions[] = {{"open", open_checkpoint, METH_VARARGS, NULL},
                                      {"about", about, METH_O, NULL},
                                      {"other_tensors", other_tensors, METH_VARARGS, NULL},
                                      {"has_part", has_part, METH_VARARGS, NULL},
                                      {"guard_whole", guard_whole, METH_O, NULL},
                                      {"check_visible", check_visible, METH_O, NULL},
                                      {"keep_weights", keep_weights, METH_VARARGS, NULL},
                                      {"count_gpus", count_gpus, METH_NOARGS, NULL},
                                      {"load_onto", load_onto, METH_VARARGS, NULL},
                                      {"copy_storages", copy_storages, METH_VARARGS, NULL},
                                      {"set_metadata", set_metadata, METH_VARARGS, NULL},
                                      {"save", save, METH_VARARGS, NULL},
                                      {0}};
