/* Fitting a checkpoint's keys to a model. */
#include "native.h"

enum { MOST_GROUPS = 20 };

static PyObject *fit_tuple(const sd_checkpoint *checkpoint, const sd_needs *needs)
{
    sd_fit *fit;
    const char *report;
    sd_error err;
    sd_status status = sd_fit_new(&fit, checkpoint, NULL, needs, &err);
    if (status == SD_OK)
        status = sd_fit_report(fit, MOST_GROUPS, &report, &err);
    PyObject *misfits = status == SD_OK ? PyList_New(0) : raise_error(&err);
    for (size_t i = 0; misfits && i < sd_fit_count(fit); i++)
        append(&misfits,
               Py_BuildValue("iN", sd_fit_at(fit, i)->kind, raw_text(sd_fit_at(fit, i)->key)));
    PyObject *result = status == SD_OK ? Py_BuildValue("NN", misfits, raw_text(report)) : NULL;
    sd_fit_free(fit);
    return result;
}

/* Drops would hide what does not fit, so only the replacements are applied. */
static sd_status apply_replacements(sd_checkpoint *checkpoint, const sd_rules *rules, sd_error *err)
{
    sd_rules *chosen;
    sd_status status = sd_rules_new(&chosen, err);
    for (size_t i = 0; i < sd_rules_count(rules) && status == SD_OK; i++) {
        const sd_rule *rule = sd_rules_at(rules, i);
        if (rule->kind == SD_RULE_REPLACE)
            status = sd_rules_add(chosen, rule->kind, rule->pattern, rule->replacement, err);
    }
    if (status == SD_OK && sd_rules_count(chosen) > 0)
        status = sd_checkpoint_apply_rules(checkpoint, chosen, NULL, err);
    sd_rules_free(chosen);
    return status;
}

static PyObject *readings_tuple(const sd_readings *readings)
{
    const sd_rules *first = sd_readings_at(readings, 0);
    PyObject *rules = PyList_New(0);
    for (size_t i = 0; rules && i < sd_rules_count(first); i++) {
        const sd_rule *rule = sd_rules_at(first, i);
        if (rule->kind == SD_RULE_REPLACE)
            append(&rules,
                   Py_BuildValue("NN", raw_text(rule->pattern), raw_text(rule->replacement)));
    }
    PyObject *remarks = PyList_New(0);
    const sd_remark *remark;
    for (size_t i = 0; remarks && (remark = sd_readings_remark(readings, i)); i++)
        append(&remarks, Py_BuildValue("iN", remark->kind, raw_text(remark->text)));
    return Py_BuildValue("KNN", (unsigned long long)sd_readings_total(readings), rules, remarks);
}

static PyObject *rename_to_fit(sd_checkpoint *checkpoint, const sd_needs *needs)
{
    sd_readings *readings;
    sd_error err;
    sd_status status;
    WITHOUT_GIL(status = sd_readings_new(&readings, checkpoint, NULL, needs, &err));
    const sd_error *obstacle = sd_readings_obstacle(readings);
    if (sd_readings_count(readings) == 1)
        status = apply_replacements(checkpoint, sd_readings_at(readings, 0), &err);
    PyObject *result = status != SD_OK ? raise_error(&err)
                       : obstacle      ? raise_error(obstacle)
                                       : readings_tuple(readings);
    sd_readings_free(readings);
    return result;
}

static PyObject *with_needs(PyObject *args, bool renames)
{
    sd_checkpoint *checkpoint;
    sd_checkpoint *model;
    if (!PyArg_ParseTuple(args, "O&O&", to_checkpoint, &checkpoint, to_checkpoint, &model))
        return NULL;
    sd_needs *needs;
    sd_error err;
    if (sd_needs_from_checkpoint(&needs, model, NULL, &err) != SD_OK)
        return raise_error(&err);
    PyObject *result = renames ? rename_to_fit(checkpoint, needs) : fit_tuple(checkpoint, needs);
    sd_needs_free(needs);
    return result;
}

static PyObject *fit(PyObject *module, PyObject *args)
{
    (void)module;
    return with_needs(args, false);
}

static PyObject *rename_like(PyObject *module, PyObject *args)
{
    (void)module;
    return with_needs(args, true);
}

PyMethodDef fit_functions[] = {
    {"fit", fit, METH_VARARGS, NULL}, {"rename_like", rename_like, METH_VARARGS, NULL}, {0}};
