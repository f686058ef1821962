#include "compare/equal.h"

#include "pickle/stored.h"
#include "tensor/elements.h"
#include "tensor/hash_only.h"
#include "tensor/layout.h"
#include "tensor/nonfinite.h"
#include "torch/calls.h"

typedef struct identity {
    uint8_t
        kinds[4]; /* of the content, then of a container and its view, and whether it is an array */
    sd_text parts[3];
    const sd_subclass *stated;
    char description[1024];
} identity;

/* numpy and pathlib have moved their classes between releases. */
static void identify_global(identity *id, const sd_node *global)
{
    sd_text module = sd_python3_module(*global->module);
    id->parts[0] = sd_text_is(module, "pathlib._local") ? sd_text_of("pathlib") : module;
    id->parts[2] = sd_python3_name(*global->module, *global->name);
    static const char *const cores[] = {"numpy.core", "numpy._core"};
    for (size_t i = 0; i < SD_COUNT_OF(cores); i++) {
        size_t size = strlen(cores[i]);
        if (sd_text_starts(module, sd_text_of(cores[i])) &&
            (module.size == size || module.data[size] == '.')) {
            id->parts[0] = sd_text_of(cores[0]);
            id->parts[1] = sd_text_from(module, size);
        }
    }
}

bool sd_simple_identity(uint8_t *kind, sd_text *content, const sd_node *value)
{
    value = sd_plain(value);
    *kind = value->kind == SD_NODE_BYTEARRAY ? SD_NODE_BYTES : (uint8_t)sd_content_kind(value);
    if (value->kind == SD_NODE_OLD_STRING)
        *kind = sd_utf8_valid(value->text) ? SD_NODE_STRING : SD_NODE_BYTES;
    bool is_number = value->kind <= SD_NODE_FLOAT || value->kind == SD_NODE_EXTENSION;
    *content = is_number ? (sd_text){(const char *)&value->integer, sizeof value->integer}
                         : sd_content(value);
    return content->data != NULL;
}

static void identify_content(identity *id, const sd_node *node)
{
    /* The legacy format saves a class's source with it, which does not count. */
    bool has_source = sd_is(node, SD_NODE_PERSISTENT) && !node->storage_use;
    node = has_source ? sd_item(node->persistent_id, 1) : sd_plain(node);
    if (!node)
        return;
    sd_text content;
    if (sd_simple_identity(&id->kinds[0], &content, node))
        id->parts[0] = content;
    else if (node->kind == SD_NODE_STORED) /* unread, and so equal to nothing else */
        id->parts[1] = (sd_text){(const char *)&node->stored, sizeof(void *)};
    else if (node->kind == SD_NODE_GLOBAL)
        identify_global(id, node);
    else /* such as a class that dill saved */
        id->parts[0] = sd_text_of(sd_value_describe(node, id->description, sizeof id->description));
}

static void identify(identity *id, const sd_node *value)
{
    memset(id->kinds, 0, sizeof id->kinds);
    id->parts[0] = id->parts[1] = id->parts[2] = sd_text_of("");
    id->stated = sd_value_subclass(value);
    if (!sd_has_items(sd_view(value))) {
        identify_content(id, value);
        return;
    }
    sd_kind kind = sd_value_kind(value);
    id->kinds[1] = (uint8_t)(kind == SD_KIND_MODULE ? SD_KIND_DICT : kind);
    id->kinds[2] = kind == SD_KIND_OBJECT ? sd_view(value)->kind : 0;
    id->kinds[3] = value->role == SD_ROLE_ARRAY;
    /* Protocols spell an array through different functions, so an array's callee does not count. */
    if (kind == SD_KIND_OBJECT && value->role != SD_ROLE_ARRAY)
        identify_content(id, sd_class_of(value));
}

sd_difference_kind sd_stated_difference(const sd_node *a, const sd_node *b)
{
    sd_subclass sides[2];
    for (size_t i = 0; i < 2; i++) {
        const sd_tensor *tensor = sd_node_tensor(i ? b : a);
        const sd_subclass *stated = sd_value_subclass(i ? b : a);
        if (!tensor && !stated)
            return 0;
        sides[i] = stated
                       ? *stated
                       : (sd_subclass){NULL, tensor->dtype, tensor->rank, .shape = tensor->shape};
    }
    if (sides[0].rank != sides[1].rank ||
        memcmp(sides[0].shape, sides[1].shape, sides[0].rank * sizeof(int64_t)) != 0)
        return SD_DIFFERENT_SHAPE;
    return sides[0].dtype != sides[1].dtype ? SD_DIFFERENT_DTYPE : 0;
}

bool sd_same_identity(const sd_node *a, const sd_node *b)
{
    identity x;
    identity y;
    identify(&x, a);
    identify(&y, b);
    return !x.stated == !y.stated && !(x.stated && sd_stated_difference(a, b)) &&
           memcmp(x.kinds, y.kinds, sizeof x.kinds) == 0 && sd_text_equal(x.parts[0], y.parts[0]) &&
           sd_text_equal(x.parts[1], y.parts[1]) && sd_text_equal(x.parts[2], y.parts[2]);
}

