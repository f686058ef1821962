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
    return checkpoint && index < checkpoint->unread.count
               ? &checkpoint->unread.items[index].omission
               : NULL;
}

sd_omission sd_attachment_omission(const sd_attachment *attachment, char *room, size_t capacity)
{
    sd_text name = attachment->name.size ? attachment->name : sd_text_of("(trailing bytes)");
    sd_text_escape(room, capacity, name.data, name.size);
    return (sd_omission){.file = room,
                         .reason = attachment->is_comment ? "the zip archive's comment"
                                   : attachment->name.size
                                       ? "a record that the pickle does not use"
                                       : "bytes that follow the checkpoint in its file",
                         .has_weights = attachment->has_weights};
}

bool sd_add_caveat(sd_checkpoint *checkpoint, const char *start, const char *end)
{
    sd_arena *arena = &checkpoint->graph.arena;
    const char *parts[] = {checkpoint->caveat ? "; " : "", start, end};
    const char *text = checkpoint->caveat ? checkpoint->caveat : "";
    for (size_t i = 0; i < SD_COUNT_OF(parts) && text; i++)
        text = sd_arena_join(arena, sd_text_of(text), sd_text_of(parts[i]));
    checkpoint->caveat = text;
    return text != NULL;
}
