/* A crash, or a download that reserved its space first, leaves a file of the right size that ends
 * in zeros. Without checksums only the place where they begin tells them from saved zeros: a bias
 * or a padding row begins with a tensor or a row, and lost data wherever the writing stopped. */
#ifndef SD_QUERY_ZERO_TAIL_H
#define SD_QUERY_ZERO_TAIL_H

#include "view/reach.h"

/* The zeros at the end of one file. */
typedef struct sd_zero_tail {
    const sd_source *source;
    uint64_t start;
    uint64_t data_end;       /* of the file's last storage; an archive may pad beyond it */
    const sd_storage *first; /* in which they begin; NULL if they begin between two */
    bool looks_saved;        /* they begin where a tensor in that storage may be padded */
    bool reached;            /* by a value, also through a tensor that is computed from the file */
    bool suspicious;
} sd_zero_tail;

typedef SD_VECTOR(sd_zero_tail) sd_zero_tails;

/* Lists the files without checksums in which the values under start reach into such zeros. A file
 * without them costs one short read. The caller frees tails->items, whatever the result. */
sd_status sd_find_zero_tails(sd_zero_tails *tails, const sd_checkpoint *checkpoint, sd_node *start,
                             sd_error *err);

/* Whether bytes without a checksum reach into the zeros. */
bool sd_zero_tail_covers(const sd_zero_tail *tail, const sd_bytes *bytes);

/* For a message that goes on after the number of zero bytes. */
#define SD_SUSPICIOUS_ZEROS ", which begin in the middle of a tensor"

#endif
