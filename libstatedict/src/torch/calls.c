/* As of PyTorch 2.16. */
#include "torch/calls.h"

#include "pickle/opcodes.h"

#include <stdio.h>

#define UTILS "torch._utils"
#define NAME(text)             \
    {                          \
        text, sizeof(text) - 1 \
    }

enum { REFUSED, SAFE };

/* Of several with one kind, the first is the one that we write. */
static const struct known_call {
    const char *module;
    sd_text name;
    sd_call_kind kind;
    bool safe;
    size_t device_argument;
} calls[] = {
    {UTILS, NAME("_rebuild_tensor_v2"), SD_CALL_TENSOR_V2, SAFE, 0},
    {UTILS, NAME("_rebuild_tensor_v3"), SD_CALL_TENSOR_V3, SAFE, 0},
    {UTILS, NAME("_rebuild_tensor"), SD_CALL_TENSOR_V1, SAFE, 0},
    {UTILS, NAME("_rebuild_qtensor"), SD_CALL_QUANTIZED, SAFE, 0},
    {UTILS, NAME("_rebuild_meta_tensor_no_storage"), SD_CALL_META, SAFE, 0},
    {UTILS, NAME("_rebuild_sparse_tensor"), SD_CALL_SPARSE, SAFE, 0},
    {UTILS, NAME("_rebuild_sparse_csr_tensor"), SD_CALL_SPARSE, REFUSED, 0},
    {UTILS, NAME("_rebuild_nested_tensor"), SD_CALL_NESTED, REFUSED, 0},
    {"torch.nested._internal.nested_tensor", NAME("_rebuild_njt"), SD_CALL_JAGGED, REFUSED, 0},
    {UTILS, NAME("_rebuild_device_tensor_from_cpu_tensor"), SD_CALL_MOVED_TENSOR, SAFE, 2},
    {UTILS, NAME("_rebuild_device_tensor_from_numpy"), SD_CALL_MOVED_ARRAY, SAFE, 2},
    {UTILS, NAME("_rebuild_xla_tensor"), SD_CALL_MOVED_ARRAY, REFUSED, 2},
    {UTILS, NAME("_rebuild_wrapper_subclass"), SD_CALL_WRAPPER_SUBCLASS, SAFE, 6},
    {UTILS, NAME("_rebuild_parameter"), SD_CALL_PARAMETER, SAFE, 0},
    {UTILS, NAME("_rebuild_parameter_with_state"), SD_CALL_PARAMETER_WITH_STATE, SAFE, 0},
    {"torch.nn.parameter", NAME("Parameter"), SD_CALL_PARAMETER_CLASS, SAFE, 0},
    {"torch.autograd.variable", NAME("Variable"), SD_CALL_PARAMETER_CLASS, REFUSED, 0},
    {"torch._tensor", NAME("_rebuild_from_type_v2"), SD_CALL_SUBCLASS, SAFE, 0},
    {"torch._tensor", NAME("_rebuild_from_type"), SD_CALL_SUBCLASS, REFUSED, 0},
    {"torch.tensor", NAME("_rebuild_from_type"), SD_CALL_SUBCLASS, REFUSED, 0},
    {"torch.serialization", NAME("_get_layout"), SD_CALL_LAYOUT, SAFE, 0},
    {"torch", NAME("Size"), SD_CALL_VALUE, SAFE, 0},
    {"torch", NAME("device"), SD_CALL_VALUE, SAFE, 0},
    {"builtins", NAME("complex"), SD_CALL_VALUE, SAFE, 0},
    {"builtins", NAME("set"), SD_CALL_VALUE, SAFE, 0},
    {"torch", NAME("per_tensor_affine"), SD_CALL_QSCHEME, SAFE, 0},
    {"torch", NAME("per_tensor_symmetric"), SD_CALL_QSCHEME, SAFE, 0},
    {"torch", NAME("per_channel_affine"), SD_CALL_QSCHEME, SAFE, 0},
    {"torch", NAME("per_channel_symmetric"), SD_CALL_QSCHEME, SAFE, 0},
    {"torch", NAME("per_channel_affine_float_qparams"), SD_CALL_QSCHEME, SAFE, 0},
};

