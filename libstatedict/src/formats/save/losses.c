#include "formats/save/losses.h"

#include "formats/ranks/names.h"
#include "formats/save/companions.h"
#include "formats/save/loader_names.h"
#include "formats/shared/omit.h"
#include "query/check.h"
#include "torch/distributed.h"
#include "view/path.h"

#include <stdio.h>

typedef struct review {
    const sd_saving *saving;
    bool tells; /* or else looks for weights */
    size_t weights;
    sd_dropped first;
    char name[SD_NAME_SIZE]; /* of first, if that is an attachment */
} review;

static void consider(review *r, sd_dropped dropped)
{
    if (r->tells)
        sd_saving_omit(r->saving, &dropped.omission);
    else if (dropped.omission.has_weights && r->weights++ == 0)
        r->first = dropped;
}

/* A copy of a model's folder should have its further weights, such as a projector's. */
static bool may_be_missed(const sd_saving *saving, const char *file)
{
    return saving->is_to_folder && !strchr(file, '/') && !strchr(file, ' ') &&
           !sd_names_training_state(file) && !sd_parse_loader_name(&(sd_loader_name){0}, file);
}

static void consider_all(review *r)
{
    const sd_checkpoint *checkpoint = r->saving->checkpoint;
    bool keeps_rest =
        r->saving->options.format == checkpoint->format && !checkpoint->attachments_dropped;
    for (size_t i = 0; i < checkpoint->dropped.count; i++)
        consider(r, checkpoint->dropped.items[i]);
    /* A format tells of the attachments that it cannot keep, but cannot refuse. */
    for (size_t i = 0; i < checkpoint->attachments.count && !keeps_rest && !r->tells; i++) {
        if (checkpoint->attachments.items[i].has_weights && r->weights == 0)
            consider(r,
                     (sd_dropped){.omission = sd_attachment_omission(
                                      &checkpoint->attachments.items[i], r->name, sizeof r->name)});
    }
    for (size_t i = 0; i < checkpoint->unread.count; i++) {
        sd_unread part = checkpoint->unread.items[i];
        part.omission.has_weights &= part.kind != SD_UNREAD_BESIDE;
        part.omission.is_beside_model =
            part.kind == SD_UNREAD_BESIDE && !may_be_missed(r->saving, part.omission.file);
        if (part.kind == SD_UNREAD_BESIDE && r->saving->is_to_folder &&
            sd_is_copied(checkpoint, part.omission.file))
            continue;
        if (part.kind != SD_UNREAD_PATHLESS && (part.kind != SD_UNREAD_FOLLOWING || !keeps_rest))
            consider(r, (sd_dropped){.omission = part.omission,
                                     .advice = "Choose the member that you mean."});
    }
}

static void advise_merging(const sd_checkpoint *checkpoint, sd_error *err)
{
    const char *set = checkpoint->share.rank.set;
    if (set)
        sd_advise(err, "To merge all ranks, name their folder, or the pattern '%s'.", set);
    else if (checkpoint->share.unmarked)
        sd_advise(
            err,
            "Load it in the framework that saved it, and save the full state dict from there.");
}

/* Its tensors look whole, so only a rank's name would still say what they are. */
static bool would_pass_for_whole(const sd_saving *saving)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    bool keeps_name = sd_parse_rank_name(&(sd_rank_name){0}, sd_base_name(saving->path)) ||
                      sd_path_is_source(saving->path, checkpoint->source);
    bool is_edit = !checkpoint->converted && (checkpoint->edited || checkpoint->repaired);
    return checkpoint->share.unmarked && !saving->options.skip_unsupported &&
           (saving->options.format != checkpoint->format || !(keeps_name || is_edit));
}

static sd_status refuse(const review *r, const sd_checkpoint *checkpoint, const char *result,
                        sd_error *err)
{
    const sd_omission *first = &r->first.omission;
    char more[64] = "";
    if (r->weights > 1)
        snprintf(more, sizeof more, ", and %zu more", r->weights - 1);
    sd_path_label name = sd_label(first->path);
    if (first->file)
        snprintf(name.text, sizeof name.text, "'%.300s'", first->file);
    sd_error_fill_cause(err, r->first.is_part ? SD_CAUSE_PART_OF_MODEL : SD_CAUSE_LOSES_WEIGHTS,
                        "%s: %s would lack weights: %s (%s)%s", checkpoint->name, result, name.text,
                        first->reason, more);
    sd_advise(err, "%s",
              r->first.advice ? r->first.advice
                              : "Write the whole checkpoint in the zip format, which keeps them.");
    if (r->first.is_part)
        advise_merging(checkpoint, err);
    return SD_ERR_CONFLICT;
}

sd_status sd_check_losses(const sd_saving *saving, sd_error *err)
{
    if (would_pass_for_whole(saving)) {
        sd_error_fill_cause(err, SD_CAUSE_PART_OF_MODEL,
                            "%s: nothing was written, since it is no whole model: it holds %s",
                            saving->checkpoint->name, saving->checkpoint->share.unmarked);
        advise_merging(saving->checkpoint, err);
        return SD_ERR_CONFLICT;
    }
    review r = {.saving = saving};
    consider_all(&r);
    if (r.weights > 0 && !saving->options.skip_unsupported)
        return refuse(&r, saving->checkpoint, "nothing was written, since the output", err);
    sd_status status = sd_checkpoint_check_visible(saving->checkpoint, err);
    r.tells = true;
    if (status == SD_OK)
        consider_all(&r);
    return status;
}

sd_status sd_checkpoint_guard_whole(const sd_checkpoint *checkpoint, sd_error *err)
{
    review r = {0};
    for (size_t i = 0; i < checkpoint->dropped.count; i++)
        consider(&r, checkpoint->dropped.items[i]);
    if (r.weights > 0)
        return refuse(&r, checkpoint, "its state dict", err);
    const sd_node *widest = checkpoint->converted ? NULL : checkpoint->distributed;
    const char *held = checkpoint->share.unmarked;
    if (!held && !(widest && sd_count_sharing_ranks(widest) > 1))
        return SD_OK;
    sd_error_fill_cause(err, SD_CAUSE_PART_OF_MODEL, "%s: it is no whole model: it holds %s",
                        checkpoint->name, held ? held : "one rank's slices");
    advise_merging(checkpoint, err);
    return SD_ERR_CONFLICT;
}
