/* Proposes the next scripts. For some of the model's unpaired keys it finds the file's keys that
 * fit and are most alike in name, and makes each difference as general as it can usefully be. */
#ifndef SD_OPS_FIT_MOVES_H
#define SD_OPS_FIT_MOVES_H

#include "ops/fit/board.h"

typedef struct sd_move {
    sd_script script;
    size_t source; /* the witness: the pair that the script was made from */
    size_t target;
    size_t affinity;
    sd_outcome outcome;
    bool by_synonym;
    bool exact; /* its outcome is no estimate */
    bool sound;
} sd_move;

typedef SD_VECTOR(sd_move) sd_moves;

static inline int64_t sd_net_gain(const sd_outcome *outcome)
{
    return outcome->gained - outcome->lost;
}

/* Sets moves to those that gain pairs on good evidence, the best first. False if memory ran out. */
bool sd_find_moves(sd_moves *moves, sd_board *board);

#endif
