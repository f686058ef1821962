/* What a damaged zip says of its records. Each is described twice, in the directory and around its
 * own data, and either description may be missing, damaged or left by another save. */
#ifndef SD_FORMATS_TORCH_ZIP_DESCRIPTIONS_H
#define SD_FORMATS_TORCH_ZIP_DESCRIPTIONS_H

#include "base/map.h"
#include "checkpoint/checkpoint.h"
#include "zip/scan.h"

/* All that was found under one name. */
typedef struct sd_description {
    sd_text name;
    sd_zip_record listed; /* its name has NULL data if no directory lists it */
    uint64_t next_listed; /* where the directory puts the following record, or 0 */
    sd_zip_local found[2];
    size_t found_count;
    bool shifted; /* it does not lie where the records before it say that it should */
} sd_description;

typedef struct sd_descriptions {
    sd_zip_scan scan;
    SD_VECTOR(sd_description) list;
    sd_map by_name;
    size_t pickle; /* index in list, or SD_ABSENT */
    /* The first pickle's storages. Local headers have no sizes, so these say where data ends. */
    sd_checkpoint *described;
    sd_map storage_by_key;
    bool directory_ends; /* a directory is whole, though maybe not at the end of the file */
    bool edit_lost;      /* an edit in place appended a pickle, which is not whole */
    bool save_follows;   /* a second save starts, with its pickle, after the first one's end */
    bool compressed;
} sd_descriptions;

/* Walks the file. directory, if not NULL, is known to belong to the pickle that it lists; otherwise
 * the first one in the file counts. Call sd_descriptions_free() afterwards, whatever the result. */
sd_status sd_descriptions_collect(sd_descriptions *descriptions, sd_zip_scan scan,
                                  const sd_zip *directory, const sd_open_options *options);
void sd_descriptions_free(sd_descriptions *descriptions);

/* The storage that the pickle keeps in the record of this name, or NULL. */
const sd_storage *sd_described_storage(const sd_descriptions *descriptions, sd_text name);

bool sd_is_pickle_name(sd_text name);

/* Whether it is one of PyTorch's own small records, which a rewrite makes anew. */
bool sd_is_setting_name(sd_text name);

/* Whether a closed record's data has the CRC that it claims, if it claims one. */
bool sd_local_is_whole(sd_zip_scan *scan, const sd_zip_local *local);

#endif
