#include "edit/account.h"
#include "edit/keys/rekey.h"
#include "torch/key_wrappers.h"
#include "torch/module.h"

typedef struct stripper {
    sd_edit edit;
    sd_text prefix; /* with its dot; empty for every known wrapper */
    bool drops_ancestors;
} stripper;

static sd_status strip_key(void *context, sd_arena *arena, sd_text *name, sd_error *err)
{
    const stripper *s = context;
    if (s->prefix.size > 0) {
        if (sd_text_starts(*name, s->prefix))
            *name = sd_text_from(*name, s->prefix.size);
        return SD_OK;
    }
    sd_split_key split;
    if (!sd_split_wrappers(&split, arena, *name, SD_LEADING_MODULE))
        return sd_fail_memory(err);
    *name = split.bare;
    return SD_OK;
}

/* Stripping "a.b." leaves nothing of the module "a". */
static sd_status strip_module_path(void *context, sd_arena *arena, sd_text *name, sd_error *err)
{
    const stripper *s = context;
    if (!s->drops_ancestors || name->size == 0 || name->size >= s->prefix.size ||
        !sd_text_starts(s->prefix, *name))
        return strip_key(context, arena, name, err);
    name->data = NULL;
    return SD_OK;
}

/* How a dict's tensors stand to the prefix. */
typedef struct prefix_count {
    uint64_t tensors;
    uint64_t prefixed_keys;
    size_t fewest_layers; /* of the ambiguous prefix, on any tensor's key */
    uint64_t with_fewest;
} prefix_count;

static bool count_key(stripper *s, prefix_count *c, sd_text key, const sd_node *value)
{
    sd_split_key split = {.modules = sd_text_starts(key, s->prefix)};
    if (s->prefix.size == 0 && !sd_split_wrappers(&split, &s->edit.scratch, key, SD_LEADING_MODULE))
        return false;
    bool prefixed = split.modules > 0 || split.wrappers.size > 0;
    c->prefixed_keys += prefixed;
    /* A container counts too where it is named like a layer's state: packed weights, moments. */
    if (!sd_node_tensor(value) && !(prefixed && sd_holds_tensors(&s->edit.containers, value)))
        return true;
    if (c->tensors++ == 0 || split.modules < c->fewest_layers) {
        c->fewest_layers = split.modules;
        c->with_fewest = 0;
    }
    c->with_fewest += split.modules == c->fewest_layers;
    return true;
}

static sd_status count_keys(stripper *s, prefix_count *c, const sd_node *entries, sd_error *err)
{
    *c = (prefix_count){0};
    for (size_t i = 0; i < entries->count; i += 2) {
        if (sd_is_string(entries->items[i]) &&
            !count_key(s, c, entries->items[i]->text, entries->items[i + 1]))
            return sd_fail_memory(err);
    }
    return SD_OK;
}

static sd_text ambiguous_prefix(const stripper *s)
{
    return s->prefix.size ? s->prefix : sd_text_of(SD_PARALLEL_PREFIX);
}

static sd_status strip_dict(stripper *s, sd_node *dict, const sd_path *path, sd_error *err)
{
    sd_renamer keys = {strip_key, strip_module_path, s, .modules = SD_MODULES_SHORTEN};
    prefix_count c;
    sd_status status = count_keys(s, &c, sd_entries(dict), err);
    if (status != SD_OK || c.tensors == 0)
        return status == SD_OK ? sd_rekey_parameter_names(&s->edit, dict, path, &keys, err)
                               : status;
    /* Hooks take some wrappers out of the keys, but leave them in _metadata. */
    if (c.prefixed_keys == 0 && s->prefix.size > 0)
        return sd_rekey_parameter_names(&s->edit, dict, path, &keys, err);
    bool partial = c.with_fewest < c.tensors;
    sd_change change = {SD_CHANGE_PARTIAL, path, .count = c.tensors - c.with_fewest,
                        .total = c.tensors};
    if (partial &&
        !sd_changes_add(s->edit.options.changes, change, ambiguous_prefix(s), sd_text_of("")))
        return sd_fail_memory(err);
    s->drops_ancestors = !partial;
    status = sd_rekey(&s->edit, dict, path, &keys, err);
    return status == SD_OK ? sd_rekey_parameter_names(&s->edit, dict, path, &keys, err) : status;
}

static sd_status visit(void *context, sd_node *node, const sd_path *path, sd_error *err)
{
    return sd_entries(node) ? strip_dict(context, node, path, err) : SD_OK;
}

static sd_node *model_within(const stripper *s, const sd_node *node)
{
    const char *name;
    sd_node *model = sd_wrapped_model(node, &name);
    bool wanted =
        s->prefix.size == 0 || sd_text_is((sd_text){s->prefix.data, s->prefix.size - 1}, name);
    return wanted ? model : NULL;
}

/* A child that is really named like the prefix cannot go without changing the model's class. */
static sd_status note_real_child(stripper *s, const sd_node *model, const sd_path *path,
                                 sd_error *err)
{
    sd_text prefix = ambiguous_prefix(s);
    for (size_t i = 0; model->role == SD_ROLE_MODULE && i < sd_value_count(model); i++) {
        if (sd_text_starts(sd_value_key(model, i)->text, prefix))
            return sd_edit_log(&s->edit, SD_CHANGE_MODEL_KEPT, path, prefix, sd_text_of(""), err);
    }
    return SD_OK;
}

static sd_status unwrap(void *context, sd_node **node, const sd_path *path, sd_error *err)
{
    stripper *s = context;
    if (!model_within(s, *node))
        return note_real_child(s, *node, path, err);
    uint64_t layers = s->prefix.size ? 1 : s->edit.checkpoint->options.max_depth;
    sd_status status = SD_OK;
    for (; layers > 0 && status == SD_OK && *node && model_within(s, *node); layers--) {
        char class[200];
        status = sd_edit_log(&s->edit, SD_CHANGE_UNWRAPPED, path,
                             sd_text_of(sd_value_class(*node, class, sizeof class)), sd_text_of(""),
                             err);
        sd_edit_replaces(&s->edit, *node);
        *node = model_within(s, *node);
    }
    return status;
}

static sd_status strip(stripper *s, sd_status status, sd_error *err)
{
    sd_edit_walker walker = {
        .replace = unwrap, .visit = visit, .context = s, .enter_modules = true};
    if (status == SD_OK)
        status = sd_edit_walk(&s->edit, &walker, err);
    return sd_edit_finish(&s->edit, status, err);
}

sd_status sd_checkpoint_strip_prefix(sd_checkpoint *checkpoint, const char *prefix,
                                     const sd_edit_options *options, sd_error *err)
{
    stripper s = {0};
    sd_status status = sd_edit_start(&s.edit, checkpoint, options, err);
    if (status == SD_OK)
        status = sd_edit_prefix(&s.prefix, &s.edit, prefix, err);
    return strip(&s, status, err);
}

sd_status sd_checkpoint_strip_wrappers(sd_checkpoint *checkpoint, const sd_edit_options *options,
                                       sd_error *err)
{
    stripper s = {.prefix = sd_text_of("")};
    return strip(&s, sd_edit_start(&s.edit, checkpoint, options, err), err);
}
