/* Statistics, the tree of modules, and values as text. */
#include "native.h"

#include <stdlib.h>

static PyObject *stats_tuple(const sd_stats *stats)
{
    if (!stats)
        return Py_BuildValue("");
    PyObject *bins = PyList_New(0);
    for (size_t i = 0; bins && i < SD_HISTOGRAM_BINS; i++)
        append(&bins, PyLong_FromLong(stats->histogram[i]));
    PyObject *concerns = PyList_New(0);
    for (unsigned concern = 1; concerns && concern <= stats->concerns; concern *= 2) {
        if (stats->concerns & concern)
            append(&concerns, raw_text(sd_concern_text(concern)));
    }
    return Py_BuildValue("dddddKKKNN", stats->min, stats->max, stats->mean, stats->std, stats->l2,
                         (unsigned long long)stats->zeros, (unsigned long long)stats->nans,
                         (unsigned long long)stats->infinities, bins, concerns);
}

static void append_measured(PyObject **list, const sd_entry *entry)
{
    if (entry->tensor)
        append(list, Py_BuildValue("NN", path_text(entry->path), stats_tuple(entry->stats)));
}

static PyObject *measure(PyObject *module, PyObject *args)
{
    (void)module;
    sd_work_options work;
    sd_checkpoint *checkpoint;
    const char *selection;
    const char *page;
    if (!PyArg_ParseTuple(args, "O&O&zO&", to_work, &work, to_checkpoint, &checkpoint, &selection,
                          to_optional_path, &page))
        return NULL;
    sd_listing *listing;
    sd_error err;
    sd_status status;
    WITHOUT_GIL(status = sd_listing_new(&listing, checkpoint, selection, &err));
    if (status == SD_OK)
        WITHOUT_GIL(status = sd_listing_measure(listing, &work, &err));
    if (status == SD_OK && page)
        WITHOUT_GIL(status = sd_listing_save_page(listing, page, NULL, &err));
    PyObject *list = status == SD_OK ? PyList_New(0) : raise_error(&err);
    for (size_t i = 0; list && sd_listing_at(listing, i); i++)
        append_measured(&list, sd_listing_at(listing, i));
    for (size_t i = 0; list && sd_listing_other(listing, i); i++)
        append_measured(&list, sd_listing_other(listing, i));
    sd_listing_free(listing);
    return list;
}

static PyObject *branch_tuple(const sd_branch *b)
{
    return Py_BuildValue("NnKNKKKK", raw_text(b->name), (Py_ssize_t)b->depth,
                         (unsigned long long)b->repeats,
                         value_text(b->entry ? b->entry->value : NULL),
                         (unsigned long long)b->tensors, (unsigned long long)b->elements,
                         (unsigned long long)b->bytes, (unsigned long long)b->tied_elements);
}

static PyObject *tree(PyObject *module, PyObject *args)
{
    (void)module;
    sd_checkpoint *checkpoint;
    const char *selection;
    Py_ssize_t depth;
    if (!PyArg_ParseTuple(args, "O&zn", to_checkpoint, &checkpoint, &selection, &depth))
        return NULL;
    sd_listing *listing;
    sd_tree *made = NULL;
    sd_tree_options options = {sizeof options, (size_t)depth};
    sd_error err;
    WITHOUT_GIL(if (sd_listing_new(&listing, checkpoint, selection, &err) == SD_OK)
                    sd_tree_new(&made, listing, &options, &err));
    PyObject *list = made ? PyList_New(0) : raise_error(&err);
    if (made)
        append(&list, branch_tuple(sd_tree_total(made)));
    for (size_t i = 0; list && sd_tree_at(made, i); i++)
        append(&list, branch_tuple(sd_tree_at(made, i)));
    sd_tree_free(made);
    sd_listing_free(listing);
    return list;
}

static PyObject *values_text(PyObject *module, PyObject *capsule)
{
    (void)module;
    const sd_tensor *tensor;
    if (!to_tensor(capsule, &tensor))
        return NULL;
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return PyErr_NoMemory();
    sd_error err;
    sd_status status;
    WITHOUT_GIL(status = sd_tensor_print(tensor, stream, NULL, &err));
    PyObject *result = fclose(stream) != 0 ? PyErr_NoMemory()
                       : status == SD_OK   ? raw_text(text)
                                           : raise_error(&err);
    free(text);
    return result;
}

PyMethodDef number_functions[] = {{"measure", measure, METH_VARARGS, NULL},
                                  {"tree", tree, METH_VARARGS, NULL},
                                  {"values_text", values_text, METH_O, NULL},
                                  {0}};
