/* The entries of a safetensors header while it is read, and what a salvage makes of wrong ones. */
#ifndef SD_FORMATS_SAFETENSORS_MEMBERS_H
#define SD_FORMATS_SAFETENSORS_MEMBERS_H

#include "formats/shared/json.h"
#include "formats/shared/salvage.h"

typedef struct sd_safetensors_member {
    const char *key;
    const json_t *description;
    uint64_t begin;
    uint64_t end;
    size_t position; /* in the header */
    sd_dtype dtype;
    const char *loss; /* in a salvage, why its entry is of no use */
    const char *doubt;
} sd_safetensors_member;

typedef struct sd_safetensors_reader {
    sd_checkpoint *checkpoint;
    sd_source *source;
    uint64_t data_start;
    SD_VECTOR(sd_safetensors_member) members; /* by offset, once all are there */
    const char *doubt;                        /* of all the data, in a salvage */
    bool lacks_entries;                       /* the header was salvaged */
} sd_safetensors_reader;

/* For a header that is no valid JSON: parses each entry on its own. *header stays NULL, and err as
 * it is, if that gives nothing. */
sd_status sd_safetensors_salvage_header(json_t **header, const sd_safetensors_reader *reader,
                                        sd_error *err);

/* sd_judge_line_ends() for a file whose members cover this many bytes of data. */
sd_status sd_safetensors_judge_line_ends(sd_conversion *conversion,
                                         const sd_safetensors_reader *reader, uint64_t covered,
                                         sd_error *err);

/* Notes where the members do not cover the data exactly, and gives each its loss or doubt. */
sd_status sd_safetensors_salvage_data(sd_safetensors_reader *reader, sd_error *err);

#endif
