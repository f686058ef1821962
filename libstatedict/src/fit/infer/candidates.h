/* Proposes the next scripts. For some of the model's unpaired keys it finds the file's keys that
 * fit and are most alike in name, and makes each difference as general as it can usefully be. */
#ifndef SD_FIT_INFER_CANDIDATES_H
#define SD_FIT_INFER_CANDIDATES_H

#include "fit/infer/search.h"

typedef struct sd_candidate {
    sd_script script;
    size_t source; /* the example: the pair that the script was made from */
    size_t target;
    size_t affinity;
    sd_score score;
    bool by_synonym;
    bool exact; /* its outcome is no estimate */
    bool sound;
} sd_candidate;

typedef SD_VECTOR(sd_candidate) sd_candidates;

static inline int64_t sd_net_gain(const sd_score *score)
{
    return score->gained - score->lost;
}

/* Sets candidates to those that gain pairs on good evidence, the best first. False if memory ran
 * out. */
bool sd_find_candidates(sd_candidates *candidates, sd_search *search);

#endif
