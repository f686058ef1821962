/* A comparison has two steps. A walk of both descriptions finds the differences that need no tensor
 * data and lists the pairs of tensors; then threads compare those. */
#ifndef SD_COMPARE_PAIR_DIFF_H
#define SD_COMPARE_PAIR_DIFF_H

#include "checkpoint/budget.h"
#include "numeric/distance.h"
#include "numeric/tally.h"
#include "view/containers.h"

#include <statedict/diff.h>

typedef struct sd_tensor_pair {
    const sd_path *path;
    const sd_node *a;
    const sd_node *b;
    sd_tally tally;
    const sd_distance *distance; /* NULL unless real numbers differ */
    bool changed;                /* in any way, also one that is allowed */
    bool hashes_differ;
    bool damaged[2]; /* by side: its data fails its CRC */
} sd_tensor_pair;

/* A selection's tensors alone, in nested dicts with the keys that a listing would have. */
typedef struct sd_outline {
    sd_checkpoint *checkpoint; /* its tensors are the original's */
    sd_containers original;
    const sd_path *path; /* of the selection */
} sd_outline;

struct sd_diff {
    sd_diff_options options;
    sd_tolerance tolerance;
    sd_outline outlines[2]; /* compared instead of the checkpoints if either is a listing */
    sd_containers own_containers[2];
    const sd_containers *containers[2];
    sd_budget budgets[2];
    sd_arena arena;
    SD_VECTOR(sd_difference) differences;
    SD_VECTOR(sd_omission) not_checked;
    SD_VECTOR(sd_tensor_pair) pairs;
    sd_distance *distances; /* what the pairs point at */
    SD_VECTOR(sd_layer) layers;
    SD_VECTOR(sd_layer) unchanged;
    sd_map prefixes; /* the differences of that kind, by their wrappers */
    sd_diff_summary summary;
    size_t unpaired_differences; /* the walk's, which come first until they are sorted */
    size_t statistics;           /* of the differences, those that sd_may_drift() allows */
    bool damage_told;            /* a difference says that its data fails its CRC */
    bool parameter_paired;       /* both sides have some weight or bias */
};

sd_status sd_diff_walk(sd_diff *diff, const sd_node *a, const sd_node *b, const sd_path *path,
                       sd_error *err);
sd_status sd_diff_tensors(sd_diff *diff, sd_error *err);

/* The outline's checkpoint and containers are the caller's to free, whatever the result. */
sd_status sd_diff_outline(sd_outline *outline, const sd_checkpoint *checkpoint,
                          const char *selection, sd_error *err);

/* Sets hashes_differ in each pair. */
sd_status sd_diff_hashes(sd_diff *diff, sd_error *err);

/* Whether a difference is in a tensor, or in a container of tensors. */
bool sd_concerns_tensors(const sd_diff *diff, const sd_difference *difference);

/* Sets the layers and what is unchanged. False if memory ran out. */
bool sd_diff_sum_layers(sd_diff *diff);

/* Sorts the differences and sets the verdict. False if memory ran out. */
bool sd_diff_judge(sd_diff *diff);

/* Appends a difference without numbers, and lends it until the next. NULL if memory ran out. */
sd_difference *sd_diff_add(sd_diff *diff, sd_difference_kind kind, const sd_path *path,
                           const sd_node *a, const sd_node *b);

void sd_difference_set_tally(sd_difference *difference, const sd_tally *tally);

/* Sets *same_bare if two different keys or names differ only by wrappers, and then adds
 * where->count to those wrappers' one difference, which is first made at where. False if memory ran
 * out. */
bool sd_diff_note_wrappers(sd_diff *diff, const sd_difference *where, sd_text a, sd_text b,
                           bool *same_bare);

/* Whether two values of one checkpoint are equal, bit for bit. */
sd_status sd_same_values(bool *same, const sd_containers *containers, sd_budget *budget,
                         const sd_node *a, const sd_node *b, sd_error *err);

#endif
