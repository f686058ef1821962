#include "edit/keys/rekey.h"
#include "edit/keys/rules.h"
#include "view/training_state.h"

typedef struct renaming {
    sd_edit edit;
    sd_matcher keys;
    sd_matcher followers; /* a match in a module's path or an optimizer does not count as a use */
    bool has_dropped;
} renaming;

static sd_status replace_only(void *context, sd_arena *arena, sd_text *name, sd_error *err)
{
    return sd_matcher_replace(&((renaming *)context)->followers, arena, name, err);
}

/* An optimizer goes by position, so it keeps the names of dropped tensors. */
static sd_status rename_parameter(void *context, sd_arena *arena, sd_text *name, sd_error *err)
{
    bool kept = sd_matcher_keeps(&((renaming *)context)->followers, *name);
    return kept ? replace_only(context, arena, name, err) : SD_OK;
}

static sd_status rename_key(void *context, sd_arena *arena, sd_text *name, sd_error *err)
{
    renaming *r = context;
    sd_text key = *name;
    if (!sd_matcher_keeps(&r->keys, key)) {
        *name = (sd_text){0};
        r->has_dropped = true;
        return SD_OK;
    }
    sd_status status = sd_matcher_replace(&r->keys, arena, name, err);
    if (status != SD_OK || name->size > 0 || key.size == 0)
        return status;
    sd_error_fill(err, SD_ERR_CONFLICT, "%s: the rules leave nothing of the key '%s'",
                  r->edit.checkpoint->name, key.data);
    sd_advise(err, "Nothing was changed. To remove a key, drop it.");
    return SD_ERR_CONFLICT;
}

static sd_status rename_in_optimizer(renaming *r, const sd_container *container, sd_error *err)
{
    sd_renamer renamer = {rename_parameter, .context = r};
    const sd_containers *containers = &r->edit.containers;
    /* torch.distributed keys an optimizer's state by the names of the parameters. */
    if (container->parent != SD_ABSENT && sd_is_text(container->path->key, "state") &&
        sd_is_optimizer(containers->list.items[container->parent].node))
        return sd_rekey(&r->edit, container->node, container->path, &renamer, err);
    return sd_rekey_parameter_names(&r->edit, container->node, container->path, &renamer, err);
}

static sd_status log_unused_rules(renaming *r, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < sd_rules_count(r->keys.rules) && status == SD_OK; i++) {
        if (!r->keys.matched[i])
            status = sd_edit_log(&r->edit, SD_CHANGE_UNUSED_RULE, NULL,
                                 sd_text_of(sd_rules_at(r->keys.rules, i)->pattern), sd_text_of(""),
                                 err);
    }
    return status;
}

sd_status sd_checkpoint_apply_rules(sd_checkpoint *checkpoint, const sd_rules *rules,
                                    const sd_edit_options *options, sd_error *err)
{
    renaming r = {0};
    sd_renamer renamer = {rename_key, replace_only, &r, .modules = SD_MODULES_FOLLOW_KEYS};
    sd_containers *containers = &r.edit.containers;
    sd_status status = sd_edit_start(&r.edit, checkpoint, options, err);
    if (status == SD_OK)
        status = sd_matcher_start(&r.keys, rules, err);
    if (status == SD_OK)
        status = sd_matcher_start(&r.followers, rules, err);
    if (status == SD_OK)
        status = sd_edit_mark_state_dicts(&r.edit, err);
    for (size_t i = 0; i < containers->list.count && status == SD_OK; i++) {
        const sd_container *container = &containers->list.items[i];
        if (container->is_state_dict)
            status = sd_rekey(&r.edit, container->node, container->path, &renamer, err);
        else if (sd_entries(container->node))
            status = rename_in_optimizer(&r, container, err);
    }
    if (status == SD_OK)
        status = log_unused_rules(&r, err);
    if (status == SD_OK && r.has_dropped)
        status = sd_warn_of_optimizer(&r.edit, err);
    sd_matcher_free(&r.keys);
    sd_matcher_free(&r.followers);
    return sd_edit_finish(&r.edit, status, err);
}
