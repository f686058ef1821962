#include "edit/data/fold.h"

#include "edit/data/lora.h"
#include "edit/data/model_config.h"
#include "view/view.h"

#include <math.h>

static const char ONLY_ITS_CODE[] =
    "Only its own code can compute the weight. Call remove_parametrizations() in PyTorch.";

sd_status sd_fold_drop(sd_folding *f, sd_named *entry, sd_error *err)
{
    if (!entry)
        return SD_OK;
    sd_text key = entry->key;
    sd_weights_remove(&f->weights, entry);
    return sd_edit_log(&f->edit, SD_CHANGE_DROPPED, f->weights.container->path, key, sd_text_of(""),
                       err);
}

/* PEFT has M.modules_to_save.NAME.weight in use, and M.original_module.weight beside it. */
static sd_text without_copy_name(sd_weights *w, sd_text key)
{
    static const char wrapper[] = ".modules_to_save.";
    const char *start = strstr(key.data, wrapper);
    const char *end = start ? strchr(start + strlen(wrapper), '.') : NULL;
    return end ? sd_weights_text(w, (sd_text){key.data, (size_t)(start - key.data)}, end) : key;
}

static sd_status unwrap_keys(sd_folding *f, sd_lora *lora, sd_error *err)
{
    sd_weights *w = &f->weights;
    sd_status status = SD_OK;
    for (sd_named *entry = NULL; status == SD_OK && (entry = sd_weights_next(w, entry));) {
        if (strstr(entry->key.data, ".original_module."))
            status = sd_fold_drop(f, entry, err);
        else if (!sd_is_lora_key(entry->key))
            status = sd_weights_rename(
                w, entry, without_copy_name(w, sd_lora_plain_name(lora, entry->key)), err);
    }
    return status;
}

static sd_status fold_lora(sd_folding *f, sd_error *err)
{
    sd_lora lora = {&f->edit, &f->weights, &f->weights, .config.alpha = f->how.lora_alpha,
                    .later_cast = f->how.later_cast};
    sd_status status =
        f->how.lora_config ? sd_lora_config_read(&lora.config, f->how.lora_config, err) : SD_OK;
    if (status == SD_OK)
        status = sd_lora_find_layers(&lora, err);
    if (status == SD_OK && lora.layers.count > 0) {
        status = unwrap_keys(f, &lora, err);
        sd_lora_find_ties(&lora);
    }
    if (status == SD_OK)
        status = sd_lora_merge_layers(&lora, err);
    sd_lora_free(&lora);
    return status;
}

/* What is left must not pass for a plain weight. */
static sd_status refuse_rest(sd_folding *f, sd_named *entry, sd_error *err)
{
    const sd_tensor *tensor = sd_node_tensor(entry->value);
    const char *key = entry->key.data;
    if (entry->part == SD_PACKED_WEIGHT || entry->part == SD_SCALED_WEIGHT ||
        (tensor && tensor->quantizer) || strstr(key, "_packed_params"))
        return sd_weights_fail(
            &f->weights, err, SD_ERR_UNSUPPORTED, "Dequantize it with the library that wrote it.",
            "'%s' is quantized, and is no float8 weight with a plain scale", key);
    if (strstr(key, ".parametrizations.") ||
        sd_text_starts(entry->key, sd_text_of("parametrizations.")))
        return sd_weights_fail(&f->weights, err, SD_ERR_UNSUPPORTED, ONLY_ITS_CODE,
                               "'%s' belongs to a parametrization that cannot be folded", key);
    if (strstr(key, ".base_layer.") || strstr(key, ".token_adapter."))
        return sd_weights_fail(&f->weights, err, SD_ERR_UNSUPPORTED,
                               "Merge it with PEFT's merge_and_unload().",
                               "'%s' belongs to an adapter that is neither LoRA nor DoRA", key);
    if (sd_ends_in_component(entry->key, "weight_g") ||
        sd_ends_in_component(entry->key, "weight_orig"))
        return sd_weights_fail(&f->weights, err, SD_ERR_NOT_FOUND,
                               "If this is one shard, open its folder.",
                               "it lacks the tensors that belong to '%s'", key);
    return sd_value_subclass(entry->value) ? sd_weights_need_tensor(&f->weights, entry, err)
                                           : SD_OK;
}

