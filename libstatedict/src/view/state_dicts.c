/* Tells a model's state dicts from the rest of a checkpoint: the envelope around them, optimizer
 * state, RNG state, and the odd tensor that a callback or scheduler keeps. */
#include "view/containers.h"
#include "view/view.h"

typedef enum likeness {
    UNLIKE,
    FAINT,   /* mostly tensors, but scalars or just one: counts only if nothing else does */
    LIKELY,  /* several tensors with dimensions */
    CERTAIN, /* it has _metadata, or dotted names as only a model gives */
} likeness;

typedef struct judgement {
    likeness own;
    likeness best_inside;
    bool excluded;  /* within an optimizer, a module, or a layer's extra state */
    bool auxiliary; /* within the state of a callback, scheduler or RNG */
} judgement;

bool sd_is_optimizer(const sd_node *node)
{
    return sd_members(sd_value_find(node, "param_groups")) &&
           sd_members(sd_value_find(node, "state"));
}

sd_node *sd_metadata_of(const sd_node *dict)
{
    sd_node *metadata = sd_attribute(dict, "_metadata");
    return sd_value_kind(dict) == SD_KIND_DICT && sd_entries(metadata) ? metadata : NULL;
}

static bool names_auxiliary_state(const sd_node *key)
{
    static const char *const words[] = {"callback", "sched", "rng", "random", "scaler"};
    for (size_t i = 0; sd_is_string(key) && i < SD_COUNT_OF(words); i++) {
        if (strcasestr(key->text.data, words[i]))
            return true;
    }
    return false;
}

static likeness judge_dict(const sd_containers *containers, const sd_node *dict, bool auxiliary)
{
    const sd_node *entries = sd_true_entries(dict);
    size_t count = sd_value_count(entries);
    size_t tensors = 0;
    size_t sizable = 0;
    bool named_by_model = false;
    for (size_t i = 0; i < count; i++) {
        const sd_node *key = sd_value_key(entries, i);
        const sd_node *value = sd_value_at(entries, i);
        const sd_tensor *tensor = sd_node_tensor(value);
        if (!sd_is_string(key))
            return UNLIKE;
        if (!tensor && !(sd_is_subclass_call(value) && sd_holds_tensors(containers, value)))
            continue;
        tensors++;
        bool dotted = memchr(key->text.data, '.', key->text.size) != NULL;
        bool like_rng_state = tensor && tensor->dtype == SD_UINT8 && tensor->rank == 1 && !dotted;
        if ((tensor && tensor->rank == 0) || like_rng_state)
            continue;
        sizable += !tensor || tensor->count > 1;
        named_by_model |= dotted || sd_is_text(key, "weight");
    }
    if (sd_metadata_of(dict))
        return count > 0 ? CERTAIN : FAINT;
    if (2 * tensors <= count || (auxiliary && !named_by_model))
        return UNLIKE;
    return named_by_model ? CERTAIN : sizable > 1 ? LIKELY : FAINT;
}

/* A listing has an optimizer's "param_groups" only as a description, or not at all. */
static bool is_listed_optimizer(const sd_containers *containers, const sd_node *node)
{
    const sd_node *state = sd_value_find(node, "state");
    return containers->checkpoint->format == SD_FORMAT_LISTING && sd_members(state) &&
           (sd_value_find(node, "param_groups") || sd_is(sd_value_key(state, 0), SD_NODE_INT));
}

