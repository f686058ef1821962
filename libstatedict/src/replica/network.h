/* The reference model: Linear(64, 128), BatchNorm1d(128), ReLU, Linear(128, 10), trained by SGD on
 * mean cross-entropy. These structs lie in a device's memory, and the same in the host's copies. */
#ifndef SD_REPLICA_NETWORK_H
#define SD_REPLICA_NETWORK_H

#include "device/queue.h"

enum { SD_ROWS = 32, SD_INPUTS = 64, SD_HIDDEN = 128, SD_CLASSES = 10 };

/* Also the shape of gradients and momentum. */
typedef struct sd_parameters {
    float first_weight[SD_HIDDEN][SD_INPUTS];
    float first_bias[SD_HIDDEN];
    float norm_weight[SD_HIDDEN];
    float norm_bias[SD_HIDDEN];
    float last_weight[SD_CLASSES][SD_HIDDEN];
    float last_bias[SD_CLASSES];
    float zeros[2]; /* keeps what follows aligned to 16 bytes */
} sd_parameters;

enum { SD_PARAMETER_NUMBERS = sizeof(sd_parameters) / sizeof(float) };

typedef struct sd_buffers {
    float running_mean[SD_HIDDEN];
    float running_variance[SD_HIDDEN];
    uint64_t batches;
    uint64_t zero;
} sd_buffers;

typedef struct sd_state {
    sd_parameters parameters;
    sd_parameters gradients;
    sd_buffers buffers;
    sd_parameters momentum;
} sd_state;

typedef struct sd_training_batch {
    float inputs[SD_ROWS][SD_INPUTS];
    int64_t labels[SD_ROWS];
} sd_training_batch;

typedef struct sd_outputs {
    float hidden[SD_ROWS][SD_HIDDEN];
    float normalized[SD_ROWS][SD_HIDDEN];
    float inverse_deviation[SD_HIDDEN];
    float activations[SD_ROWS][SD_HIDDEN];
    float logits[SD_ROWS][SD_CLASSES];
} sd_outputs;

typedef struct sd_backward {
    float losses[SD_ROWS];
    float logits[SD_ROWS][SD_CLASSES]; /* the gradients with respect to their namesakes */
    float activations[SD_ROWS][SD_HIDDEN];
    float hidden[SD_ROWS][SD_HIDDEN];
} sd_backward;

typedef struct sd_network {
    sd_state state;
    sd_training_batch batch;
    sd_outputs outputs;
    sd_backward backward;
    sd_parameters bucket; /* gradients on their way to and from the other replicas */
} sd_network;

/* An entry of the state dict. */
typedef struct sd_network_entry {
    const char *key; /* with "module." */
    size_t offset;   /* in sd_parameters or sd_buffers */
    size_t rank;
    int64_t shape[2];
    sd_dtype dtype;
    bool is_parameter;
} sd_network_entry;

enum { SD_NETWORK_ENTRIES = 9 };

/* In the order of PyTorch's state_dict(). */
extern const sd_network_entry sd_network_entries[SD_NETWORK_ENTRIES];

size_t sd_network_entry_count(const sd_network_entry *entry);

static inline const char *sd_bare_key(const sd_network_entry *entry)
{
    return entry->key + strlen("module.");
}

/* How the model is trained. */
typedef struct sd_training_settings {
    float loss_scale; /* 1 over the rows that the loss is the mean of */
    bool frozen[SD_NETWORK_ENTRIES];
} sd_training_settings;

static inline bool sd_is_trained(const sd_training_settings *settings, size_t entry)
{
    return sd_network_entries[entry].is_parameter && !settings->frozen[entry];
}

/* A model on a device. The functions below queue work and do not wait for it. */
typedef struct sd_device_model {
    sd_queue queue;
    sd_network *memory;
    bool miscomputes; /* an injected fault: the first row of each product is half too large */
} sd_device_model;

void sd_model_multiply(const sd_device_model *model, const sd_product *product);

/* A rehearsal leaves BatchNorm's statistics alone. */
void sd_model_forward(const sd_device_model *model, bool rehearsal);

/* Frozen parameters get gradients of 0. */
void sd_model_backward(const sd_device_model *model, const sd_training_settings *settings);

void sd_model_update(const sd_device_model *model, const sd_training_settings *settings);

#endif
