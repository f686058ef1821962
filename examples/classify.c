/* Loads a checkpoint of this network, saved bare or from DataParallel and on any device,
 *
 *     nn.Sequential(nn.Linear(I, H), nn.BatchNorm1d(H), nn.ReLU(), nn.Linear(H, O))
 *
 * and prints its O outputs for the I numbers on the command line:
 *
 *     classify model.pt 0.5 -1 2 0 */
#include <statedict/statedict.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* The tensor as float32, whatever its dtype and strides. It must have count elements. */
static float *load(const sd_dict *weights, const char *key, size_t count)
{
    const sd_tensor *tensor = sd_dict_find(weights, key);
    if (!tensor || sd_tensor_count(tensor) != count) {
        fprintf(stderr, "classify: the checkpoint has no %s of %zu elements\n", key, count);
        return NULL;
    }
    sd_error err = {.message = "out of memory"};
    float *values = calloc(count + 1, sizeof *values);
    if (values && sd_tensor_read_float32(tensor, 0, values, count, &err) == SD_OK)
        return values;
    fprintf(stderr, "classify: %s\n", err.message);
    free(values);
    return NULL;
}

/* Replaces *x, which has *width elements, by the layer's output. */
static bool linear(const sd_dict *weights, const char *weight_key, const char *bias_key, float **x,
                   size_t *width)
{
    const sd_tensor *bias = sd_dict_find(weights, bias_key);
    size_t outputs = bias ? sd_tensor_count(bias) : 1;
    float *y = load(weights, bias_key, outputs);
    float *weight = y ? load(weights, weight_key, outputs * *width) : NULL;
    bool loaded = weight != NULL;
    for (size_t i = 0; loaded && i < outputs * *width; i++)
        y[i / *width] += weight[i] * (*x)[i % *width];
    free(weight);
    free(*x);
    *x = y;
    *width = outputs;
    return loaded;
}

static bool batch_norm_and_relu(const sd_dict *weights, float *x, size_t width)
{
    float *scale = load(weights, "1.weight", width);
    float *shift = load(weights, "1.bias", width);
    float *mean = load(weights, "1.running_mean", width);
    float *variance = load(weights, "1.running_var", width);
    bool loaded = scale && shift && mean && variance;
    for (size_t i = 0; loaded && i < width; i++)
        x[i] = fmaxf(0, (x[i] - mean[i]) / sqrtf(variance[i] + 1e-5F) * scale[i] + shift[i]);
    free(scale);
    free(shift);
    free(mean);
    free(variance);
    return loaded;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "usage: classify CHECKPOINT NUMBER...\n");
        return EXIT_FAILURE;
    }
    /* This finds the state dict wherever the file keeps it. */
    sd_dict *weights;
    sd_error err;
    if (sd_dict_open(&weights, argv[1], NULL, NULL, &err) != SD_OK ||
        sd_dict_strip_wrappers(weights, NULL, &err) != SD_OK) {
        fprintf(stderr, "classify: %s\n%s\n", err.message, err.advice);
        sd_dict_free(weights);
        return EXIT_FAILURE;
    }

    size_t width = (size_t)argc - 2;
    float *x = calloc(width, sizeof *x);
    for (size_t i = 0; x && i < width; i++)
        x[i] = strtof(argv[i + 2], NULL);
    bool ok = x && linear(weights, "0.weight", "0.bias", &x, &width) &&
              batch_norm_and_relu(weights, x, width) &&
              linear(weights, "3.weight", "3.bias", &x, &width);
    for (size_t i = 0; ok && i < width; i++)
        printf("%.7g\n", x[i]);
    free(x);
    sd_dict_free(weights);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
