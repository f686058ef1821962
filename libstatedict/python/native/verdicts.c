/* Comparing and verifying. */
#include "native.h"

/* The caller frees options->ignore, also after a failure. The texts are lent by settings. */
static bool parse_options(sd_diff_options *options, PyObject *settings)
{
    int flags[4];
    PyObject *globs;
    if (!PyArg_ParseTuple(settings, "zzddpppO!p", &options->selection_a, &options->selection_b,
                          &options->rtol, &options->atol, &flags[0], &flags[1], &flags[2],
                          &PyList_Type, &globs, &flags[3]))
        return false;
    options->tolerate = flags[0];
    options->ignore_prefix = flags[1];
    options->replicas = flags[2];
    options->across_dtypes = flags[3];
    options->rank_by_distance = true;
    options->ignore_count = (size_t)PyList_Size(globs);
    const char **ignore = PyMem_Malloc(options->ignore_count * sizeof *ignore);
    options->ignore = ignore;
    if (!ignore)
        return PyErr_NoMemory();
    for (size_t i = 0; i < options->ignore_count && !PyErr_Occurred(); i++)
        ignore[i] = PyBytes_AsString(PyList_GetItem(globs, (Py_ssize_t)i));
    return !PyErr_Occurred();
}

static PyObject *difference_tuple(const sd_difference *d)
{
    return Py_BuildValue("NiNNKddNdd", path_text(d->path), d->kind,
                         d->prefix_a ? raw_text(d->prefix_a) : value_text(d->a),
                         d->prefix_b ? raw_text(d->prefix_b) : value_text(d->b),
                         (unsigned long long)d->count, d->max_abs, d->max_rel, raw_text(d->remark),
                         d->rel_l2, d->cosine);
}

static PyObject *layer_list(const sd_diff *diff, const sd_layer *at(const sd_diff *, size_t))
{
    PyObject *list = PyList_New(0);
    const sd_layer *layer;
    for (size_t i = 0; list && (layer = at(diff, i)); i++)
        append(&list,
               Py_BuildValue("NKKd", raw_text(layer->name), (unsigned long long)layer->tensors,
                             (unsigned long long)layer->changed_tensors, layer->rel_l2));
    return list;
}

static PyObject *diff_tuple(const sd_diff *diff)
{
    PyObject *differences = PyList_New(0);
    for (size_t i = 0; differences && i < sd_diff_count(diff); i++)
        append(&differences, difference_tuple(sd_diff_at(diff, i)));
    PyObject *not_checked = PyList_New(0);
    for (size_t i = 0; not_checked && sd_diff_not_checked(diff, i); i++)
        append(&not_checked, omission_tuple(sd_diff_not_checked(diff, i)));
    const sd_diff_summary *sums = sd_diff_summarize(diff);
    return Py_BuildValue("iKKNNNN", sums->verdict, (unsigned long long)sums->tensors,
                         (unsigned long long)sums->excused, differences, not_checked,
                         layer_list(diff, sd_diff_layer), layer_list(diff, sd_diff_unchanged));
}

static PyObject *diff(PyObject *module, PyObject *args)
{
    (void)module;
    sd_work_options work;
    sd_checkpoint *a;
    sd_checkpoint *b;
    PyObject *settings;
    const char *page;
    if (!PyArg_ParseTuple(args, "O&O&O&O!O&", to_work, &work, to_checkpoint, &a, to_checkpoint, &b,
                          &PyTuple_Type, &settings, to_optional_path, &page))
        return NULL;
    sd_diff_options options = {sizeof options, .work = &work};
    PyObject *result = NULL;
    if (parse_options(&options, settings)) {
        sd_diff *found;
        sd_error err;
        sd_status status;
        sd_page_options how = {sizeof how, .work = &work};
        WITHOUT_GIL(status = sd_diff_new(&found, a, b, &options, &err));
        if (status == SD_OK && page)
            WITHOUT_GIL(status = sd_diff_save_page(found, page, &how, &err));
        result = status == SD_OK ? diff_tuple(found) : raise_error(&err);
        sd_diff_free(found);
    }
    PyMem_Free((void *)options.ignore);
    return result;
}

static PyObject *fingerprint(PyObject *module, PyObject *args)
{
    (void)module;
    sd_work_options work;
    sd_checkpoint *checkpoint;
    PyObject *settings;
    if (!PyArg_ParseTuple(args, "O&O&O!", to_work, &work, to_checkpoint, &checkpoint, &PyTuple_Type,
                          &settings))
        return NULL;
    sd_diff_options options = {sizeof options, .work = &work};
    PyObject *result = NULL;
    if (parse_options(&options, settings)) {
        sd_fingerprint *made;
        sd_error err;
        size_t size;
        WITHOUT_GIL(sd_fingerprint_new(&made, checkpoint, &options, &err));
        const char *data = sd_fingerprint_data(made, &size);
        result = made ? PyBytes_FromStringAndSize(data, (Py_ssize_t)size) : raise_error(&err);
        sd_fingerprint_free(made);
    }
    PyMem_Free((void *)options.ignore);
    return result;
}

