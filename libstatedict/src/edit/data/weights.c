#include "edit/data/weights.h"

#include "edit/keys/rekey.h"
#include "numeric/arithmetic.h"
#include "tensor/elements.h"
#include "tensor/hash_only.h"
#include "torch/tensor_calls.h"
#include "view/view.h"

#include <stdarg.h>
#include <stdio.h>

sd_named *sd_weights_add(sd_weights *w, sd_named *after)
{
    sd_named *entry = sd_arena_alloc(&w->pool.arena, sizeof *entry);
    if (!entry) {
        w->out_of_memory = true;
        return NULL;
    }
    after = after ? after : &w->head;
    for (bool at_end = after == &w->head; at_end && after->next;)
        after = after->next;
    entry->next = after->next;
    return after->next = entry;
}

static void index_key(sd_weights *w, sd_named *entry, sd_text key)
{
    entry->key = key;
    w->out_of_memory |= !SD_PUSH(&w->all, entry) || !sd_map_put(&w->by_key, key, w->all.count - 1);
}

sd_named *sd_weights_add_alias(sd_weights *w, const sd_named *of, sd_text key)
{
    sd_named *alias = sd_weights_add(w, NULL);
    if (alias) {
        *alias =
            (sd_named){.tensor = of->tensor, .old_key = key, .value = of->value, .alias_of = of};
        index_key(w, alias, key);
    }
    return alias;
}

static void add_ties(sd_weights *w, const sd_node *notes)
{
    for (size_t i = 0; notes && i < notes->count; i += 2) {
        const sd_named *of = sd_is_tie(&w->by_key, notes->items + i)
                                 ? sd_weights_find(w, notes->items[i + 1]->text, "")
                                 : NULL;
        if (of && of->tensor && !of->alias_of)
            sd_weights_add_alias(w, of, notes->items[i]->text);
    }
}

static const sd_tensor *plain_tensor(const sd_node *value)
{
    const sd_tensor *tensor = sd_is_strided(value) ? sd_node_tensor(value) : NULL;
    return tensor && tensor->storage && !sd_tensor_is_hash_only(tensor) ? tensor : NULL;
}

void sd_weights_open(sd_weights *w, const sd_containers *containers, const sd_container *container)
{
    const sd_checkpoint *checkpoint = containers->checkpoint;
    *w = (sd_weights){checkpoint, container,
                      .has_table_of_scales = sd_has_table_of_scales(containers)};
    const sd_node *entries = sd_true_entries(container->node);
    sd_quantized_layers layers = {.has_table_of_scales = w->has_table_of_scales};
    w->out_of_memory = !sd_note_quantized(&layers, container->node);
    sd_named *last = NULL;
    for (size_t i = 0; i < entries->count && (last = sd_weights_add(w, last)); i += 2) {
        sd_node *key = last->key_node = entries->items[i];
        sd_node *value = last->value = entries->items[i + 1];
        last->is_fixed = !sd_is_string(key) || !sd_is_model_entry(container, key, value);
        last->tensor = plain_tensor(value);
        last->part = sd_quantized_part_of(&layers, key, value);
        if (sd_is_string(key))
            index_key(w, last, last->old_key = key->text);
    }
    sd_map_free(&layers.marks);
    if (container->node != checkpoint->root)
        return;
    add_ties(w, checkpoint->notes);
    for (size_t i = 0; i < checkpoint->shards.count; i++)
        add_ties(w, checkpoint->shards.items[i].notes);
}

sd_status sd_weights_open_model(sd_weights *w, sd_containers *containers, sd_error *err)
{
    sd_model model;
    *w = (sd_weights){0};
    sd_status status = sd_choose_model(&model, containers, err);
    if (status == SD_OK && model.is_nested)
        return sd_fail_with(err, SD_CAUSE_WHOLE_MODEL, "%s: %s is a model in nested dicts",
                            containers->checkpoint->name, sd_label(model.container->path).text);
    if (status == SD_OK)
        sd_weights_open(w, containers, model.container);
    return status == SD_OK && w->out_of_memory ? sd_fail_memory(err) : status;
}

sd_status sd_weights_free(sd_weights *w, sd_status status, sd_error *err)
{
    sd_pool_free(&w->pool);
    sd_map_free(&w->by_key);
    free(w->all.items);
    return w->out_of_memory ? sd_fail_memory(err) : status;
}

sd_named *sd_weights_next(sd_weights *w, const sd_named *entry)
{
    sd_named *next = entry ? entry->next : w->head.next;
    while (next && (next->is_fixed || !next->key.data))
        next = next->next;
    return next;
}

sd_text sd_weights_text(sd_weights *w, sd_text stem, const char *ending)
{
    const char *data = sd_arena_join(&w->pool.arena, stem, sd_text_of(ending));
    w->out_of_memory |= !data;
    return data ? (sd_text){data, stem.size + strlen(ending)} : sd_text_of("");
}

