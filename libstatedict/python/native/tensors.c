/* Describing, slicing and handing over tensors. */
#include "native.h"

static const char VERSIONED[] = "dltensor_versioned";
static const char LEGACY[] = "dltensor";

/* The flags of a description, as statedict/_frameworks.py has them. */
enum { FILLS_STORAGE = 1, REQUIRES_GRAD = 2, PARAMETER = 4, CONJ = 8, NEG = 16 };

static PyObject *int_tuple(const int64_t *numbers, size_t count)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, (Py_ssize_t)i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static bool fills_storage(const sd_tensor *tensor)
{
    int64_t expected = 1;
    for (size_t d = sd_tensor_rank(tensor); sd_tensor_count(tensor) > 0 && d-- > 0;) {
        if (sd_tensor_strides(tensor)[d] != expected)
            return false;
        expected *= sd_tensor_shape(tensor)[d];
    }
    return sd_tensor_offset(tensor) == 0 &&
           sd_tensor_size(tensor) == sd_storage_size(sd_tensor_storage(tensor));
}

static PyObject *quantization_tuple(const sd_tensor *tensor)
{
    const sd_quantization *how = sd_tensor_quantization(tensor);
    if (!how)
        return Py_BuildValue("");
    double *numbers = PyMem_Malloc(2 * how->channels * sizeof *numbers);
    if (!numbers)
        return PyErr_NoMemory();
    sd_error err;
    PyObject *list = sd_tensor_read_scales(tensor, numbers, numbers + how->channels, &err) == SD_OK
                         ? PyList_New(0)
                         : raise_error(&err);
    for (size_t i = 0; list && i < how->channels; i++)
        append(&list, Py_BuildValue("dd", numbers[i], numbers[how->channels + i]));
    PyMem_Free(numbers);
    return list ? Py_BuildValue("NiN", raw_text(how->scheme), how->axis, list) : NULL;
}

/* NOLINTBEGIN(misc-no-recursion): a part has no parts */
static PyObject *layout_tuple(const sd_tensor *tensor)
{
    if (sd_tensor_layout(tensor) == SD_STRIDED)
        return Py_BuildValue("");
    PyObject *parts = PyList_New(0);
    for (size_t i = 0; parts && sd_tensor_part(tensor, i, NULL); i++)
        append(&parts, tensor_tuple(sd_tensor_part(tensor, i, NULL)));
    return Py_BuildValue("sNL", sd_layout_name(sd_tensor_layout(tensor)), parts,
                         (long long)sd_tensor_ragged_dimension(tensor));
}

PyObject *tensor_tuple(const sd_tensor *tensor)
{
    size_t rank = sd_tensor_rank(tensor);
    const sd_storage *storage = sd_tensor_storage(tensor);
    int flags = FILLS_STORAGE * fills_storage(tensor) |
                REQUIRES_GRAD * sd_tensor_requires_grad(tensor) |
                PARAMETER * sd_tensor_is_parameter(tensor) | CONJ * sd_tensor_is_conj(tensor) |
                NEG * sd_tensor_is_neg(tensor);
    return Py_BuildValue(
        "sNNLi(NKN)NN", sd_dtype_name(sd_tensor_dtype(tensor)),
        int_tuple(sd_tensor_shape(tensor), rank), int_tuple(sd_tensor_strides(tensor), rank),
        (long long)sd_tensor_offset(tensor), flags, PyLong_FromVoidPtr((void *)storage),
        (unsigned long long)sd_storage_size(storage), raw_text(sd_tensor_device(tensor)),
        layout_tuple(tensor), quantization_tuple(tensor));
}
/* NOLINTEND(misc-no-recursion) */

static PyObject *describe(PyObject *module, PyObject *capsule)
{
    (void)module;
    const sd_tensor *tensor;
    return to_tensor(capsule, &tensor) ? tensor_tuple(tensor) : NULL;
}

