/* Reading a file that may be damaged. While a checkpoint has a salvage, a format's reader goes on
 * past whatever leaves the description usable: it notes the damage here, and gives a storage that
 * it cannot find lost bytes (sd_bytes_lost()). A reader that does neither simply fails as usual.
 * The sd_error that readers are given is then never NULL. */
#ifndef SD_FORMATS_SHARED_SALVAGE_H
#define SD_FORMATS_SHARED_SALVAGE_H

#include "checkpoint/checkpoint.h"
#include "io/line_ends.h"

#include <statedict/diagnosis.h>

typedef struct sd_salvage {
    sd_arena arena;
    SD_VECTOR(sd_damage) found;
    const char *objection; /* why torch.load refuses the container, or NULL */
    SD_VECTOR(sd_source *)
    listed_zips; /* read by their directory; others had each record checked */
    bool line_ends_converted;
    bool out_of_memory;
} sd_salvage;

void sd_salvage_free(sd_salvage *salvage);

/* Escapes the text and keeps it. If memory runs out, that is remembered and the text is empty. */
const char *sd_salvage_text(sd_salvage *salvage, const char *format, ...) SD_PRINTF(2);

/* The reason must outlive the salvage. */
void sd_salvage_add(sd_salvage *salvage, sd_damage_kind kind, const sd_path *path,
                    const char *reason);

/* Notes something about one of the checkpoint's files as a whole. */
void sd_salvage_note(const sd_checkpoint *checkpoint, const sd_source *file, sd_damage_kind kind,
                     const char *format, ...) SD_PRINTF(4);

/* Notes that the file ends early, and what follows from that. */
void sd_salvage_note_cut(const sd_checkpoint *checkpoint, const sd_source *file,
                         uint64_t full_size);

/* Notes that the later part of the file lies this many bytes from where it should. */
void sd_salvage_note_gap(const sd_checkpoint *checkpoint, const sd_source *file, int64_t moved);

void sd_salvage_note_conversion(const sd_checkpoint *checkpoint, const sd_source *file,
                                sd_conversion conversion);

/* sd_fail_converted(), which the checkpoint's salvage remembers if it has one. */
sd_status sd_fail_converted_file(sd_error *err, const sd_checkpoint *checkpoint,
                                 const sd_source *file, sd_conversion conversion);

/* Whether the checkpoint has a salvage, and a failure to read one of its many files means that the
 * file is absent, damaged or no checkpoint. */
bool sd_salvage_can_skip(const sd_checkpoint *checkpoint, sd_status status, const sd_error *err);

void sd_salvage_note_failure(sd_salvage *salvage, const sd_error *err);

/* Stands for a value of which only the key is left. The reason is a constant. NULL if memory ran
 * out. */
sd_node *sd_make_lost_value(sd_checkpoint *checkpoint, const char *reason);

/* Reasons that several formats give. */
#define SD_LOSS_CUT "the file ends before its data does"
#define SD_LOSS_GAP "a part of its data is missing"
#define SD_LOSS_CHECKSUM "its data does not match its checksum"
#define SD_DOUBT_CONVERTED "the conversion may have changed or moved it, and it has no checksum"
#define SD_DOUBT_OVERWRITTEN "another save may have overwritten it, and it has no checksum"

#endif