/* Each name stands between spaces. */
#define SPARSE_TENSORS                                                                     \
    " BFloat16Tensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor IntTensor " \
    "LongTensor ShortTensor "
#define TYPED_CLASSES                                                                      \
    SPARSE_TENSORS                                                                         \
    "BoolTensor BFloat16Storage BoolStorage ByteStorage CharStorage ComplexDoubleStorage " \
    "ComplexFloatStorage DoubleStorage FloatStorage HalfStorage IntStorage LongStorage "   \
    "ShortStorage "

static const struct {
    const char *module;
    const char *names;
} other_safe_globals[] = {
    {"collections", " Counter OrderedDict "},
    {"torch", TYPED_CLASSES
     "QInt32Storage QInt8Storage QUInt2x4Storage QUInt4x2Storage QUInt8Storage Tensor "
     "bcomplex32 bfloat16 bits16 bits1x8 bits2x4 bits4x2 bits8 bool complex128 complex32 complex64 "
     "float16 float32 float4_e2m1fn_x2 float64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 "
     "float8_e5m2fnuz float8_e5m3fnu float8_e8m0fnu "
     "int1 int16 int2 int3 int32 int4 int5 int6 int64 int7 int8 "
     "qint32 qint8 quint2x4 quint4x2 quint8 uint1 uint16 uint2 uint3 uint32 uint4 uint5 uint6 "
     "uint64 uint7 uint8 "},
    {"torch.cuda", TYPED_CLASSES},
    {"torch.sparse", SPARSE_TENSORS},
    {"torch.cuda.sparse", SPARSE_TENSORS},
    {"torch.storage", " TypedStorage UntypedStorage "},
    {"torch.distributed._mesh_layout", " _FlatLayout _MeshLayout "},
    {"_codecs", " encode "},
    {"builtins", " bytearray "},
};

bool sd_is_safe_opcode(uint8_t opcode)
{
    static const uint8_t safe[] = {
        OP_PROTO,           OP_STOP,        OP_MARK,        OP_NONE,
        OP_NEWTRUE,         OP_NEWFALSE,    OP_BININT1,     OP_BININT2,
        OP_BININT,          OP_LONG1,       OP_BINFLOAT,    OP_BINUNICODE,
        OP_SHORT_BINSTRING, OP_EMPTY_TUPLE, OP_TUPLE,       OP_TUPLE1,
        OP_TUPLE2,          OP_TUPLE3,      OP_EMPTY_LIST,  OP_APPEND,
        OP_APPENDS,         OP_EMPTY_DICT,  OP_SETITEM,     OP_SETITEMS,
        OP_EMPTY_SET,       OP_BINPUT,      OP_LONG_BINPUT, OP_BINGET,
        OP_LONG_BINGET,     OP_GLOBAL,      OP_REDUCE,      OP_NEWOBJ,
        OP_BUILD,           OP_BINPERSID};
    return memchr(safe, opcode, sizeof safe) != NULL;
}

const char *sd_unsafe_format(sd_format format)
{
    return format == SD_FORMAT_LEGACY ? "since PyTorch 2.16, weights_only refuses the legacy format"
                                      : NULL;
}

static const struct known_call *look_up(const sd_node *callee)
{
    static const struct known_call unknown;
    for (size_t i = 0; sd_is(callee, SD_NODE_GLOBAL) && i < SD_COUNT_OF(calls); i++) {
        if (sd_text_equal(*callee->name, calls[i].name) &&
            sd_text_is(sd_python3_module(*callee->module), calls[i].module))
            return &calls[i];
    }
    return &unknown;
}

sd_call_kind sd_callee_kind(const sd_node *callee)
{
    return look_up(callee)->kind;
}

sd_call sd_call_of(const sd_node *node)
{
    if (!sd_is(node, SD_NODE_OBJECT))
        return (sd_call){0};
    const struct known_call *known = look_up(node->object->callee);
    if (known->kind != SD_CALL_SUBCLASS)
        return (sd_call){known->kind, node->object->callee, node->object->args, false,
                         known->device_argument};
    known = look_up(sd_argument(node, 0));
    return (sd_call){known->kind, sd_argument(node, 0), sd_argument(node, 2), true,
                     known->device_argument};
}

