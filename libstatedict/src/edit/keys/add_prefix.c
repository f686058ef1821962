#include "edit/keys/rekey.h"
#include "torch/key_wrappers.h"
#include "torch/module.h"
#include "view/view.h"

typedef struct adder {
    sd_edit edit;
    sd_text prefix;
} adder;

static sd_status prepend(void *context, sd_arena *arena, sd_text *name, sd_error *err)
{
    const adder *a = context;
    *name = (sd_text){sd_arena_join(arena, a->prefix, *name), a->prefix.size + name->size};
    return name->data ? SD_OK : sd_fail_memory(err);
}

static sd_status wrap_model(void *context, sd_node **node, const sd_path *path, sd_error *err)
{
    adder *a = context;
    const sd_container *container = sd_container_of(&a->edit.containers, *node);
    if (!container || !container->is_state_dict || (*node)->role != SD_ROLE_MODULE)
        return SD_OK;
    if (!sd_text_is(a->prefix, SD_PARALLEL_PREFIX))
        return sd_fail_with(err, SD_CAUSE_WHOLE_MODEL,
                            "%s: %s is a whole model, which can take no prefix but 'module.'",
                            a->edit.checkpoint->name, sd_label(path).text);
    *node = sd_make_data_parallel(&a->edit.checkpoint->graph, *node);
    if (!*node) {
        *node = container->node;
        return sd_fail_memory(err);
    }
    return sd_edit_log(&a->edit, SD_CHANGE_WRAPPED, path, sd_text_of(""),
                       sd_text_of("torch.nn.DataParallel"), err);
}

static sd_status refuse_second_prefix(const adder *a, const sd_container *container, sd_error *err)
{
    size_t count = sd_value_count(sd_true_entries(container->node));
    for (size_t i = 0; i < count; i++) {
        const sd_node *key = sd_value_key(container->node, i);
        if (sd_is_model_entry(container, key, sd_value_at(container->node, i)) &&
            (!sd_is_string(key) || !sd_text_starts(key->text, a->prefix)))
            return SD_OK;
    }
    if (count == 0 || a->edit.options.again)
        return SD_OK;
    return sd_fail_with(err, SD_CAUSE_PREFIX_EXISTS,
                        "%s: all keys%s%s have the prefix '%s' already", a->edit.checkpoint->name,
                        container->path ? " in " : "",
                        container->path ? sd_label(container->path).text : "", a->prefix.data);
}

sd_status sd_checkpoint_add_prefix(sd_checkpoint *checkpoint, const char *prefix,
                                   const sd_edit_options *options, sd_error *err)
{
    adder a = {0};
    sd_renamer renamer = {prepend, prepend, &a, .modules = SD_MODULES_LENGTHEN};
    sd_containers *containers = &a.edit.containers;
    sd_status status = sd_edit_start(&a.edit, checkpoint, options, err);
    if (status == SD_OK)
        status = sd_edit_prefix(&a.prefix, &a.edit, prefix, err);
    if (status == SD_OK)
        status = sd_edit_mark_state_dicts(&a.edit, err);
    for (size_t i = 0; i < containers->list.count && status == SD_OK; i++) {
        const sd_container *container = &containers->list.items[i];
        renamer.model = container;
        if (container->is_state_dict)
            status = refuse_second_prefix(&a, container, err);
        if (status == SD_OK && container->is_state_dict && container->node->role != SD_ROLE_MODULE)
            status = sd_rekey(&a.edit, container->node, container->path, &renamer, err);
    }
    if (status == SD_OK)
        status =
            sd_edit_walk(&a.edit, &(sd_edit_walker){.replace = wrap_model, .context = &a}, err);
    return sd_edit_finish(&a.edit, status, err);
}
