#include "formats/save/losses.h"

#include "formats/shared/omit.h"
#include "query/check.h"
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
        part.omission.is_beside_model = part.kind == SD_UNREAD_BESIDE;
        if (part.kind != SD_UNREAD_PATHLESS && (part.kind != SD_UNREAD_FOLLOWING || !keeps_rest))
            consider(r, (sd_dropped){.omission = part.omission,
                                     .advice = "Choose the member that you mean."});
    }
}

static sd_status refuse(const review *r, sd_error *err)
{
    const sd_omission *first = &r->first.omission;
    char more[64] = "";
    if (r->weights > 1)
        snprintf(more, sizeof more, ", and %zu more", r->weights - 1);
    sd_path_label name = sd_label(first->path);
    if (first->file)
        snprintf(name.text, sizeof name.text, "'%.300s'", first->file);
    sd_error_fill_cause(err, r->first.is_part ? SD_CAUSE_PART_OF_MODEL : SD_CAUSE_LOSES_WEIGHTS,
                        "%s: nothing was written, since the output would lack weights: %s (%s)%s",
                        r->saving->checkpoint->name, name.text, first->reason, more);
    sd_advise(err, "%s",
              r->first.advice ? r->first.advice
                              : "Write the whole checkpoint in the zip format, which keeps them.");
    return SD_ERR_CONFLICT;
}

sd_status sd_check_losses(const sd_saving *saving, sd_error *err)
{
    review r = {.saving = saving};
    consider_all(&r);
    if (r.weights > 0 && !saving->options.skip_unsupported)
        return refuse(&r, err);
    sd_status status = sd_check_visible_damage(saving->checkpoint, err);
    r.tells = true;
    if (status == SD_OK)
        consider_all(&r);
    return status;
}
