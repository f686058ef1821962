#include "replica/network.h"

#define PARAMETER(key, field, rank, ...)                                                     \
    {                                                                                        \
        "module." key, offsetof(sd_parameters, field), rank, {__VA_ARGS__}, SD_FLOAT32, true \
    }
#define BUFFER(key, field, dtype, rank, ...)                                          \
    {                                                                                 \
        "module." key, offsetof(sd_buffers, field), rank, {__VA_ARGS__}, dtype, false \
    }

const sd_network_entry sd_network_entries[SD_NETWORK_ENTRIES] = {
    PARAMETER("0.weight", first_weight, 2, SD_HIDDEN, SD_INPUTS),
    PARAMETER("0.bias", first_bias, 1, SD_HIDDEN),
    PARAMETER("1.weight", norm_weight, 1, SD_HIDDEN),
    PARAMETER("1.bias", norm_bias, 1, SD_HIDDEN),
    BUFFER("1.running_mean", running_mean, SD_FLOAT32, 1, SD_HIDDEN),
    BUFFER("1.running_var", running_variance, SD_FLOAT32, 1, SD_HIDDEN),
    BUFFER("1.num_batches_tracked", batches, SD_INT64, 0, 0),
    PARAMETER("3.weight", last_weight, 2, SD_CLASSES, SD_HIDDEN),
    PARAMETER("3.bias", last_bias, 1, SD_CLASSES),
};

size_t sd_network_entry_count(const sd_network_entry *entry)
{
    size_t count = 1;
    for (size_t d = 0; d < entry->rank; d++)
        count *= (size_t)entry->shape[d];
    return count;
}

#define FLAT(array) ((float *)&(array))

static void launch(const sd_device_model *model, const sd_launch *job)
{
    model->queue.ops->launch(model->queue.stream, job);
}

void sd_model_multiply(const sd_device_model *model, const sd_product *product)
{
    model->queue.ops->multiply(model->queue.stream, product);
    if (model->miscomputes)
        launch(model, SD_LAUNCH(widen, (size_t)product->columns, .output = product->c,
                                .input = product->c, .dtype = SD_FLOAT32, .scale = 1.5F));
}

typedef struct linear {
    const float *input;
    const float *weight;
    int inputs;
    int outputs;
} linear;

static linear first_layer(sd_network *net)
{
    return (linear){FLAT(net->batch.inputs), FLAT(net->state.parameters.first_weight), SD_INPUTS,
                    SD_HIDDEN};
}

static linear last_layer(sd_network *net)
{
    return (linear){FLAT(net->outputs.activations), FLAT(net->state.parameters.last_weight),
                    SD_HIDDEN, SD_CLASSES};
}

static void apply_linear(const sd_device_model *model, linear layer, const float *bias,
                         float *output)
{
    size_t outputs = (size_t)layer.outputs;
    sd_model_multiply(model, &(sd_product){layer.input, layer.weight, output, SD_ROWS,
                                           layer.outputs, layer.inputs, .flip_b = true});
    launch(model, SD_LAUNCH(add_bias, SD_ROWS * outputs, .matrix = output, .bias = bias,
                            .columns = outputs));
}

static void find_linear_gradients(const sd_device_model *model, linear layer,
                                  const float *output_gradient, float *weight_gradient,
                                  float *bias_gradient)
{
    size_t outputs = (size_t)layer.outputs;
    sd_model_multiply(model, &(sd_product){output_gradient, layer.input, weight_gradient,
                                           layer.outputs, layer.inputs, SD_ROWS, .flip_a = true});
    launch(model, SD_LAUNCH(sum_rows, outputs, .sums = bias_gradient, .matrix = output_gradient,
                            .rows = SD_ROWS, .columns = outputs, .scale = 1));
}

