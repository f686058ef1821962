#include "checkpoint/checkpoint.h"

sd_status sd_add_unread(sd_checkpoint *checkpoint, sd_unread_kind kind, sd_text name,
                        const char *reason, sd_error *err)
{
    sd_arena *arena = &checkpoint->graph.arena;
    sd_omission omission = {.file = sd_arena_escaped(arena, name),
                            .reason = sd_arena_escaped(arena, sd_text_of(reason)),
                            .has_weights = kind != SD_UNREAD_OTHER};
    return omission.file && omission.reason &&
                   SD_PUSH(&checkpoint->unread, (sd_unread){omission, kind})
               ? SD_OK
               : sd_fail_memory(err);
}

const sd_omission *sd_checkpoint_unread(const sd_checkpoint *checkpoint, size_t index)
{
    return index < checkpoint->unread.count ? &checkpoint->unread.items[index].omission : NULL;
}
