/* A checkpoint's contents as a flat list. sd-load(1) prints listings, and describes its JSON. */
#ifndef STATEDICT_LISTING_H
#define STATEDICT_LISTING_H

#include <statedict/checkpoint.h>
#include <statedict/stats.h>

SD_BEGIN_DECLS

typedef struct sd_listing sd_listing;

typedef struct sd_entry {
    const sd_path *path; /* from the checkpoint's root */
    const sd_value *value;
    const sd_tensor *tensor; /* NULL for other values */
    const uint8_t *sha256;   /* NULL before sd_listing_hash(), and for meta tensors */
    bool expanded;           /* its members follow */
    bool is_state_dict;      /* a model's state dict, or a whole model */
    /* Sort tensors by this to get the order in which the file names them. That differs from the
     * listing's order only in a distributed checkpoint, which interleaves its dicts' members. */
    size_t file_order;
    size_t shared_storage; /* entries that share a storage have the same number; otherwise 0 */
    const sd_stats *stats; /* NULL before sd_listing_measure(), and for a tensor without numbers */
} sd_entry;

/* Lists the selected value, its members, and the members of every container that holds a tensor,
 * depth first and in file order. A value that is reachable twice is listed twice; cycles are not
 * followed. No tensor data is read. The listing is valid until the checkpoint changes or is
 * freed. */
SD_API sd_status sd_listing_new(sd_listing **out, const sd_checkpoint *checkpoint,
                                const char *selection, sd_error *err);

/* The same without entries, for sd_listing_total() alone. It takes almost no memory. */
SD_API sd_status sd_listing_new_totals(sd_listing **out, const sd_checkpoint *checkpoint,
                                       const char *selection, sd_error *err);
SD_API void sd_listing_free(sd_listing *listing);

SD_API size_t sd_listing_count(const sd_listing *listing);

/* NULL past the end. */
SD_API const sd_entry *sd_listing_at(const sd_listing *listing, size_t index);

/* The tensors that the entries pass over: a whole model's plain attributes, non-persistent buffers
 * and packed weights, TorchScript's constants, and any other tensor that is no member of a
 * container, such as an attribute of a Parameter. Totals do not count them. NULL past the end. */
SD_API const sd_entry *sd_listing_other(const sd_listing *listing, size_t index);

/* Gives every tensor its sd_tensor_sha256(), on several threads. The others get theirs too. */
SD_API sd_status sd_listing_hash(sd_listing *listing, const sd_work_options *work, sd_error *err);

/* Gives them their statistics in the same way. It reads each once, and checks the CRCs. */
SD_API sd_status sd_listing_measure(sd_listing *listing, const sd_work_options *work,
                                    sd_error *err);

typedef enum sd_grouping {
    SD_ALL_TENSORS = 0, /* one group, whose name is empty */
    SD_BY_DTYPE = 1,
    SD_BY_DEVICE = 2,
    SD_BY_WRAPPER = 3, /* as sd_key_wrapper() names it; keys without one are in no group */
    SD_BY_LAYOUT = 4
} sd_grouping;

/* Tensors count once for each path, also if they share a storage. Sums stop at UINT64_MAX. */
typedef struct sd_total {
    const char *name; /* a device is as the file has it; see sd_text_escape() */
    uint64_t tensors;
    uint64_t elements;
    uint64_t bytes;
} sd_total;

/* The totals of one group; groups come in the order of first use. If there are more than 64, the
 * last is named "others" and stands for the rest. NULL past the end, and for a NULL listing. */
SD_API const sd_total *sd_listing_total(const sd_listing *listing, sd_grouping grouping,
                                        size_t index);

typedef struct sd_listing_write_options {
    size_t struct_size;
    const char *const *saved_devices; /* each entry's device before it was mapped; may be NULL */
    const char *const *warnings;      /* for the field of that name, up to a NULL; may be NULL */
    bool values;                      /* add each tensor's elements, as its "data" */
} sd_listing_write_options;

/* Writes the listing as one JSON document, which sd_checkpoint_open() reads as SD_FORMAT_LISTING.
 * After sd_listing_hash() it has the hashes, and can stand for the checkpoint in a comparison.
 * The stream is not flushed. After a failure it may hold a part of the document. */
SD_API sd_status sd_listing_write(const sd_listing *listing, FILE *stream,
                                  const sd_listing_write_options *options, sd_error *err);

SD_END_DECLS

#endif