static void judge_container(const sd_containers *containers, size_t index, judgement *all)
{
    const sd_container *container = &containers->list.items[index];
    judgement *own = &all[index];
    if (container->parent != SD_ABSENT) {
        const judgement *above = &all[container->parent];
        const sd_node *parent = containers->list.items[container->parent].node;
        const sd_node *key = container->path->key;
        own->auxiliary = above->auxiliary || names_auxiliary_state(key);
        own->excluded = above->excluded || parent->role == SD_ROLE_MODULE ||
                        sd_is_subclass_call(parent) ||
                        (sd_is_string(key) && sd_text_ends(key->text, "_extra_state"));
    }
    own->excluded = own->excluded || sd_is_optimizer(container->node) ||
                    is_listed_optimizer(containers, container->node);
    if (own->excluded)
        return;
    if (container->node->role == SD_ROLE_MODULE)
        own->own = container->holds_tensors ? LIKELY : UNLIKE;
    else if (sd_value_kind(container->node) == SD_KIND_DICT)
        own->own = judge_dict(containers, container->node, own->auxiliary);
}

/* A dict around a state dict is its envelope, unless it is certain to be one itself. */
static void demote_envelopes(const sd_containers *containers, judgement *all)
{
    for (size_t i = containers->list.count; i-- > 0;) {
        if (all[i].own != CERTAIN && all[i].best_inside >= all[i].own)
            all[i].own = UNLIKE;
        size_t parent = containers->list.items[i].parent;
        if (parent != SD_ABSENT)
            all[parent].best_inside =
                (likeness)sd_max(all[parent].best_inside, sd_max(all[i].own, all[i].best_inside));
    }
}

size_t sd_find_state_dicts(sd_containers *containers)
{
    size_t count = containers->list.count;
    judgement *all = calloc(count + 1, sizeof *all);
    if (!all)
        return SD_ABSENT;
    for (size_t i = 0; i < count; i++)
        judge_container(containers, i, all);
    demote_envelopes(containers, all);

    likeness needed = all[0].own > FAINT || all[0].best_inside > FAINT ? LIKELY : FAINT;
    size_t model_depth = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        if (all[i].own == CERTAIN)
            model_depth = sd_min(model_depth, sd_path_length(containers->list.items[i].path));
    }
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        sd_container *container = &containers->list.items[i];
        /* Modules that lie deeper than a state dict are settings: a loss, a metric, a scaler. */
        bool setting = container->node->role == SD_ROLE_MODULE &&
                       sd_path_length(container->path) > model_depth;
        container->is_state_dict = all[i].own >= needed && !setting;
        found += container->is_state_dict;
    }
    free(all);
    return found;
}

sd_status sd_fail_no_state_dict(sd_error *err, const sd_containers *containers)
{
    return sd_fail_with(err, SD_CAUSE_NO_STATE_DICT, "%s: there is no model's state dict in %s",
                        containers->checkpoint->name,
                        containers->start.path ? sd_label(containers->start.path).text : "it");
}

sd_status sd_choose_state_dict(sd_containers *containers, const sd_container **container,
                               sd_error *err)
{
    size_t found = sd_find_state_dicts(containers);
    if (found == SD_ABSENT)
        return sd_fail_memory(err);
    const sd_node *start = containers->start.node;
    bool empty = sd_value_kind(start) == SD_KIND_DICT && sd_value_count(start) == 0;
    /* What the caller selected needs no guessing. */
    if (empty || (containers->start.path && found > 0 && containers->list.items[0].is_state_dict)) {
        *container = &containers->list.items[0];
        return SD_OK;
    }
    if (found == 0)
        return sd_never_ok(sd_fail_no_state_dict(err, containers));
    sd_choices choices = {0};
    for (size_t i = 0; i < containers->list.count; i++) {
        if (!containers->list.items[i].is_state_dict)
            continue;
        *container = &containers->list.items[i];
        char path[sizeof choices.names + 8];
        sd_path_text((*container)->path, path, sizeof path);
        sd_choices_add(&choices, path, strlen(path));
    }
    if (found == 1)
        return SD_OK;
    sd_error_fill_cause(err, SD_CAUSE_SEVERAL_STATE_DICTS, "%s: it holds %zu state dicts",
                        containers->checkpoint->name, found);
    sd_advise(err, "Select one of them: %s", sd_choices_text(&choices, "'"));
    sd_error_offer(err, &choices);
    return SD_ERR_AMBIGUOUS;
}