bool sd_is_rebuilder_call(const sd_node *node)
{
    sd_call call = sd_call_of(node);
    return call.in_subclass ||
           (sd_is(call.callee, SD_NODE_GLOBAL) && sd_text_is(*call.callee->module, UTILS));
}

/* It is a string, torch.device(type) or torch.device(type, index). */
sd_text sd_call_device(sd_call call, char room[SD_TAG_SIZE])
{
    const sd_node *device = call.device_argument ? sd_item(call.args, call.device_argument) : NULL;
    const sd_node *type =
        sd_is_object_of(device, "torch", "device") ? sd_argument(device, 0) : device;
    const sd_node *index = sd_argument(device, 1);
    if (!sd_is_string(type))
        return (sd_text){0};
    if (!sd_is(index, SD_NODE_INT))
        return type->text;
    snprintf(room, SD_TAG_SIZE, "%.40s:%d", type->text.data, (int)index->integer);
    return sd_text_of(room);
}

sd_node *sd_make_callee(sd_graph *graph, sd_call_kind kind)
{
    for (size_t i = 0; i < SD_COUNT_OF(calls); i++) {
        if (calls[i].kind == kind)
            return sd_make_global(graph, calls[i].module, calls[i].name.data);
    }
    return NULL;
}

bool sd_names_rebuilder(sd_text head)
{
    static const char start[] = "c" UTILS "\n_rebuild_";
    return memmem(head.data, head.size, start, sizeof start - 1) != NULL;
}

static bool has_word(const char *words, sd_text word)
{
    for (const char *at = words + 1; *at; at = strchr(at, ' ') + 1) {
        if (sd_text_equal((sd_text){at, strcspn(at, " ")}, word))
            return true;
    }
    return false;
}

bool sd_is_safe_global(const sd_node *global)
{
    for (size_t i = 0; i < SD_COUNT_OF(other_safe_globals); i++) {
        if (sd_text_is(sd_python3_module(*global->module), other_safe_globals[i].module) &&
            has_word(other_safe_globals[i].names, *global->name))
            return true;
    }
    return look_up(global)->safe;
}

bool sd_is_reconstructed(const sd_node *node)
{
    return sd_is_object_of(node, "copyreg", "_reconstructor") && sd_argument(node, 2);
}

const sd_node *sd_class_of(const sd_node *node)
{
    if (!sd_is(node, SD_NODE_OBJECT))
        return NULL;
    const sd_node *class = sd_is_reconstructed(node)   ? sd_argument(node, 0)
                           : sd_is_subclass_call(node) ? sd_argument(node, 1)
                                                       : node->object->callee;
    /* The legacy format names a module's class as ("module", class, file, source). */
    if (sd_is(class, SD_NODE_PERSISTENT) && !class->storage_use)
        class = sd_item(class->persistent_id, 1);
    return class;
}

sd_dtype sd_dtype_of_node(const sd_node *node)
{
    bool in_torch = sd_is(node, SD_NODE_GLOBAL) && sd_text_is(*node->module, "torch");
    return in_torch ? sd_dtype_named(*node->name) : SD_DTYPE_NONE;
}

sd_dtype sd_dtype_of_class_node(const sd_node *node, const char *suffix)
{
    bool in_torch = sd_is(node, SD_NODE_GLOBAL) &&
                    (sd_text_is(*node->module, "torch") || sd_text_is(*node->module, "torch.cuda"));
    return in_torch ? sd_dtype_of_class(*node->name, suffix) : SD_DTYPE_NONE;
}

bool sd_read_size(int64_t numbers[SD_MAX_RANK], size_t *rank, const sd_node *node)
{
    if (sd_is_object_of(node, "torch", "Size"))
        node = sd_argument(node, 0);
    if (!sd_is_sequence(node) || node->count > SD_MAX_RANK)
        return false;
    *rank = node->count;
    for (size_t d = 0; d < node->count; d++) {
        if (!sd_is(node->items[d], SD_NODE_INT))
            return false;
        numbers[d] = node->items[d]->integer;
    }
    return true;
}
