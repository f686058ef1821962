/* Find the checkpoints that disagree with the rest. Only one needs to be open at a time.
 *
 * Each checkpoint is read once and reduced to a fingerprint: bytes that hold the key, a short
 * description and a SHA-256 of each value, and can be sent to another host. A census collects
 * fingerprints and votes on each path, as sd-diff(1) describes. diff.h says what counts as
 * equal. */
#ifndef STATEDICT_CENSUS_H
#define STATEDICT_CENSUS_H

#include <statedict/diff.h>

SD_BEGIN_DECLS

typedef struct sd_fingerprint sd_fingerprint;
typedef struct sd_census sd_census;

/* Give every input the same options, except that selection_a may differ. A tolerance,
 * across_dtypes, or a listing without hashes gives SD_ERR_UNSUPPORTED. The checkpoint may be freed
 * afterwards. */
SD_API sd_status sd_fingerprint_new(sd_fingerprint **out, const sd_checkpoint *checkpoint,
                                    const sd_diff_options *options, sd_error *err);
SD_API void sd_fingerprint_free(sd_fingerprint *fingerprint);

/* Lends the bytes. They are for sending, not for keeping: another version may refuse them. */
SD_API const void *sd_fingerprint_data(const sd_fingerprint *fingerprint, size_t *size);

SD_API sd_status sd_census_new(sd_census **out, sd_error *err);
SD_API void sd_census_free(sd_census *census);

/* Adds the next input; they are numbered from 0, and equal ones share their memory. The bytes need
 * not outlive the call. Bytes that are damaged or from another version give SD_ERR_FORMAT and
 * change nothing. After any other failure the census can only be freed. */
SD_API sd_status sd_census_add(sd_census *census, const void *fingerprint, size_t size,
                               sd_error *err);

/* Takes the vote. Call it once, after adding at least one input and before the functions below. */
SD_API sd_status sd_census_finish(sd_census *census, sd_error *err);

typedef struct sd_census_summary {
    sd_verdict verdict; /* EQUAL, DIFFERENT, PREFIX_ONLY, BATCHNORM_ONLY or OTHER_VALUES_ONLY */
    size_t inputs;
    size_t groups;   /* of inputs that agree in everything */
    size_t outliers; /* inputs that were outvoted at some path */
    size_t ties;     /* disputes without a winner */
    uint64_t tensors;
    uint64_t different_tensors; /* how many of those differ */
    uint64_t excused;           /* BatchNorm statistics that the option replicas let differ */
    uint64_t ignored;           /* members that the patterns left out */
    bool tensors_only;          /* an input was a listing, so other values were not compared */
} sd_census_summary;

SD_API const sd_census_summary *sd_census_summarize(const sd_census *census);

/* As sd_diff_not_checked(). A whole model's settings and other tensors count only if every input
 * has a whole model there. */
SD_API const sd_omission *sd_census_not_checked(const sd_census *census, size_t index);

/* A group is the inputs that agree in everything. Groups are numbered from 0, largest first, then
 * by their first input. Past the last input, these give SIZE_MAX and false. */
SD_API size_t sd_census_group(const sd_census *census, size_t input);
SD_API bool sd_census_is_outlier(const sd_census *census, size_t input);

/* A path at which the inputs do not all agree. */
typedef struct sd_dispute {
    const sd_path *path; /* as in the first input that has it; for a prefix, that of the dict */
    size_t sides;        /* at least 2 */
    uint64_t keys;       /* for a prefix, how many keys have it; otherwise 0 */
    bool is_tensor;      /* at least one input has a tensor here */
    bool is_tie;         /* the two largest sides are equally large; otherwise side 0 wins */
} sd_dispute;

/* The inputs that agree at a disputed path. Sides are ordered like groups. */
typedef struct sd_side {
    size_t inputs;
    /* How it differs from side 0, with side 0 as A. For side 0 itself, how side 1 differs. */
    sd_difference_kind kind;
    /* Its sd_value_describe(), or its prefix; safe to print. NULL if it lacks the key. */
    const char *description;
} sd_side;

/* The number of disputes, which is 0 if all inputs are equal. */
SD_API size_t sd_census_count(const sd_census *census);

/* Disputes come in file order. Both give NULL past the end. */
SD_API const sd_dispute *sd_census_at(const sd_census *census, size_t dispute);
SD_API const sd_side *sd_census_side(const sd_census *census, size_t dispute, size_t side);

/* The side that an input is on. SIZE_MAX if it has no vote, as when it lacks the whole dict. */
SD_API size_t sd_census_side_of(const sd_census *census, size_t dispute, size_t input);

SD_END_DECLS

#endif
