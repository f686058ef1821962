/* A checkpoint in memory, whatever format it came from. */
#ifndef SD_CHECKPOINT_CHECKPOINT_H
#define SD_CHECKPOINT_CHECKPOINT_H

#include "base/map.h"
#include "checkpoint/roles.h"
#include "checkpoint/unread.h"

#include <statedict/checkpoint.h>

#include <inttypes.h>

#define SD_DEFAULT_PATHS 5000000
#define SD_DEFAULT_PICKLE_SIZE (UINT64_C(4) << 30)

/* A record of the container that the pickle does not refer to. */
typedef struct sd_attachment {
    sd_text name; /* empty for bytes that follow a legacy stream */
    sd_bytes *bytes;
    bool outside;           /* of the checkpoint's folder, where torch.load allows nothing */
    bool is_comment;        /* a zip archive's, under a name that is only for messages */
    bool has_weights;       /* as its name suggests */
    const sd_source *shard; /* in which it lay, and alone belongs; NULL unless there are shards */
} sd_attachment;

/* Describes an attachment that an output lacks. Its name is written in room. */
sd_omission sd_attachment_omission(const sd_attachment *attachment, char *room, size_t capacity);

/* One file of a sharded checkpoint, or of a set of ranks. */
typedef struct sd_shard {
    const char *name; /* as the index gives it */
    sd_format format;
    sd_source *source;
    sd_node *notes; /* its own; may be NULL */
} sd_shard;

/* What makes a checkpoint less than a model. A zeroed one is a whole. */
typedef struct sd_share {
    bool is_rank;
    sd_rank rank;
    /* What it holds, if its tensors look like plain ones. Only its name or notes then tell. */
    const char *unmarked;
    /* Whether each rank has its own value under a key, which may be NULL. Itself NULL where only
     * DTensors and ShardedTensors differ. */
    bool (*is_own)(const sd_node *key, const sd_node *value);
} sd_share;

struct sd_checkpoint {
    const char *name; /* for errors */
    sd_format format;
    int protocol;
    sd_open_options options; /* with the defaults filled in */
    sd_source *source;       /* NULL if it was built in memory */
    const char *wrapping;    /* both as the public functions of these names give them */
    const char *caveat;
    const char *archive; /* the outermost wrapping other than a pipe */
    SD_VECTOR(sd_unread) unread;
    SD_VECTOR(sd_dropped) dropped;
    sd_share share;
    const sd_node *distributed; /* of its DTensors and ShardedTensors, one with the most ranks */
    bool edited;
    bool converted;   /* an edit took out its state dict, or changed its tensors */
    bool dequantized; /* like the next, it makes the model's config.json untrue */
    bool head_untied;
    bool repaired;             /* its file is damaged, so saving in place must replace it */
    const sd_path *taken_from; /* where the root lay in the input, if an edit took it out */

    struct sd_salvage *salvage; /* lent while it is being diagnosed; else NULL */

    uint64_t file_size; /* all three as checkpoint/budget.h counts them */
    uint64_t stored;
    uint64_t expansion;

    sd_graph graph;
    sd_node *root;
    SD_VECTOR(sd_storage *) storages; /* also those that edits left without a use */
    bool storages_give_order;         /* of the tensors in a file that does not nest them */
    sd_map adopted;                   /* the storages that came from elsewhere, by their bytes */

    /* What a rewrite in the same format keeps of the container. */
    sd_text folder;
    sd_text version;
    size_t alignment;
    SD_VECTOR(sd_attachment) attachments;
    bool attachments_dropped; /* the file has more, so saving in place must replace it */
    /* A safetensors file's "__metadata__" or an index's "metadata"; NULL in other formats. Notes
     * are a dict in which bytes stand for the JSON of a value that is no string. */
    sd_node *notes;
    sd_node *index_extras; /* as notes: an index's other members */
    size_t indexed_keys;
    SD_VECTOR(sd_shard) shards;

    /* Nodes that every new tensor's call shares. */
    struct {
        sd_node *rebuild_v2;
        sd_node *rebuild_v3;
        sd_node *ordered_dict;
    } globals;
};

/* One without a root. */
sd_status sd_checkpoint_create(sd_checkpoint **out, const char *name,
                               const sd_open_options *options, sd_error *err);

/* A storage whose bytes the caller has yet to set. The device's text must outlive the checkpoint.
 * NULL if memory ran out. */
sd_storage *sd_checkpoint_add_storage(sd_checkpoint *checkpoint, uint64_t size, sd_text device,
                                      sd_dtype class_dtype);

/* Fails if any file behind the checkpoint was written to since it was opened. */
sd_status sd_checkpoint_check_unchanged(const sd_checkpoint *checkpoint, sd_error *err);

/* The result of reading its data. A file that was written to meanwhile may also fail its CRCs, but
 * the true cause is more useful. */
static inline sd_status sd_unless_changed(const sd_checkpoint *checkpoint, sd_status status,
                                          sd_error *err)
{
    bool was_read = status == SD_OK || status == SD_ERR_CHECKSUM;
    sd_status unchanged = was_read ? sd_checkpoint_check_unchanged(checkpoint, err) : SD_OK;
    return unchanged != SD_OK ? unchanged : status;
}

static inline sd_status sd_fail_limit(sd_error *err, const sd_checkpoint *checkpoint,
                                      sd_cause cause, uint64_t limit, const char *what)
{
    return sd_fail_with(err, cause, "%s: it has more than %" PRIu64 " %s", checkpoint->name, limit,
                        what);
}

static inline sd_status sd_fail_depth(sd_error *err, const sd_checkpoint *checkpoint)
{
    return sd_fail_limit(err, checkpoint, SD_CAUSE_MAX_DEPTH, checkpoint->options.max_depth,
                         "levels of nesting");
}

static inline sd_status sd_fail_paths(sd_error *err, const sd_checkpoint *checkpoint)
{
    return sd_fail_limit(err, checkpoint, SD_CAUSE_MAX_PATHS, checkpoint->options.max_paths,
                         "paths");
}

#endif
