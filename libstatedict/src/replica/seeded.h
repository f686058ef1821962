/* The check's inputs. They depend on the seed alone, so any process can make any part of them. */
#ifndef SD_REPLICA_SEEDED_H
#define SD_REPLICA_SEEDED_H

#include "replica/network.h"

/* As PyTorch initialises these layers, with gradients and momentum of 0. */
void sd_seeded_state(sd_state *state, uint64_t seed);

/* One replica's slice of a step's batch. Steps count from 1; the probe batch is that of step 0. */
void sd_seeded_batch(sd_training_batch *batch, uint64_t seed, uint64_t step, size_t replica);

/* What a replica sends in a round of copies. A shorter pattern is the start of a longer one. */
void sd_seeded_pattern(void *data, size_t size, uint64_t seed, uint64_t round, size_t replica);

/* Numbers between -1 and 1. */
void sd_seeded_factors(float *factors, size_t count, uint64_t seed);

#endif
