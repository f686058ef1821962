/* The pieces that ranks saved under the keys of one flat dict. Each whole reaches to the furthest
 * corner of its pieces. */
#ifndef SD_FORMATS_RANKS_TABLE_H
#define SD_FORMATS_RANKS_TABLE_H

#include "formats/shared/assembly.h"

typedef struct sd_table_row {
    sd_whole whole;
    int64_t *shape; /* of the whole */
    SD_VECTOR(sd_saved_chunk) pieces;
} sd_table_row;

/* Start it as {checkpoint}. */
typedef struct sd_piece_table {
    sd_checkpoint *checkpoint;
    SD_VECTOR(sd_table_row) rows;
    sd_map row_of;
    sd_arena arena;
} sd_piece_table;

sd_status sd_table_add(sd_piece_table *table, sd_text key, const sd_tensor *piece,
                       const int64_t *offsets, uint64_t rank, sd_error *err);

/* Makes the dict of whole tensors. */
sd_status sd_table_merge(sd_node **out, sd_piece_table *table, sd_error *err);

void sd_table_free(sd_piece_table *table);

#endif
