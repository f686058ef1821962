/* What a damaged zip says of its records. Each is described twice, in the directory and around its
 * own data, and either description may be missing, damaged or left by another save. */
#ifndef SD_FORMATS_TORCH_ZIP_DESCRIPTIONS_H
#define SD_FORMATS_TORCH_ZIP_DESCRIPTIONS_H

#include "formats/shared/storage_ids.h"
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
    sd_storage_keys storage_keys;
    bool directory_ends; /* a directory is whole, though maybe not at the end of the file */
    bool edit_lost;      /* an edit in place appended a pickle, which is not whole */
    bool save_follows;   /* a second save starts, with its pickle, after the first one's end */
    bool compressed;
    bool edited;     /* in place, which leaves records behind that no directory lists */
    int64_t moved;   /* how far the directory lies from where it says, after bytes went or came */
    uint64_t ending; /* where its end records start */
    SD_VECTOR(size_t) order; /* an index in list for each record found */
} sd_descriptions;

/* Walks the file. directory, if not NULL, is known to belong to the pickle that it lists; otherwise
 * the first one in the file counts. Call sd_descriptions_free() afterwards, whatever the result. */
sd_status sd_descriptions_collect(sd_descriptions *descriptions, sd_zip_scan scan,
                                  const sd_zip *directory, const sd_open_options *options);
void sd_descriptions_free(sd_descriptions *descriptions);

/* Passes over an embedded archive from its first record, as far as that is whole. Returns where to
 * go on. Once a search for a descriptor has failed, none is tried again. */
uint64_t sd_skip_embedded(sd_zip_scan *scan, sd_zip_local first, bool *search_failed);

/* Central entries in a row. */
typedef struct sd_entry_run {
    uint64_t end;
    int64_t moved;         /* from where their offsets count */
    uint64_t first_record; /* found of those that moved as far; UINT64_MAX if there is none */
    bool has_ending;
    bool is_own; /* and not an embedded archive's */
} sd_entry_run;

/* within_record: they lie where a record's data should. */
sd_entry_run sd_examine_entries(sd_descriptions *descriptions, uint64_t offset, bool within_record);

/* Whether a storage's record lies where the sizes of the other storages do not let it. */
bool sd_is_out_of_place(const sd_descriptions *descriptions, const sd_storage *storage,
                        const sd_zip_record *record);

/* The storage that the pickle keeps in the record of this name, or NULL. */
const sd_storage *sd_described_storage(const sd_descriptions *descriptions, sd_text name);

bool sd_is_pickle_name(sd_text name);

/* Whether it is one of PyTorch's own small records, which a rewrite makes anew. */
bool sd_is_setting_name(sd_text name);

/* Whether a closed record's data has the CRC that it claims, if it claims one. */
bool sd_local_is_whole(sd_zip_scan *scan, const sd_zip_local *local);

#endif
