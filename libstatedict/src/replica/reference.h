/* The model in float64 on the host, sharing no arithmetic with the back ends: the judge of what a
 * replica computed from the inputs that it really had. */
#ifndef SD_REPLICA_REFERENCE_H
#define SD_REPLICA_REFERENCE_H

#include "replica/network.h"

/* A hundred times what float32 rounding gives, and below what TF32 would. */
#define SD_TOLERANCE 1e-4

typedef struct sd_reference {
    double hidden[SD_ROWS][SD_HIDDEN];
    double mean[SD_HIDDEN];
    double variance[SD_HIDDEN];
    double normalized[SD_ROWS][SD_HIDDEN];
    double activations[SD_ROWS][SD_HIDDEN];
    double logits[SD_ROWS][SD_CLASSES];
    double logits_gradient[SD_ROWS][SD_CLASSES];
    double gradients[SD_PARAMETER_NUMBERS];
} sd_reference;

/* Each returns the largest error of the network's results, relative to the larger of 1 and the
 * largest number of their kind; infinity if one is NaN. The second and third go on from the first's
 * reference. */
double sd_outputs_error(sd_reference *reference, const sd_network *network);
double sd_buffers_error(const sd_reference *reference, const sd_buffers *before,
                        const sd_buffers *after);
double sd_gradients_error(sd_reference *reference, const sd_network *network,
                          const sd_training_settings *settings);

#endif
