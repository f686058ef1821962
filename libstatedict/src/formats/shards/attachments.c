/* What a shard's file holds besides its tensors goes into the shard that stands for it. */
#include "formats/save/target.h"
#include "formats/shards/plan.h"
#include "formats/torch_zip/torch_zip.h"

static bool takes_over(const sd_planned_shard *shard, const sd_attachment *attachment)
{
    if (!shard->old || shard->old->source != attachment->shard)
        return false;
    if (shard->format == SD_FORMAT_ZIP)
        return sd_torch_zip_can_attach(attachment, false);
    return shard->format == SD_FORMAT_LEGACY && attachment->name.size == 0;
}

static bool has_a_place(const sd_shard_plan *plan, const sd_attachment *attachment)
{
    for (size_t i = 0; i < plan->shards.count; i++) {
        if (takes_over(&plan->shards.items[i], attachment))
            return true;
    }
    return false;
}

static sd_status fail_in_place(const sd_checkpoint *checkpoint, const sd_attachment *attachment,
                               sd_error *err)
{
    const char *file = attachment->shard ? attachment->shard->name : checkpoint->name;
    if (attachment->is_comment)
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: left unchanged, since its comment would be lost", file);
    else if (attachment->name.size > 0)
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: left unchanged, since its record '%.*s' would be lost", file,
                      (int)attachment->name.size, attachment->name.data);
    else
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: left unchanged, since the bytes after its checkpoint would be lost",
                      file);
    sd_advise(err, "Write the shards into another folder.");
    return SD_ERR_UNSUPPORTED;
}

sd_status sd_review_attachments(const sd_saving *saving, const sd_shard_plan *plan, bool in_place,
                                sd_error *err)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    for (size_t i = 0; i < checkpoint->attachments.count; i++) {
        const sd_attachment *attachment = &checkpoint->attachments.items[i];
        if (has_a_place(plan, attachment))
            continue;
        if (in_place)
            return fail_in_place(checkpoint, attachment, err);
        /* The safetensors writer has told of them all. */
        if (!sd_format_is_safetensors(saving->options.format))
            sd_saving_leave_out(saving, attachment);
    }
    return SD_OK;
}

bool sd_attach_to_shard(sd_checkpoint *part, const sd_checkpoint *whole,
                        const sd_planned_shard *shard)
{
    for (size_t i = 0; i < whole->attachments.count; i++) {
        sd_attachment attachment = whole->attachments.items[i];
        if (!takes_over(shard, &attachment))
            continue;
        attachment.shard = NULL;
        if (!SD_PUSH(&part->attachments, attachment))
            return false;
        sd_bytes_retain(attachment.bytes);
    }
    return true;
}
