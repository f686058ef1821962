/* From an item of a listing's "tensors" to a tensor without data. */
#include "formats/listing/listing.h"
#include "tensor/hash_only.h"
#include "torch/composite.h"
#include "torch/synthesize.h"

#include <ctype.h>
#include <math.h>

static const char BAD_SHAPE[] = "its \"shape\" is not a list of up to 64 sizes";

/* Tools that hold every number as a double write 3 as 3.0, which is exact below 2^53. */
static bool read_whole(const json_t *number, int64_t *whole)
{
    double real = json_real_value(number);
    bool exact = json_is_real(number) && fabs(real) < 0x1p53 && real == floor(real);
    *whole = exact ? (int64_t)real : json_integer_value(number);
    return exact || json_is_integer(number);
}

static const char *read_sizes(const json_t *sizes, sd_tensor *tensor)
{
    if (!json_is_array(sizes) || json_array_size(sizes) > SD_MAX_RANK)
        return BAD_SHAPE;
    tensor->rank = (uint8_t)json_array_size(sizes);
    for (size_t d = 0; d < tensor->rank; d++) {
        if (!read_whole(json_array_get(sizes, d), &tensor->shape[d]))
            return BAD_SHAPE;
    }
    if (!sd_row_major_strides(tensor->shape, tensor->rank, tensor->strides))
        return "its size overflows";
    return sd_tensor_check(tensor, 0);
}

/* A nested tensor has "shapes" instead, and counts as its flat buffer. */
static const char *read_shape(const json_t *item, sd_tensor *tensor)
{
    const json_t *shape = json_object_get(item, "shape");
    const json_t *parts = json_object_get(item, "shapes");
    const json_t *values = json_array_get(json_object_get(item, "parts"), 0);
    if (json_is_null(shape) && values)
        return read_sizes(json_object_get(values, "shape"), tensor);
    if (!json_is_null(shape) || !json_is_array(parts))
        return read_sizes(shape, tensor);
    int64_t total = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const char *fault = read_sizes(json_array_get(parts, i), tensor);
        if (fault || __builtin_add_overflow(total, tensor->count, &total))
            return fault ? fault : "its size overflows";
    }
    tensor->rank = 1;
    tensor->shape[0] = total;
    tensor->strides[0] = 1;
    return sd_tensor_check(tensor, 0);
}

static const char *read_description(const json_t *item, sd_tensor *tensor)
{
    const char *dtype = json_string_value(json_object_get(item, "dtype"));
    tensor->dtype = dtype ? sd_dtype_from_name(dtype) : SD_DTYPE_NONE;
    return tensor->dtype ? read_shape(item, tensor) : "its \"dtype\" is missing or unknown";
}

bool sd_listing_digest(const json_t *text, uint8_t digest[SD_SHA256_SIZE])
{
    const char *digits = json_string_value(text);
    if (json_string_length(text) != (size_t)2 * SD_SHA256_SIZE)
        return false;
    for (size_t i = 0; i < (size_t)2 * SD_SHA256_SIZE; i++) {
        int c = tolower((unsigned char)digits[i]);
        if (!isxdigit(c))
            return false;
        digest[i / 2] = (uint8_t)(digest[i / 2] << 4 | (c <= '9' ? c - '0' : c - 'a' + 10));
    }
    return true;
}

static bool is_channel_number(const json_t *number)
{
    return json_is_number(number) || json_is_null(number);
}

static bool has_one_per_channel(const json_t *numbers, const sd_quantization *how)
{
    if (how->axis < 0)
        return is_channel_number(numbers);
    for (size_t i = 0; i < json_array_size(numbers); i++) {
        if (!is_channel_number(json_array_get(numbers, i)))
            return false;
    }
    return json_is_array(numbers) && json_array_size(numbers) == how->channels;
}

/* Scales are listed only beside a hash. */
static const char *read_quantization(const json_t *item, const sd_tensor *tensor, bool hashed,
                                     sd_quantization *how)
{
    const json_t *axis = json_object_get(item, "axis");
    *how = (sd_quantization){json_string_value(json_object_get(item, "qscheme")), -1, 1};
    if (!how->scheme)
        return "it is quantized, but has no \"qscheme\"";
    if (axis && !json_is_null(axis)) {
        int64_t index;
        if (!read_whole(axis, &index) || index < 0 || index >= tensor->rank)
            return "its \"axis\" is not one of its dimensions";
        how->axis = (int)index;
        how->channels = (size_t)tensor->shape[index];
    }
    if (hashed && !(has_one_per_channel(json_object_get(item, "scale"), how) &&
                    has_one_per_channel(json_object_get(item, "zero_point"), how)))
        return "it lacks a \"scale\" and a \"zero_point\" for each channel";
    return NULL;
}

static sd_node *make_number(sd_graph *graph, const json_t *number)
{
    return sd_make_float(graph, json_is_number(number) ? json_number_value(number) : NAN);
}

static sd_node *make_channels(sd_graph *graph, const json_t *numbers, size_t channels)
{
    if (!json_is_array(numbers) || json_array_size(numbers) != channels)
        return make_number(graph, numbers);
    sd_node *list = sd_make(graph, SD_NODE_LIST);
    for (size_t i = 0; list && i < channels; i++) {
        sd_node *number = make_number(graph, json_array_get(numbers, i));
        list = sd_append(graph, list, &number, 1) ? list : NULL;
    }
    return list;
}

