#include "diagnose/damaged_values.h"
#include "io/line_ends.h"
#include "view/import.h"
#include "view/view.h"

typedef struct repairer {
    sd_diagnosis *diagnosis;
    sd_damaged_values unusable;
    sd_diagnosis *older; /* NULL without fill_from */
    sd_damaged_values older_damage;
    sd_node **replacements; /* by node id */
} repairer;

static bool is_same_global(const sd_node *a, const sd_node *b)
{
    return sd_is(a, SD_NODE_GLOBAL) && sd_is(b, SD_NODE_GLOBAL) &&
           sd_text_equal(*a->module, *b->module) && sd_text_equal(*a->name, *b->name);
}

static bool is_same_kind(const sd_node *lost, const sd_node *counterpart)
{
    /* What sd_make_lost_value() made says nothing of the value. */
    if (lost->kind == SD_NODE_PERSISTENT && !lost->persistent_id)
        return true;
    const sd_tensor *a = sd_comparable_tensor(lost);
    const sd_tensor *b = sd_comparable_tensor(counterpart);
    if (a && b)
        return a->fault || (a->dtype == b->dtype && sd_tensor_same_shape(a, b));
    return !a && !b && is_same_global(sd_class_of(lost), sd_class_of(counterpart));
}

/* Why the older checkpoint cannot stand in for a value, or NULL. */
static const char *objection_to(const repairer *r, const sd_node *lost, const sd_node *counterpart)
{
    if (!counterpart)
        return "the older checkpoint lacks it";
    if (sd_damage_of(&r->older_damage, counterpart).cause.kind)
        return "it is damaged in the older checkpoint too";
    return is_same_kind(lost, counterpart) ? NULL
                                           : "the older checkpoint's has another shape or type";
}

static sd_status find_replacement(void *context, const sd_node *node, const sd_path *path,
                                  const sd_node *counterpart, sd_error *err)
{
    (void)path;
    repairer *r = context;
    if (r->replacements[node->id] || objection_to(r, node, counterpart))
        return SD_OK;
    return sd_import(&r->replacements[node->id], r->diagnosis->checkpoint, counterpart, err);
}

static sd_status tell_outcome(void *context, const sd_node *node, const sd_path *path,
                              const sd_node *counterpart, sd_error *err)
{
    (void)err;
    const repairer *r = context;
    sd_salvage *salvage = &r->diagnosis->salvage;
    sd_defect cause = sd_damage_of(&r->unusable, node).cause;
    if (r->replacements[node->id])
        sd_salvage_add(salvage, SD_DAMAGE_FILLED, path, cause.reason);
    else if (r->older)
        sd_salvage_add(
            salvage, SD_DAMAGE_LOST, path,
            sd_salvage_text(salvage, "%s; %s", cause.reason, objection_to(r, node, counterpart)));
    else
        sd_salvage_add(salvage, SD_DAMAGE_LOST, path, cause.reason);
    return SD_OK;
}

typedef struct doubt_teller {
    const repairer *repairer;
    sd_damaged_values doubted;
} doubt_teller;

static sd_status tell_doubt(void *context, const sd_node *node, const sd_path *path,
                            const sd_node *counterpart, sd_error *err)
{
    (void)counterpart;
    (void)err;
    const doubt_teller *t = context;
    if (!sd_damage_of(&t->repairer->unusable, node).unusable)
        sd_salvage_add(&t->repairer->diagnosis->salvage, SD_DAMAGE_DOUBTFUL, path,
                       sd_damage_of(&t->doubted, node).cause.reason);
    return SD_OK;
}

static sd_status tell_kept_doubts(const repairer *r, sd_error *err)
{
    doubt_teller t = {.repairer = r};
    sd_status status = sd_damaged_values_find(&t.doubted, r->diagnosis, SD_DAMAGE_DOUBTFUL)
                           ? sd_damaged_values_walk(&t.doubted, NULL, tell_doubt, &t, err)
                           : sd_fail_memory(err);
    sd_damaged_values_free(&t.doubted);
    return status;
}

/* What takes a node's place: itself, its replacement, or NULL. */
static sd_node *what_remains(const repairer *r, sd_node *node)
{
    return sd_damage_of(&r->unusable, node).unusable ? r->replacements[node->id] : node;
}

/* An entry or a set's member goes. Elsewhere positions matter, so the gap holds None. */
static bool mend_container(const repairer *r, sd_node *container)
{
    if (!container)
        return true;
    bool positional = sd_is_sequence(container);
    uint32_t width = container->kind == SD_NODE_DICT ? 2 : 1;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < container->count; i += width) {
        sd_node *first = what_remains(r, container->items[i]);
        sd_node *last = what_remains(r, container->items[i + width - 1]);
        if (!first && positional &&
            !(first = last = sd_make_none(&r->diagnosis->checkpoint->graph)))
            return false;
        if (!first || !last)
            continue;
        container->items[kept] = first;
        container->items[kept + width - 1] = last;
        kept += width;
    }
    container->count = kept;
    return true;
}