static PyObject *census_tuple(const sd_census *census)
{
    const sd_census_summary *sums = sd_census_summarize(census);
    PyObject *disputes = PyList_New(0);
    const sd_dispute *dispute;
    for (size_t i = 0; disputes && (dispute = sd_census_at(census, i)); i++) {
        PyObject *sides = PyList_New(0);
        for (size_t input = 0; sides && input < sums->inputs; input++)
            append(&sides, PyLong_FromSsize_t((Py_ssize_t)sd_census_side_of(census, i, input)));
        append(&disputes, Py_BuildValue("NNN", path_text(dispute->path),
                                        PyBool_FromLong(dispute->is_tie), sides));
    }
    PyObject *not_checked = PyList_New(0);
    for (size_t i = 0; not_checked && sd_census_not_checked(census, i); i++)
        append(&not_checked, omission_tuple(sd_census_not_checked(census, i)));
    return Py_BuildValue("KKNN", (unsigned long long)sums->tensors,
                         (unsigned long long)sums->excused, disputes, not_checked);
}

static PyObject *vote(PyObject *module, PyObject *fingerprints)
{
    (void)module;
    sd_census *census;
    sd_error err;
    sd_status status = sd_census_new(&census, &err);
    for (Py_ssize_t i = 0; i < PyList_Size(fingerprints) && status == SD_OK; i++) {
        char *data;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(PyList_GetItem(fingerprints, i), &data, &size) < 0)
            break;
        status = sd_census_add(census, data, (size_t)size, &err);
    }
    if (status == SD_OK)
        status = sd_census_finish(census, &err);
    PyObject *result = PyErr_Occurred()  ? NULL
                       : status == SD_OK ? census_tuple(census)
                                         : raise_error(&err);
    sd_census_free(census);
    return result;
}

static PyObject *diagnosis_tuple(const sd_diagnosis *diagnosis)
{
    PyObject *findings = PyList_New(0);
    const sd_damage *damage;
    for (size_t i = 0; findings && (damage = sd_diagnosis_at(diagnosis, i)); i++)
        append(&findings, Py_BuildValue("NiN", path_text(damage->path), damage->kind,
                                        raw_text(damage->reason)));
    PyObject *not_checked = PyList_New(0);
    for (size_t i = 0; not_checked && sd_diagnosis_not_checked(diagnosis, i); i++)
        append(&not_checked, omission_tuple(sd_diagnosis_not_checked(diagnosis, i)));
    const sd_diagnosis_summary *sums = sd_diagnosis_summarize(diagnosis);
    return Py_BuildValue(
        "NKKNN", PyBool_FromLong(sums->sound), (unsigned long long)sums->storages.storages,
        (unsigned long long)sums->storages.unchecked_storages, findings, not_checked);
}

static PyObject *diagnose(PyObject *module, PyObject *args)
{
    (void)module;
    sd_work_options work;
    const char *path;
    sd_open_options open = SD_OPTIONS(sd_open_options);
    int finite;
    if (!PyArg_ParseTuple(args, "O&yzp", to_work, &work, &path, &open.member, &finite))
        return NULL;
    sd_diagnosis_options options = {sizeof options, NULL, &open, &work, finite};
    sd_diagnosis *diagnosis;
    sd_error err;
    WITHOUT_GIL(sd_diagnosis_new(&diagnosis, path, &options, &err));
    PyObject *result = diagnosis ? diagnosis_tuple(diagnosis) : raise_error(&err);
    sd_diagnosis_free(diagnosis);
    return result;
}

static PyObject *member_tuple(const sd_contents *contents, size_t index)
{
    const sd_member *member = sd_contents_at(contents, index);
    sd_error err;
    sd_status status = SD_OK;
    if (member->has_checksum)
        WITHOUT_GIL(status = sd_contents_check(contents, index, &err));
    if (status != SD_OK && sd_error_cause(&err) != SD_CAUSE_DAMAGED)
        return raise_error(&err);
    return Py_BuildValue("NNNNNO", raw_text(member->name), raw_text(member->what),
                         PyBool_FromLong(member->is_usual), raw_text(member->file),
                         raw_text(member->name_in_file),
                         !member->has_checksum ? Py_None
                         : status == SD_OK     ? Py_True
                                               : Py_False);
}

static PyObject *members(PyObject *module, PyObject *args)
{
    (void)module;
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    sd_contents *contents;
    sd_error err;
    WITHOUT_GIL(sd_contents_new(&contents, path, NULL, &err));
    PyObject *list = contents ? PyList_New(0) : raise_error(&err);
    for (size_t i = 0; list && i < sd_contents_count(contents); i++)
        append(&list, member_tuple(contents, i));
    sd_contents_free(contents);
    return list;
}

PyMethodDef verdict_functions[] = {{"diff", diff, METH_VARARGS, NULL},
                                   {"fingerprint", fingerprint, METH_VARARGS, NULL},
                                   {"vote", vote, METH_O, NULL},
                                   {"diagnose", diagnose, METH_VARARGS, NULL},
                                   {"members", members, METH_VARARGS, NULL},
                                   {0}};