void sd_model_forward(const sd_device_model *model, bool rehearsal)
{
    sd_network *net = model->memory;
    const sd_parameters *parameters = &net->state.parameters;
    sd_buffers *buffers = &net->state.buffers;
    sd_outputs *out = &net->outputs;
    model->queue.ops->fill(model->queue.stream, out, SD_SENTINEL, sizeof *out);
    apply_linear(model, first_layer(net), parameters->first_bias, FLAT(out->hidden));
    launch(model, SD_LAUNCH(norm, SD_HIDDEN, .output = FLAT(out->activations),
                            .normalized = FLAT(out->normalized),
                            .inverse_deviation = out->inverse_deviation, .input = FLAT(out->hidden),
                            .weight = parameters->norm_weight, .bias = parameters->norm_bias,
                            .running_mean = rehearsal ? NULL : buffers->running_mean,
                            .running_variance = buffers->running_variance,
                            .batches = &buffers->batches, .rows = SD_ROWS, .columns = SD_HIDDEN));
    launch(model, SD_LAUNCH(relu, (size_t)SD_ROWS * SD_HIDDEN, .values = FLAT(out->activations),
                            .gate = FLAT(out->activations)));
    apply_linear(model, last_layer(net), parameters->last_bias, FLAT(out->logits));
}

static float *entry_of(sd_parameters *all, size_t entry)
{
    return FLAT(*all) + sd_network_entries[entry].offset / sizeof(float);
}

void sd_model_backward(const sd_device_model *model, const sd_training_settings *settings)
{
    const sd_queue *queue = &model->queue;
    sd_network *net = model->memory;
    sd_parameters *gradients = &net->state.gradients;
    sd_backward *back = &net->backward;
    queue->ops->fill(queue->stream, back, SD_SENTINEL, sizeof *back);
    queue->ops->fill(queue->stream, gradients, SD_SENTINEL, offsetof(sd_parameters, zeros));
    launch(model, SD_LAUNCH(loss, SD_ROWS, .losses = back->losses, .gradient = FLAT(back->logits),
                            .logits = FLAT(net->outputs.logits), .labels = net->batch.labels,
                            .columns = SD_CLASSES, .scale = settings->loss_scale));
    find_linear_gradients(model, last_layer(net), FLAT(back->logits), FLAT(gradients->last_weight),
                          gradients->last_bias);
    sd_model_multiply(model, &(sd_product){FLAT(back->logits), last_layer(net).weight,
                                           FLAT(back->activations), SD_ROWS, SD_HIDDEN,
                                           .depth = SD_CLASSES});
    launch(model, SD_LAUNCH(relu, (size_t)SD_ROWS * SD_HIDDEN, .values = FLAT(back->activations),
                            .gate = FLAT(net->outputs.activations)));
    launch(model, SD_LAUNCH(norm_gradient, SD_HIDDEN, .input_gradient = FLAT(back->hidden),
                            .weight_gradient = gradients->norm_weight,
                            .bias_gradient = gradients->norm_bias,
                            .output_gradient = FLAT(back->activations),
                            .normalized = FLAT(net->outputs.normalized),
                            .inverse_deviation = net->outputs.inverse_deviation,
                            .weight = net->state.parameters.norm_weight, .rows = SD_ROWS,
                            .columns = SD_HIDDEN));
    find_linear_gradients(model, first_layer(net), FLAT(back->hidden),
                          FLAT(gradients->first_weight), gradients->first_bias);
    for (size_t i = 0; i < SD_NETWORK_ENTRIES; i++) {
        if (settings->frozen[i])
            queue->ops->fill(queue->stream, entry_of(gradients, i), 0,
                             sd_network_entry_count(&sd_network_entries[i]) * sizeof(float));
    }
}

void sd_model_update(const sd_device_model *model, const sd_training_settings *settings)
{
    sd_state *state = &model->memory->state;
    for (size_t i = 0; i < SD_NETWORK_ENTRIES; i++) {
        if (sd_is_trained(settings, i))
            launch(model, SD_LAUNCH(sgd, sd_network_entry_count(&sd_network_entries[i]),
                                    .parameters = entry_of(&state->parameters, i),
                                    .momentum = entry_of(&state->momentum, i),
                                    .gradient = entry_of(&state->gradients, i)));
    }
}
