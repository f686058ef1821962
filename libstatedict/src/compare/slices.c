#include "compare/slices.h"

#include <stdio.h>

bool sd_find_slice(sd_slice_place *place, const sd_checkpoint *checkpoint, const sd_path *path,
                   const sd_node *value)
{
    const sd_share *share = &checkpoint->share;
    if (sd_is_distributed(value)) {
        *place = sd_place_of_slice(value);
        return true;
    }
    if (!share->is_own || !share->is_own(sd_path_key(path), value))
        return false;
    snprintf(place->text, sizeof place->text, "rank %" PRIu64, share->rank.number);
    return true;
}
