/* What pickle.dump writes; read.c has the layout. */
#ifndef SD_FORMATS_PLAIN_PICKLE_H
#define SD_FORMATS_PLAIN_PICKLE_H

#include "formats/format.h"
#include "pickle/pickle.h"

/* Of several, the latest in this list counts. */
typedef enum sd_pickle_content {
    SD_PICKLE_NO_WEIGHTS,
    SD_PICKLE_ARRAYS, /* numpy's */
    SD_PICKLE_TENSORS,
    SD_PICKLE_STORAGE_IDS /* it is the data.pkl of a zip, which has the data */
} sd_pickle_content;

/* Parses the pickle at the start of source into the checkpoint's graph, and reads no storage. */
sd_status sd_plain_pickle_parse(sd_pickle *pickle, sd_pickle_content *content,
                                sd_checkpoint *checkpoint, const sd_source *source, sd_error *err);

#endif