sd_named *sd_weights_find(sd_weights *w, sd_text stem, const char *ending)
{
    size_t index = sd_map_get(&w->by_key, ending[0] ? sd_weights_text(w, stem, ending) : stem);
    return index == SD_ABSENT || w->all.items[index]->is_fixed ? NULL : w->all.items[index];
}

void sd_weights_remove(sd_weights *w, sd_named *entry)
{
    if (entry->key.data)
        sd_map_remove(&w->by_key, entry->key);
    entry->key = (sd_text){0};
    w->changed = true;
}

sd_status sd_weights_rename(sd_weights *w, sd_named *entry, sd_text key, sd_error *err)
{
    sd_weights_remove(w, entry);
    if (sd_map_find(&w->by_key, key))
        return sd_weights_fail(w, err, SD_ERR_CONFLICT, "Rename or remove one of the two first.",
                               "two entries would have the key '%s'", key.data);
    index_key(w, entry, key);
    return w->out_of_memory ? sd_fail_memory(err) : SD_OK;
}

sd_status sd_weights_set(sd_weights *w, sd_named *entry, const sd_tensor *tensor, const char *how,
                         sd_error *err)
{
    /* Reading recurses through every change. */
    enum { DEEPEST = 64 };
    if (!tensor)
        return sd_fail_memory(err);
    if (++entry->depth > DEEPEST)
        return sd_weights_fail(w, err, SD_ERR_UNSUPPORTED, "Do the work in several runs.",
                               "a tensor would be changed more than %d times", DEEPEST);
    entry->tensor = tensor;
    entry->how = how;
    w->changed = true;
    return SD_OK;
}

sd_status sd_need_whole_model(const sd_checkpoint *checkpoint, sd_error *err)
{
    if (!checkpoint->share.unmarked)
        return SD_OK;
    sd_error_fill(err, SD_ERR_CONFLICT, "%s: it is no whole model: it holds %s", checkpoint->name,
                  checkpoint->share.unmarked);
    sd_advise(err, "Name the folder with the files of all ranks.");
    return SD_ERR_CONFLICT;
}

sd_status sd_weights_need_tensor(const sd_weights *w, const sd_named *entry, sd_error *err)
{
    const sd_tensor *tensor = entry->tensor;
    if (tensor && tensor->rank + SD_SPARE_DIMENSIONS <= SD_MAX_RANK)
        return sd_check_expansion(tensor, err);
    const sd_subclass *subclass = tensor ? NULL : sd_value_subclass(entry->value);
    if (subclass && subclass->is_slice)
        return sd_weights_fail(w, err, SD_ERR_UNSUPPORTED, "Merge the files of all ranks first.",
                               "'%s' is one rank's slice of a tensor", entry->key.data);
    const char *what = tensor                          ? "has too many dimensions"
                       : subclass                      ? "is a tensor subclass"
                       : !sd_node_tensor(entry->value) ? "is not a tensor"
                       : sd_is_strided(entry->value)   ? "has no data"
                                                       : "is sparse, nested or quantized";
    return sd_weights_fail(w, err, SD_ERR_UNSUPPORTED,
                           "Only ordinary tensors can be changed. Use PyTorch for this one.",
                           "'%s' %s", entry->key.data, what);
}

sd_status sd_weights_need_floats(const sd_weights *w, const sd_named *entry, sd_error *err)
{
    if (entry->part == SD_PACKED_WEIGHT || entry->part == SD_SCALED_WEIGHT)
        return sd_fail_with(err, SD_CAUSE_SCALED_WEIGHT, "%s: '%s' is a quantized weight",
                            w->checkpoint->name, entry->key.data);
    sd_status status = sd_weights_need_tensor(w, entry, err);
    if (status != SD_OK || sd_can_round_to(entry->tensor->dtype))
        return status;
    return sd_weights_fail(w, err, SD_ERR_UNSUPPORTED,
                           "This needs float16, bfloat16, float32 or float64.", "'%s' is %s",
                           entry->key.data, sd_dtype_name(entry->tensor->dtype));
}

void sd_weights_fill_error(const sd_weights *w, sd_error *err, sd_status status, const char *advice,
                           const char *format, ...)
{
    char message[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    sd_error_fill(err, status, "%s: %s%s%s", w->checkpoint->name, w->context,
                  w->context[0] ? ": " : "", message);
    sd_advise(err, "%s", advice);
}

sd_path_label sd_named_label(sd_text key, const sd_tensor *tensor)
{
    sd_path_label label;
    sd_line line = sd_line_start(label.text, sizeof label.text);
    sd_line_printf(&line, "'");
    sd_line_add(&line, key);
    sd_line_printf(&line, tensor ? "' [" : "'");
    for (size_t d = 0; tensor && d < tensor->rank; d++)
        sd_line_printf(&line, "%s%" PRId64, d ? ", " : "", tensor->shape[d]);
    sd_line_printf(&line, "%s", tensor ? "]" : "");
    sd_line_finish(&line);
    return label;
}