static PyObject *slice(PyObject *module, PyObject *args)
{
    (void)module;
    const sd_tensor *tensor;
    unsigned dimension;
    unsigned long long start;
    unsigned long long count = 1;
    unsigned long long step = 0;
    if (!PyArg_ParseTuple(args, "O&IK|KK", to_tensor, &tensor, &dimension, &start, &count, &step))
        return NULL;
    sd_tensor *part;
    sd_error err;
    sd_status status = step ? sd_tensor_slice(&part, tensor, dimension, start, count, step, &err)
                            : sd_tensor_select(&part, tensor, dimension, start, &err);
    return status == SD_OK ? wrap_tensor(part, NULL) : raise_error(&err);
}

static PyObject *cast(PyObject *module, PyObject *args)
{
    (void)module;
    const sd_tensor *tensor;
    const char *dtype;
    if (!PyArg_ParseTuple(args, "O&s", to_tensor, &tensor, &dtype))
        return NULL;
    sd_tensor *result;
    sd_error err;
    return sd_tensor_cast(&result, tensor, sd_dtype_from_name(dtype), &err) == SD_OK
               ? wrap_tensor(result, NULL)
               : raise_error(&err);
}

static PyObject *storage_bytes(PyObject *module, PyObject *address)
{
    (void)module;
    const sd_storage *storage = PyLong_AsVoidPtr(address);
    int64_t size = (int64_t)sd_storage_size(storage);
    sd_tensor *tensor;
    if (PyErr_Occurred())
        return NULL;
    return sd_tensor_new(&tensor, storage, SD_UINT8, 1, &size, NULL, NULL) == SD_OK
               ? wrap_tensor(tensor, NULL)
               : Py_BuildValue("");
}

static PyObject *gpu_of(PyObject *module, PyObject *capsule)
{
    (void)module;
    const sd_tensor *tensor;
    int gpu = -1;
    if (!to_tensor(capsule, &tensor))
        return NULL;
    sd_tensor_device_data(tensor, &gpu);
    return PyLong_FromLong(gpu);
}

/* A consumer that takes the tensor renames the capsule. */
static void destroy_unless_taken(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, VERSIONED))
        sd_dlpack_free(PyCapsule_GetPointer(capsule, VERSIONED));
    else if (PyCapsule_IsValid(capsule, LEGACY))
        sd_legacy_dlpack_free(PyCapsule_GetPointer(capsule, LEGACY));
}

static PyObject *dlpack(PyObject *module, PyObject *args)
{
    (void)module;
    sd_work_options work;
    const sd_tensor *tensor;
    int check;
    int is_versioned;
    if (!PyArg_ParseTuple(args, "O&O&pp", to_work, &work, to_tensor, &tensor, &check,
                          &is_versioned))
        return NULL;
    sd_array_options options = {sizeof options, .check = check, .writable = true, .strided = true,
                                .work = &work};
    struct DLManagedTensorVersioned *versioned = NULL;
    struct DLManagedTensor *legacy = NULL;
    sd_error err;
    sd_status status;
    WITHOUT_GIL(status = is_versioned
                             ? sd_tensor_to_dlpack(&versioned, tensor, &options, &err)
                             : sd_tensor_to_legacy_dlpack(&legacy, tensor, &options, &err));
    if (status != SD_OK)
        return raise_error(&err);
    PyObject *capsule = versioned ? PyCapsule_New(versioned, VERSIONED, destroy_unless_taken)
                                  : PyCapsule_New(legacy, LEGACY, destroy_unless_taken);
    if (!capsule) {
        sd_dlpack_free(versioned);
        sd_legacy_dlpack_free(legacy);
    }
    return capsule;
}

PyMethodDef tensor_functions[] = {{"describe", describe, METH_O, NULL},
                                  {"slice", slice, METH_VARARGS, NULL},
                                  {"cast", cast, METH_VARARGS, NULL},
                                  {"storage_bytes", storage_bytes, METH_O, NULL},
                                  {"gpu_of", gpu_of, METH_O, NULL},
                                  {"dlpack", dlpack, METH_VARARGS, NULL},
                                  {0}};