/* A second parametrization of a weight may have no tensors, and then shows only in _metadata. */
static sd_status refuse_chains(sd_weights *w, sd_error *err)
{
    const sd_node *modules = sd_entries(sd_metadata_of(w->container->node));
    for (size_t i = 0; modules && i < modules->count; i += 2) {
        const sd_node *key = modules->items[i];
        if (!sd_is_string(key) || !sd_text_ends(key->text, ".1"))
            continue;
        sd_text list = {key->text.data, key->text.size - strlen(".1")};
        const char *dot = sd_text_last(list, '.');
        sd_text holder = {list.data, dot ? (size_t)(dot - list.data) : 0};
        if (sd_ends_in_component(holder, "parametrizations") &&
            (sd_weights_find(w, list, ".original") || sd_weights_find(w, list, ".original0")))
            return sd_weights_fail(w, err, SD_ERR_UNSUPPORTED, ONLY_ITS_CODE,
                                   "'%.*s' has several parametrizations", (int)list.size,
                                   list.data);
    }
    return SD_OK;
}

typedef sd_status fold_fn(sd_folding *f, sd_named *entry, sd_error *err);

static sd_status for_each(sd_folding *f, fold_fn *fold, sd_error *err)
{
    sd_status status = SD_OK;
    for (sd_named *entry = NULL; status == SD_OK && (entry = sd_weights_next(&f->weights, entry));)
        status = fold(f, entry, err);
    return status;
}

static sd_status fold_dict(sd_folding *f, const sd_container *container, bool *changed,
                           sd_error *err)
{
    /* The tensors of a norm may be pruned, and LoRA may be added to any weight. */
    static fold_fn *const steps[] = {sd_fold_float8, sd_fold_mask, sd_fold_spectral_norm,
                                     sd_fold_weight_norm};
    sd_weights_open(&f->weights, &f->edit.containers, container);
    sd_status status = refuse_chains(&f->weights, err);
    for (size_t i = 0; i < SD_COUNT_OF(steps) && status == SD_OK; i++)
        status = for_each(f, steps[i], err);
    if (status == SD_OK)
        status = fold_lora(f, err);
    if (status == SD_OK)
        status = for_each(f, refuse_rest, err);
    *changed |= f->weights.changed;
    return sd_weights_close(&f->weights, &f->edit, status, err);
}

static sd_status check_options(const sd_fold_options *how, sd_error *err)
{
    const char *fault = !isfinite(how->lora_alpha) ? "LoRA's alpha is not finite"
                        : how->lora_alpha != 0 && how->lora_config
                            ? "give LoRA's alpha or its configuration, not both"
                        : !how->block_rows != !how->block_columns
                            ? "a block needs both its rows and its columns"
                            : NULL;
    return fault ? sd_fail(err, SD_ERR_ARGUMENT, "%s", fault) : SD_OK;
}

sd_status sd_checkpoint_fold(sd_checkpoint *checkpoint, const sd_fold_options *how,
                             const sd_edit_options *options, sd_error *err)
{
    sd_folding f = {0};
    if (sd_options_take(&f.how, sizeof f.how, how, err) != SD_OK ||
        check_options(&f.how, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    bool changed = false;
    sd_status status = sd_edit_start(&f.edit, checkpoint, options, err);
    if (status == SD_OK)
        status = sd_need_whole_model(checkpoint, err);
    if (status == SD_OK)
        status = sd_edit_mark_state_dicts(&f.edit, err);
    if (status == SD_OK)
        status = sd_try_model_config(&f.config, checkpoint, err);
    for (size_t i = 0; i < f.edit.containers.list.count && status == SD_OK; i++) {
        if (f.edit.containers.list.items[i].is_state_dict)
            status = fold_dict(&f, &f.edit.containers.list.items[i], &changed, err);
    }
    if (status == SD_OK && changed)
        status = sd_warn_of_optimizer(&f.edit, err);
    if (status == SD_OK && f.has_float8 && json_object_get(f.config, "quantization_config"))
        status = sd_edit_log(&f.edit, SD_CHANGE_OUTDATED, NULL, sd_text_of("its config.json"),
                             sd_text_of("they need none of its quantization_config, which a copy "
                                        "in an output folder goes without"),
                             err);
    json_decref(f.config);
    status = sd_edit_finish(&f.edit, status, err);
    checkpoint->dequantized |= status == SD_OK && f.has_float8;
    return status;
}
