/* Besides its factors, an adapter may hold whole tensors: trained biases, saved embeddings, and
 * the copies of modules_to_save. */
#include "edit/data/lora.h"
#include "edit/data/model_config.h"
#include "tensor/lazy/converted.h"

#include <statedict/weights.h>

/* PEFT loads a tensor into the base's own, and so casts it. A later cast starts from the original.
 */
static const sd_tensor *as_loaded(sd_lora *lora, const sd_tensor *tensor, const sd_tensor *own)
{
    bool casts = !lora->later_cast && own->dtype != SD_FLOAT64 &&
                 sd_dtype_describe(tensor->dtype)->family == SD_FAMILY_FLOAT &&
                 sd_dtype_describe(own->dtype)->family == SD_FAMILY_FLOAT &&
                 sd_dtype_size(own->dtype) > 1;
    sd_dtype dtype = casts ? own->dtype : tensor->dtype;
    return sd_pool_wrap(&lora->base->pool, own, dtype, sd_convert_bytes(tensor, dtype));
}

static sd_status add_module(sd_lora *lora, const sd_named *entry, sd_text key, sd_error *err)
{
    sd_named *added = sd_weights_add(lora->base, NULL);
    if (!added)
        return sd_fail_memory(err);
    added->is_lossy = true;
    sd_status status = sd_weights_rename(lora->base, added, key, err);
    if (status == SD_OK && lora->model && sd_text_ends(key, ".weight"))
        status = sd_edit_log(lora->edit, SD_CHANGE_OUTDATED, NULL, sd_text_of("its config.json"),
                             sd_weights_text(lora->base,
                                             sd_text_of("they have a new head, so set its "
                                                        "class and labels for "),
                                             key.data),
                             err);
    return status == SD_OK ? sd_weights_set(lora->base, added, entry->tensor, "replacement", err)
                           : status;
}

static sd_status replace(sd_lora *lora, const sd_named *entry, sd_error *err)
{
    sd_weights *base = lora->base;
    sd_text key = sd_lora_plain_name(lora, entry->key);
    sd_named *own = sd_weights_find(base, key, "");
    bool is_copy = sd_lora_saves_module(&lora->config, key);
    bool is_known = is_copy || sd_text_ends(key, "bias") || strstr(key.data, "embed") ||
                    strstr(entry->key.data, ".base_layer.") ||
                    sd_ends_in_component(key, "lm_head.weight") ||
                    sd_ends_in_component(key, "wte.weight");
    if (!is_known ||
        (!own && !(is_copy && entry->tensor && sd_lora_is_new_head(lora, key, entry->tensor))))
        return sd_weights_fail(lora->source, err, SD_ERR_CONFLICT, SD_LORA_WRONG_BASE,
                               "'%s' has no use in %s", entry->key.data, base->checkpoint->name);
    if (own && is_copy && sd_lora_hides_head(lora, own))
        return sd_weights_fail(base, err, SD_ERR_UNSUPPORTED,
                               "Merge it with PEFT's merge_and_unload().",
                               "the adapter replaces '%s' but not the head that is tied to it, "
                               "whose name the files do not show",
                               own->key.data);
    sd_status status = sd_weights_need_tensor(lora->source, entry, err);
    if (status != SD_OK || !own)
        return status == SD_OK ? add_module(lora, entry, key, err) : status;
    status =
        own->part ? sd_weights_need_floats(base, own, err) : sd_weights_need_tensor(base, own, err);
    if (status == SD_OK && !sd_tensor_same_shape(own->tensor, entry->tensor))
        return sd_weights_fail(
            base, err, SD_ERR_CONFLICT,
            "If the adapter was trained with added tokens or labels, first resize "
            "the base by a recipe, and correct the size in its config.json.",
            "it has %s, but the adapter has %s", SD_LABEL(own), SD_LABEL(entry));
    if (status != SD_OK)
        return status;
    const sd_tensor *tensor = as_loaded(lora, entry->tensor, own->tensor);
    own->is_lossy = true;
    return is_copy ? sd_weights_set(base, own, tensor, "replacement", err)
                   : sd_lora_set(lora, own, tensor, "replacement", err);
}

static sd_status merge(sd_lora *lora, bool *unties, sd_error *err)
{
    sd_lora_find_renamings(lora);
    sd_status status = sd_lora_find_layers(lora, err);
    if (status == SD_OK && lora->layers.count == 0)
        return sd_weights_fail(lora->source, err, SD_ERR_NOT_FOUND,
                               "Name the folder that PEFT's save_pretrained() wrote.",
                               "it has no LoRA factors");
    if (status == SD_OK)
        status = sd_try_model_config(&lora->model, lora->base->checkpoint, err);
    if (status != SD_OK)
        return status;
    sd_lora_add_tied_head(lora);
    bool was_tied = sd_lora_is_head_tied(lora->base);
    sd_lora_find_ties(lora);
    for (const sd_named *e = NULL; status == SD_OK && (e = sd_weights_next(lora->source, e));) {
        if (!sd_is_lora_key(e->key))
            status = replace(lora, e, err);
    }
    if (status == SD_OK)
        status = sd_lora_merge_layers(lora, err);
    *unties = status == SD_OK && was_tied && !sd_lora_is_head_tied(lora->base);
    if (*unties)
        status = sd_edit_log(lora->edit, SD_CHANGE_OUTDATED, NULL, sd_text_of("its config.json"),
                             sd_text_of("the head is no longer tied to the embedding, so a copy in "
                                        "an output folder has tie_word_embeddings false"),
                             err);
    return status;
}

static sd_status read_config(sd_lora_config *config, char **path, const sd_checkpoint *adapter,
                             sd_error *err)
{
    sd_status status = sd_find_beside(path, adapter, "adapter_config.json", err);
    if (status != SD_OK || *path)
        return status == SD_OK ? sd_lora_config_read(config, *path, err) : status;
    sd_error_fill(err, SD_ERR_NOT_FOUND, "%s: there is no adapter_config.json beside its weights",
                  adapter->name);
    sd_advise(err, "Name the folder that PEFT's save_pretrained() wrote.");
    return SD_ERR_NOT_FOUND;
}

sd_status sd_checkpoint_merge_lora(sd_checkpoint *checkpoint, const sd_checkpoint *adapter,
                                   sd_dtype later_cast, const sd_edit_options *options,
                                   sd_error *err)
{
    sd_edit edit;
    sd_weights base = {0};
    sd_weights source = {0};
    sd_containers containers = {0};
    char *config_path = NULL;
    bool unties = false;
    sd_lora lora = {&edit, &base, &source, .later_cast = later_cast};
    sd_status status = sd_edit_start(&edit, checkpoint, options, err);
    if (status == SD_OK)
        status = sd_need_whole_model(checkpoint, err);
    if (status == SD_OK)
        status = sd_need_whole_model(adapter, err);
    if (status == SD_OK)
        status = read_config(&lora.config, &config_path, adapter, err);
    if (status == SD_OK)
        status = sd_weights_open_model(&base, &edit.containers, err);
    if (status == SD_OK)
        status = sd_containers_find(&containers, adapter, NULL, err);
    if (status == SD_OK)
        status = sd_weights_open_model(&source, &containers, err);
    if (status == SD_OK)
        status = merge(&lora, &unties, err);
    base.out_of_memory |= source.out_of_memory;
    status = sd_weights_free(&source, sd_weights_close(&base, &edit, status, err), err);
    sd_containers_free(&containers);
    sd_lora_free(&lora);
    free(config_path);
    status = sd_edit_finish(&edit, status, err);
    checkpoint->head_untied |= status == SD_OK && unties;
    return status;
}
