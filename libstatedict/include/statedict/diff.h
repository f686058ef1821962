/* Compare two checkpoints. Tensors are compared bit for bit, and other values too. Strides, storage
 * sharing, key order, devices, dict types, _metadata and requires_grad do not count.
 *
 * Between two whole models, all counts: their layers' classes, settings and tensors outside the
 * state dict. Against anything else a whole model is its state dict, and sd_diff_not_checked()
 * names its other tensors.
 *
 * Data that fails its CRC gives SD_ERR_CHECKSUM, unless it also differs. The difference's remark
 * then says so.
 *
 * If either is a listing, only tensors are compared, by their SHA-256. A tolerance, or a listing
 * without hashes, then gives SD_ERR_UNSUPPORTED. */
#ifndef STATEDICT_DIFF_H
#define STATEDICT_DIFF_H

#include <statedict/checkpoint.h>

SD_BEGIN_DECLS

typedef struct sd_diff sd_diff;

typedef struct sd_diff_options {
    size_t struct_size;
    const char *selection_a;
    const char *selection_b;
    /* With tolerate, numbers match if |a - b| <= atol + rtol * |b|, or if both are NaN. */
    double rtol;
    double atol;
    bool tolerate;
    bool ignore_prefix; /* keys may differ by a wrapper such as "module." */
    bool replicas;      /* finite BatchNorm statistics may differ, as may ranks' own slices */
    /* Shell patterns for members to leave out, by key (with or without wrappers) or by path. */
    const char *const *ignore;
    size_t ignore_count;
    const sd_work_options *work;
    /* Compare floating-point tensors of different dtypes by value. For them all NaNs are equal, and
     * so are both zeros. It is refused with a listing, as a tolerance is. */
    bool across_dtypes;
    bool rank_by_distance; /* see sd_diff_at() */
} sd_diff_options;

typedef enum sd_difference_kind {
    SD_DIFFERENT_VALUE = 1,
    SD_DIFFERENT_SHAPE = 2,
    SD_DIFFERENT_DTYPE = 3,
    SD_ONLY_IN_A = 4,
    SD_ONLY_IN_B = 5,
    SD_DIFFERENT_PREFIX = 6 /* once for each wrapper, at the first dict that has it */
} sd_difference_kind;

typedef struct sd_difference {
    sd_difference_kind kind;
    const sd_path *path; /* as in A; as in B for SD_ONLY_IN_B */
    const sd_value *a;   /* NULL on the side that lacks it */
    const sd_value *b;
    /* How many elements differ; a value that is not a tensor is one element. For a prefix, the
     * number of keys. */
    uint64_t count;
    uint64_t first_index; /* of the first that differs, in row-major order */
    uint64_t nonfinite;   /* how many of the differing pairs have a NaN or an infinity */
    /* The largest |a - b| among the finite pairs that differ; NaN if there is no such pair. */
    double max_abs;
    double max_rel;       /* the same for |a - b| / |b|, where b is not 0 */
    const char *prefix_a; /* the wrappers on each side, for SD_DIFFERENT_PREFIX; else NULL */
    const char *prefix_b;
    const char *remark; /* a reason that the numbers do not show, or NULL */
    /* For two tensors of real numbers: the 2-norm of A - B over that of B, and the cosine of their
     * angle. Each is NaN where a norm that it divides by is 0, or a value is not finite. */
    double rel_l2;
    double cosine;
} sd_difference;

/* The overall result. Kinds of difference that have a known cause get their own verdict. */
typedef enum sd_verdict {
    SD_VERDICT_EQUAL = 0,
    SD_VERDICT_DIFFERENT = 1,
    SD_VERDICT_PREFIX_ONLY = 2,
    SD_VERDICT_BATCHNORM_ONLY = 3,      /* normal between DDP ranks; wrappers may differ too */
    SD_VERDICT_A_LACKS_PARAMETERS = 4,  /* buffers alone, as inside a DataParallel replica */
    SD_VERDICT_B_LACKS_PARAMETERS = 5,  /* the same for B */
    SD_VERDICT_NO_TENSOR_IN_COMMON = 6, /* both have tensors, but under different paths */
    SD_VERDICT_OTHER_VALUES_ONLY = 7    /* the tensors agree; wrappers may differ too */
} sd_verdict;

typedef struct sd_diff_summary {
    sd_verdict verdict;
    uint64_t tensors;           /* pairs that were compared */
    uint64_t different_tensors; /* how many of those differ */
    uint64_t bytes;             /* compared, on each side */
    uint64_t tolerated;         /* values that match only within the tolerance */
    uint64_t excused;           /* BatchNorm statistics that the option replicas let differ */
    uint64_t ignored;           /* members that the patterns left out */
    uint64_t renamed;           /* keys that were paired although their wrappers differ */
    bool by_hash;               /* a side is a listing, so tensors that differ have a count of 0 */
    uint64_t damaged[2];        /* tensors of A, and of B, whose data fails its CRC */
    uint64_t converted;         /* pairs that were compared across dtypes */
} sd_diff_summary;

/* Finding differences is not a failure. The result is valid until a or b changes or is freed. */
SD_API sd_status sd_diff_new(sd_diff **out, const sd_checkpoint *a, const sd_checkpoint *b,
                             const sd_diff_options *options, sd_error *err);
SD_API void sd_diff_free(sd_diff *diff);

/* The number of differences, which is 0 if the checkpoints are equal. */
SD_API size_t sd_diff_count(const sd_diff *diff);

/* Worst first: absent or mismatched tensors, then tensors by max_abs, then other values, then
 * prefixes. With rank_by_distance, floating-point tensors go by rel_l2 and come before the other
 * tensors; those that have none come first. NULL past the end. */
SD_API const sd_difference *sd_diff_at(const sd_diff *diff, size_t index);

/* What the verdict does not cover, apart from each side's sd_checkpoint_unread(). NULL past the
 * end. */
SD_API const sd_omission *sd_diff_not_checked(const sd_diff *diff, size_t index);

SD_API const sd_diff_summary *sd_diff_summarize(const sd_diff *diff);

/* The tensors that sd_path_layer_size() puts together, or a group of those that are unchanged. */
typedef struct sd_layer {
    const char *name; /* safe to print */
    uint64_t tensors;
    uint64_t changed_tensors; /* within a tolerance too, or in more than their values */
    /* Of its floating-point tensors that differ, as one vector. It is 0 if no tensor has changed,
     * and otherwise NaN where it is undefined. */
    double rel_l2;
} sd_layer;

/* In the order of A. There are none unless the values of some tensor differ. NULL past the end. */
SD_API const sd_layer *sd_diff_layer(const sd_diff *diff, size_t index);

/* In the same way, what did not move at all. Names are folded: "layers.{0..7}.*" stands for all of
 * eight layers, and "layers.{8..11}.norm.bias" for four tensors. */
SD_API const sd_layer *sd_diff_unchanged(const sd_diff *diff, size_t index);

SD_END_DECLS

#endif