static bool add_quantizer(sd_graph *graph, sd_tensor *tensor, const json_t *item,
                          sd_quantization how)
{
    how.scheme = sd_arena_text(&graph->arena, sd_text_of(how.scheme));
    sd_quantizer quantizer = {
        how, make_channels(graph, json_object_get(item, "scale"), how.channels),
        make_channels(graph, json_object_get(item, "zero_point"), how.channels)};
    tensor->quantizer = sd_arena_copy(&graph->arena, &quantizer, sizeof quantizer);
    tensor->plain = false;
    return how.scheme && quantizer.scales && quantizer.zero_points && tensor->quantizer;
}

static bool add_storage(sd_checkpoint *checkpoint, sd_source *source, sd_tensor *tensor,
                        const char *device, const sd_tensor_hashes *hashes)
{
    const sd_dtype_info *info = sd_dtype_describe(tensor->dtype);
    uint64_t size = info->per_byte ? (tensor->count + info->per_byte - 1) / info->per_byte
                                   : tensor->count * info->size;
    sd_text tag = {sd_arena_text(&checkpoint->graph.arena, sd_text_of(device)), strlen(device)};
    tensor->storage = sd_checkpoint_add_storage(checkpoint, size, tag,
                                                info->class_stem ? tensor->dtype : SD_DTYPE_NONE);
    if (tensor->storage)
        tensor->storage->bytes = sd_hash_only_bytes(source, size, hashes);
    return tensor->storage && tensor->storage->bytes;
}

static sd_node *read_strided(sd_checkpoint *checkpoint, sd_source *source, const json_t *item,
                             const char **fault)
{
    int64_t shape[SD_MAX_RANK];
    int64_t strides[SD_MAX_RANK];
    sd_tensor tensor = {.shape = shape,
                        .strides = strides,
                        .requires_grad = json_is_true(json_object_get(item, "requires_grad"))};
    const char *device = json_string_value(json_object_get(item, "device"));
    const json_t *sha256 = json_object_get(item, "sha256");
    bool hashed = sha256 && !json_is_null(sha256);
    sd_tensor_hashes hashes = {.nonfinite = json_is_false(json_object_get(item, "finite"))};
    sd_quantization how = {0};

    *fault = read_description(item, &tensor);
    if (!*fault && hashed && !sd_listing_digest(sha256, hashes.values))
        *fault = "its \"sha256\" is not 64 hexadecimal digits";
    if (!*fault && hashed && !sd_listing_nesting(&hashes.nesting, item, fault))
        return NULL;
    bool meta = !hashed && device && strcmp(device, "meta") == 0;
    if (!*fault && !meta && sd_dtype_describe(tensor.dtype)->family == SD_FAMILY_QUANTIZED)
        *fault = read_quantization(item, &tensor, hashed, &how);
    if (*fault || (!meta && !add_storage(checkpoint, source, &tensor, device ? device : "cpu",
                                         hashed ? &hashes : NULL)))
        return NULL;
    sd_node *node = sd_make_tensor(checkpoint, &tensor);
    if (node && how.scheme && !add_quantizer(&checkpoint->graph, node->tensor, item, how))
        return NULL;
    return node;
}

sd_node *sd_listing_tensor(sd_checkpoint *checkpoint, sd_source *source, const json_t *item,
                           const char **fault)
{
    sd_node *node = read_strided(checkpoint, source, item, fault);
    const json_t *parts = json_object_get(item, "parts");
    size_t count = json_array_size(parts);
    if (!node || !json_is_null(json_object_get(item, "shape")) || count == 0)
        return node;
    const char *layout = json_string_value(json_object_get(item, "layout"));
    bool jagged = layout && strcmp(layout, sd_layout_name(SD_JAGGED)) == 0;
    if (jagged ? count < 2 || count > 3 : count != 4) {
        *fault = "its \"parts\" do not fit its \"layout\"";
        return NULL;
    }
    sd_composite nested = {.layout = jagged ? SD_JAGGED : SD_NESTED,
                           .part_count = count,
                           .ragged_dimension = jagged ? SD_DEFAULT_RAGGED_DIMENSION : 0,
                           .call = node};
    const json_t *ragged = json_object_get(item, "ragged_dimension");
    if (ragged && !read_whole(ragged, &nested.ragged_dimension)) {
        *fault = "its \"ragged_dimension\" is not a whole number";
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        const sd_node *part = read_strided(checkpoint, source, json_array_get(parts, i), fault);
        if (!part)
            return NULL;
        nested.parts[i] = part->tensor;
    }
    sd_tensor *tensor = node->tensor;
    tensor->composite = sd_arena_copy(&checkpoint->graph.arena, &nested, sizeof nested);
    return tensor->composite ? node : NULL;
}

const sd_subclass *sd_listing_subclass(sd_arena *arena, const json_t *item, const char **fault)
{
    int64_t shape[SD_MAX_RANK];
    int64_t strides[SD_MAX_RANK];
    sd_tensor tensor = {.shape = shape, .strides = strides};
    *fault = read_description(item, &tensor);
    if (*fault)
        return NULL;
    const char *device = json_string_value(json_object_get(item, "device"));
    sd_subclass stated = {
        sd_arena_escaped(arena, sd_text_of(json_string_value(json_object_get(item, "subclass")))),
        tensor.dtype,
        tensor.rank,
        sd_arena_copy(arena, shape, tensor.rank * sizeof *shape),
        tensor.count,
        sd_arena_text(arena, sd_text_of(device ? device : "cpu")),
        json_is_true(json_object_get(item, "slice"))};
    return stated.class_name && stated.shape && stated.device
               ? sd_arena_copy(arena, &stated, sizeof stated)
               : NULL;
}
