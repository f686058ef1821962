#include "formats/save/losses.h"

#include "query/check.h"

sd_status sd_check_losses(const sd_saving *saving, sd_error *err)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    for (size_t i = 0; i < checkpoint->unread.count; i++) {
        const sd_unread *part = &checkpoint->unread.items[i];
        if (part->kind == SD_UNREAD_FOLLOWING && saving->options.format == checkpoint->format)
            continue;
        if (part->omission.has_weights && part->kind != SD_UNREAD_BESIDE &&
            !saving->options.skip_unsupported)
            return sd_fail_with(err, SD_CAUSE_LOSES_WEIGHTS, "%s: the output would lack '%s', %s",
                                checkpoint->name, part->omission.file, part->omission.reason);
        if (saving->options.left_out)
            saving->options.left_out(saving->options.context, &part->omission);
    }
    return sd_check_visible_damage(checkpoint, err);
}