static bool mend_all(const repairer *r)
{
    bool ok = true;
    for (size_t i = 0; i < r->unusable.nodes.count && ok; i++) {
        sd_node *node = r->unusable.nodes.items[i];
        sd_value_damage damage = sd_damage_of(&r->unusable, node);
        if (!damage.cause.kind || damage.unusable)
            continue;
        if (node->kind == SD_NODE_OBJECT)
            ok = mend_container(r, node->object->items) && mend_container(r, node->object->entries);
        else if (sd_has_items(node))
            ok = mend_container(r, node);
    }
    return ok;
}

/* The older checkpoint is read in full, since what it gives must be as sure as what is kept. */
static sd_status open_older(repairer *r, const char *path, const sd_node **counterpart,
                            sd_error *err)
{
    const sd_diagnosis *d = r->diagnosis;
    sd_diagnosis_options options = SD_OPTIONS(sd_diagnosis_options);
    options.open = &d->open;
    options.work = &d->work;
    sd_status status = sd_diagnosis_new(&r->older, path, &options, err);
    if (status != SD_OK)
        return status;
    if (!r->older->checkpoint) {
        if (err)
            *err = r->older->failure;
        sd_error_set_cause(err, SD_CAUSE_BEYOND_REPAIR);
        sd_advise(err, "Fill from another checkpoint.");
        return r->older->failure.status;
    }
    sd_selected same;
    if (!sd_damaged_values_find(&r->older_damage, r->older, 0) ||
        !sd_follow(&same, r->older->checkpoint, d->selection, &r->older->salvage.arena))
        return sd_fail_memory(err);
    *counterpart = same.rest[0] ? NULL : same.node;
    return SD_OK;
}

static sd_status fail_nothing_left(const sd_diagnosis *d, sd_error *err)
{
    if (d->checkpoint)
        sd_error_fill(err, SD_ERR_FORMAT, "%s: the only value in it is lost: %s",
                      d->checkpoint->name,
                      d->salvage.found.items[d->salvage.found.count - 1].reason);
    else if (err)
        *err = d->failure;
    if (err)
        err->status = SD_ERR_FORMAT;
    sd_error_set_cause(err, SD_CAUSE_BEYOND_REPAIR);
    sd_advise(err, "A repair can save nothing of it. %s",
              d->summary.line_ends_converted
                  ? SD_CONVERSION_ADVICE
                  : "Copy or download the file again, or go back to an earlier checkpoint.");
    return SD_ERR_FORMAT;
}

/* No save keeps them. */
static void tell_of_other_checkpoints(sd_diagnosis *d)
{
    for (size_t i = 0; i < d->checkpoint->unread.count; i++) {
        const sd_unread *part = &d->checkpoint->unread.items[i];
        if (part->kind == SD_UNREAD_CHECKPOINT)
            sd_salvage_add(&d->salvage, SD_DAMAGE_LOST, NULL,
                           sd_salvage_text(&d->salvage, "'%s', %s", part->omission.file,
                                           part->omission.reason));
    }
}

static sd_status repair(repairer *r, const sd_repair_options *options, sd_error *err)
{
    sd_diagnosis *d = r->diagnosis;
    const sd_node *counterpart = NULL;
    r->replacements = calloc(d->checkpoint->graph.node_count, sizeof *r->replacements);
    if (!r->replacements ||
        !sd_damaged_values_find(&r->unusable, d, options->keep_doubtful ? SD_DAMAGE_LOST : 0))
        return sd_fail_memory(err);
    sd_status status =
        options->fill_from ? open_older(r, options->fill_from, &counterpart, err) : SD_OK;
    if (status == SD_OK && counterpart)
        status = sd_damaged_values_walk(&r->unusable, counterpart, find_replacement, r, err);
    if (status != SD_OK)
        return status;
    sd_node *root = what_remains(r, d->selected.node);
    if (!root)
        return fail_nothing_left(d, err);
    d->salvage.found.count = d->file_findings;
    tell_of_other_checkpoints(d);
    status = sd_damaged_values_walk(&r->unusable, counterpart, tell_outcome, r, err);
    if (status == SD_OK && options->keep_doubtful)
        status = tell_kept_doubts(r, err);
    if (status == SD_OK && (d->salvage.out_of_memory || !mend_all(r)))
        status = sd_fail_memory(err);
    if (status != SD_OK)
        return status;
    d->checkpoint->root = root;
    return sd_make_views(d->checkpoint, root, 0, err);
}

sd_status sd_diagnosis_repair(sd_checkpoint **out, sd_diagnosis *diagnosis,
                              const sd_repair_options *options, sd_error *err)
{
    *out = NULL;
    if (!diagnosis->defects)
        return fail_nothing_left(diagnosis, err);
    if (!diagnosis->checkpoint)
        return sd_fail(err, SD_ERR_ARGUMENT, "the diagnosis has been repaired already");
    sd_repair_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    repairer r = {.diagnosis = diagnosis};
    sd_status status = repair(&r, &own, err);
    sd_damaged_values_free(&r.unusable);
    sd_damaged_values_free(&r.older_damage);
    sd_diagnosis_free(r.older);
    free(r.replacements);
    if (status != SD_OK)
        return status;
    *out = diagnosis->checkpoint;
    diagnosis->checkpoint = NULL;
    (*out)->salvage = NULL;
    (*out)->repaired = true;
    return SD_OK;
}
