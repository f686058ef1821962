/* torch.distributed.checkpoint notes in a safetensors file's metadata where each tensor lies within
 * its whole: {"DCP_SHARDING_INFO": "{KEY: {\"saved_offsets\": [4, 0]}}"}. */
#ifndef SD_FORMATS_SHARED_PIECE_OFFSETS_H
#define SD_FORMATS_SHARED_PIECE_OFFSETS_H

#include "formats/shared/json.h"

/* A new reference; NULL if the file has none that can be read. */
static inline json_t *sd_piece_offsets_of(const sd_checkpoint *file)
{
    const sd_node *text = sd_entry_value(file->notes, "DCP_SHARDING_INFO");
    return sd_is_string(text) ? json_loadb(text->text.data, text->text.size, 0, NULL) : NULL;
}

/* False unless the key has rank integers. */
static inline bool sd_read_piece_offsets(int64_t *offsets, size_t rank, const json_t *all,
                                         sd_text key)
{
    const json_t *list = json_object_get(json_object_get(all, key.data), "saved_offsets");
    bool ok = json_is_array(list) && json_array_size(list) == rank;
    for (size_t d = 0; d < rank && ok; d++) {
        ok = json_is_integer(json_array_get(list, d));
        offsets[d] = json_integer_value(json_array_get(list, d));
    }
    return ok;
}

#endif
