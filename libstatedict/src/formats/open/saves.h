/* Several saves in one file: in a row, after a header, or as a value in another one's pickle. */
#ifndef SD_FORMATS_OPEN_SAVES_H
#define SD_FORMATS_OPEN_SAVES_H

#include "formats/open/parts.h"

/* The checkpoints are named "1", "2" and so on. Finds none in a file that is just one save. */
sd_status sd_list_saves(sd_parts *parts, const sd_checkpoint *input, sd_source *source,
                        sd_error *err);

/* Whether a save that was just read, with this result, may not be all that its source holds. */
bool sd_may_have_parts(const sd_checkpoint *checkpoint, sd_status status);

/* zip_end.c */

/* Whether a zip's first record is the pickle, as in every file from torch.save. */
bool sd_zip_starts_with_pickle(sd_text head);

/* One small read. False also for a zip with a comment. */
bool sd_zip_fills(const sd_source *source);

/* Where the zip at the start of source ends; the size of the source if it has no end. *is_one is
 * false if the end was only inferred from the start of a later zip. */
sd_status sd_zip_find_end(uint64_t *end, bool *is_one, const sd_checkpoint *input,
                          sd_source *source, sd_error *err);

/* nested.c */

/* Whether a value of the pickle is a checkpoint. */
bool sd_is_nested_checkpoint(const sd_packed_value *value);

/* Its content. source is the one that the pickle was parsed from. */
sd_status sd_nested_bytes(sd_bytes **out, const sd_packed_value *value, sd_source *source,
                          sd_error *err);

/* Parses a zip's pickle into the graph, if it may have such values. *pickle is then its source. */
sd_status sd_zip_find_nested(sd_source **pickle, sd_checkpoint *scratch, sd_error *err);

/* A shard or a rank's file, too, may have been appended to. Names what its whole does not read. */
sd_status sd_add_unread_of_shard(sd_checkpoint *whole, const sd_checkpoint *shard, sd_text name,
                                 sd_error *err);

#endif
