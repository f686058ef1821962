#include "torch/calls.h"

#include "base/memory.h"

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
} safe[] = {
    {"collections", " Counter OrderedDict "},
    {"torch._utils",
     " _rebuild_device_tensor_from_cpu_tensor _rebuild_device_tensor_from_numpy "
     "_rebuild_meta_tensor_no_storage _rebuild_parameter "
     "_rebuild_parameter_with_state _rebuild_qtensor _rebuild_sparse_tensor _rebuild_tensor "
     "_rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_wrapper_subclass "},
    {"torch", TYPED_CLASSES
     "QInt32Storage QInt8Storage QUInt2x4Storage QUInt4x2Storage QUInt8Storage Size Tensor device "
     "bcomplex32 bfloat16 bits16 bits1x8 bits2x4 bits4x2 bits8 bool complex128 complex32 complex64 "
     "float16 float32 float4_e2m1fn_x2 float64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 "
     "float8_e5m2fnuz float8_e5m3fnu float8_e8m0fnu "
     "int1 int16 int2 int3 int32 int4 int5 int6 int64 int7 int8 "
     "qint32 qint8 quint2x4 quint4x2 quint8 uint1 uint16 uint2 uint3 uint32 uint4 uint5 uint6 "
     "uint64 uint7 uint8 per_channel_affine per_channel_affine_float_qparams "
     "per_channel_symmetric per_tensor_affine per_tensor_symmetric "},
    {"torch.cuda", TYPED_CLASSES},
    {"torch.sparse", SPARSE_TENSORS},
    {"torch.cuda.sparse", SPARSE_TENSORS},
    {"torch._tensor", " _rebuild_from_type_v2 "},
    {"torch.nn.parameter", " Parameter "},
    {"torch.serialization", " _get_layout "},
    {"torch.storage", " TypedStorage UntypedStorage "},
    {"torch.distributed._mesh_layout", " _FlatLayout _MeshLayout "},
    {"_codecs", " encode "},
    {"builtins", " bytearray complex set "},
};

void sd_modernize_global(sd_text *module, sd_text *name)
{
    static const char *const renamed[][2] = {
        {"long", "int"}, {"unicode", "str"}, {"xrange", "range"}, {"StandardError", "Exception"}};
    if (sd_text_is(*module, "copy_reg"))
        *module = sd_text_of("copyreg");
    if (!sd_text_is(*module, "__builtin__") && !sd_text_is(*module, "exceptions"))
        return;
    *module = sd_text_of("builtins");
    for (size_t i = 0; i < SD_COUNT_OF(renamed); i++) {
        if (sd_text_is(*name, renamed[i][0]))
            *name = sd_text_of(renamed[i][1]);
    }
}

static bool has_word(const char *words, sd_text word)
{
    for (const char *at = words + 1; *at; at = strchr(at, ' ') + 1) {
        if (sd_text_equal((sd_text){at, strcspn(at, " ")}, word))
            return true;
    }
    return false;
}

bool sd_is_safe_global(sd_text module, sd_text name)
{
    for (size_t i = 0; i < SD_COUNT_OF(safe); i++) {
        if (sd_text_is(module, safe[i].module))
            return has_word(safe[i].names, name);
    }
    return false;
}
