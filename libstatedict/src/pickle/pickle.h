/* Between a pickle's bytes and its graph. Nothing is executed in either direction. */
#ifndef SD_PICKLE_PICKLE_H
#define SD_PICKLE_PICKLE_H

#include "io/source.h"
#include "pickle/graph.h"

typedef struct sd_pickle {
    sd_node *root;
    int protocol;
    uint64_t end; /* the offset after STOP */
} sd_pickle;

/* Parses the pickle that starts at offset. One that is longer than max_size gives SD_ERR_LIMIT. */
sd_status sd_pickle_read(sd_pickle *pickle, sd_graph *graph, const sd_source *source,
                         uint64_t offset, uint64_t max_size, sd_error *err);

/* How a format keeps the description of many tensors small; see sd_is_compact(). */
typedef struct sd_compactor {
    /* It is offered each call, and may drop it. NULL if none is to be dropped. */
    sd_status (*offer)(void *context, sd_node *call, sd_error *err);
    /* Gives a compact node its call again, since the pickle goes on to change it. */
    bool (*restore)(void *context, sd_node *node);
    void *context;
} sd_compactor;

/* As sd_pickle_read(), for a checkpoint's own pickle. Large bytes stay in the source. */
sd_status sd_pickle_read_compactly(sd_pickle *pickle, sd_graph *graph, sd_source *source,
                                   uint64_t offset, uint64_t max_size,
                                   const sd_compactor *compactor, sd_error *err);

/* Parses a pickle that has bulk data in it, from the source's start. Bytes that are the first
 * argument of a callee that takes_bulk accepts stay in the source, and become (offset, size).
 * It also reads the text of protocol 0, and refuses a file of joblib.dump as unsupported. */
sd_status sd_pickle_read_around(sd_pickle *pickle, sd_graph *graph, const sd_source *source,
                                bool (*takes_bulk)(const sd_node *callee), uint64_t max_size,
                                sd_error *err);

/* Parses a pickle in which each persistent id is a position among nodes of the same graph. */
sd_status sd_pickle_read_with(sd_pickle *pickle, sd_graph *graph, const sd_source *source,
                              const sd_nodes *externals, sd_error *err);

sd_status sd_fail_pickle_size(sd_error *err, const char *name, uint64_t max_size);

/* Lets a format write another node in the place of *node. It is asked once for each persistent id,
 * compact node and node with a role, in the order of first use. It makes new nodes in scratch. */
typedef sd_status sd_substitute_fn(void *context, sd_graph *scratch, const sd_node **node,
                                   sd_error *err);

typedef struct sd_pickle_writer sd_pickle_writer;

/* Adds to the target's buffer the opcodes of a compact node's call, or of a storage's id. */
typedef void sd_spell_fn(void *context, sd_graph *scratch, sd_pickle_writer *writer,
                         const sd_node *node);

/* For that function: writes a leaf of scratch, through the memo. NULL fails the buffer. */
void sd_pickle_write_shared(sd_pickle_writer *writer, const sd_node *leaf);

typedef struct sd_pickle_target {
    sd_buffer *out;
    const char *name;             /* for errors */
    int protocol;                 /* 2 to 5 */
    sd_substitute_fn *substitute; /* may be NULL */
    sd_spell_fn *spell;           /* may be NULL if the graph has no tensors */
    void *context;
} sd_pickle_target;

/* Appends a pickle of root. It uses an opcode that torch.load(weights_only=True) refuses only
 * for a value that has no other spelling. */
sd_status sd_pickle_write(const sd_pickle_target *target, const sd_graph *graph,
                          const sd_node *root, sd_error *err);

#endif