void sd_add_identity(sd_buffer *bytes, const sd_node *value)
{
    identity id;
    identify(&id, value);
    sd_buffer_add(bytes, id.kinds, sizeof id.kinds);
    for (size_t i = 0; i < SD_COUNT_OF(id.parts); i++) {
        sd_buffer_add_le(bytes, id.parts[i].size, sizeof(uint64_t));
        sd_buffer_add(bytes, id.parts[i].data, id.parts[i].size);
    }
    if (id.stated) {
        sd_buffer_add_le(bytes, id.stated->dtype, 1);
        sd_buffer_add(bytes, id.stated->shape, id.stated->rank * sizeof(int64_t));
    }
}

bool sd_same_leaves(const sd_node *a, const sd_node *b, const sd_tolerance *tolerance,
                    sd_tally *tally)
{
    const sd_node *x = sd_plain(a);
    const sd_node *y = sd_plain(b);
    uint64_t before = tally->count;
    if (x->kind == SD_NODE_INT && y->kind == SD_NODE_INT)
        sd_tally_add(tally, SD_INT64, &x->integer, &y->integer, 1, 0, &(sd_tolerance){0});
    else if (x->kind == SD_NODE_FLOAT && y->kind == SD_NODE_FLOAT)
        sd_tally_add(tally, SD_FLOAT64, &x->real, &y->real, 1, 0, tolerance);
    else
        return sd_same_identity(a, b);
    return tally->count == before;
}

bool sd_hidden_compare(sd_hidden_kind a, sd_hidden_kind b)
{
    return a && b && (a == b || a == SD_HIDDEN_LISTED || b == SD_HIDDEN_LISTED);
}

bool sd_counts_as_whole(const sd_node *members)
{
    return members->kind != SD_NODE_DICT &&
           !(sd_is_sequence(members) && sd_value_kind(sd_item(members, 0)) == SD_KIND_DICT);
}

sd_status sd_add_scales(sd_buffer *facts, const sd_tensor *tensor, sd_error *err)
{
    const sd_quantization *how = sd_tensor_quantization(tensor);
    if (!how)
        return SD_OK;
    double *numbers = calloc(how->channels + 1, 2 * sizeof *numbers);
    if (!numbers)
        return sd_fail_memory(err);
    sd_status status = sd_tensor_read_scales(tensor, numbers, numbers + how->channels, err);
    sd_buffer_add(facts, &how->axis, sizeof how->axis);
    sd_buffer_add(facts, numbers, 2 * how->channels * sizeof *numbers);
    free(numbers);
    return status;
}

sd_status sd_same_parts(bool *same, const sd_tensor *a, const sd_tensor *b, bool shapes_only,
                        sd_error *err)
{
    const sd_composite *x = a->composite;
    const sd_composite *y = b->composite;
    *same = x && y && x->layout == y->layout && x->part_count == y->part_count &&
            x->ragged_dimension == y->ragged_dimension;
    sd_status status = SD_OK;
    const char *name;
    for (size_t i = 0; status == SD_OK && *same && sd_tensor_part(a, i, &name); i++) {
        if (!shapes_only || strcmp(name, "values") != 0)
            status = sd_same_elements(same, x->parts[i], y->parts[i], err);
    }
    return status;
}

sd_status sd_same_nesting(bool *same, const sd_tensor *a, const sd_tensor *b, sd_error *err)
{
    if (!sd_tensor_is_hash_only(a) && !sd_tensor_is_hash_only(b))
        return sd_is_nested(a) || sd_is_nested(b) ? sd_same_parts(same, a, b, true, err) : SD_OK;
    sd_nesting x;
    sd_nesting y;
    sd_status status = sd_tensor_nesting(&x, a, err);
    if (status == SD_OK)
        status = sd_tensor_nesting(&y, b, err);
    *same = status == SD_OK && memcmp(&x, &y, sizeof x) == 0 &&
            sd_tensor_ragged_dimension(a) == sd_tensor_ragged_dimension(b);
    return status;
}

sd_status sd_may_drift(bool *may, const sd_tensor *tensor, const sd_path *path, sd_error *err)
{
    *may = sd_is_running_statistic(path) && sd_tensor_has_data(tensor) && !tensor->quantizer &&
           !sd_is_nested(tensor);
    return *may ? sd_tensor_is_finite(may, tensor, err) : SD_OK;
}

sd_verdict sd_verdict_of(sd_difference_counts counts)
{
    if (counts.other_tensors > 0 || (counts.statistics > 0 && counts.other_values > 0))
        return SD_VERDICT_DIFFERENT;
    if (counts.statistics > 0)
        return SD_VERDICT_BATCHNORM_ONLY;
    return counts.other_values > 0 ? SD_VERDICT_OTHER_VALUES_ONLY : SD_VERDICT_PREFIX_ONLY;
}
