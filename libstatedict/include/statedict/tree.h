/* A listing's tensors as a tree of modules, which is short even for thousands of keys.
 *
 * Keys are cut at their dots. A module with only one member shares its branch, as in
 * "embed.weight". Numbered modules that agree in all their names, dtypes and shapes are folded into
 * one branch, such as "layers.{0..31}". One rank's slice of a tensor counts as the piece that it
 * holds. */
#ifndef STATEDICT_TREE_H
#define STATEDICT_TREE_H

#include <statedict/listing.h>

SD_BEGIN_DECLS

typedef struct sd_tree sd_tree;

typedef struct sd_tree_options {
    size_t struct_size;
    size_t depth; /* the most levels to give; 0 means all */
} sd_tree_options;

typedef struct sd_branch {
    const char *name;      /* safe to print */
    size_t depth;          /* 0 at the top */
    uint64_t repeats;      /* how many it stands for; the sums below are those of one */
    const sd_entry *entry; /* of the first of them, if it is a tensor; otherwise NULL */
    uint64_t tensors;
    uint64_t elements;
    uint64_t bytes;
    uint64_t tied_elements; /* those of the elements that an earlier key has too */
} sd_branch;

/* The tree is valid as long as the listing. No tensor data is read. */
SD_API sd_status sd_tree_new(sd_tree **out, const sd_listing *listing,
                             const sd_tree_options *options, sd_error *err);
SD_API void sd_tree_free(sd_tree *tree);

/* Each branch comes before its members. NULL past the end. */
SD_API const sd_branch *sd_tree_at(const sd_tree *tree, size_t index);

/* The sums of the whole tree, as a branch without a name. */
SD_API const sd_branch *sd_tree_total(const sd_tree *tree);

SD_END_DECLS

#endif
