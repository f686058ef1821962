/* The functions and classes that PyTorch's pickles name, and what torch.load allows of them by
 * default, with weights_only=True. calls.c holds all that changes with a release of PyTorch. */
#ifndef SD_TORCH_CALLS_H
#define SD_TORCH_CALLS_H

#include "checkpoint/roles.h"

#include <statedict/checkpoint.h>

typedef enum sd_call_kind {
    SD_CALL_UNKNOWN,
    SD_CALL_TENSOR_V1, /* this and the next three start with (storage, offset, shape, strides) */
    SD_CALL_TENSOR_V2,
    SD_CALL_TENSOR_V3,
    SD_CALL_QUANTIZED,
    SD_CALL_META,
    SD_CALL_SPARSE,
    SD_CALL_NESTED,
    SD_CALL_JAGGED,
    SD_CALL_MOVED_TENSOR, /* this and the next serve devices without storages, such as xla */
    SD_CALL_MOVED_ARRAY,
    SD_CALL_WRAPPER_SUBCLASS,
    SD_CALL_PARAMETER,
    SD_CALL_PARAMETER_WITH_STATE,
    SD_CALL_PARAMETER_CLASS, /* the oldest files make the class itself */
    SD_CALL_SUBCLASS,        /* (rebuilder, class, its arguments, attributes) */
    SD_CALL_LAYOUT,
    SD_CALL_VALUE,   /* makes a plain value, such as a torch.Size */
    SD_CALL_QSCHEME, /* is named, and never called */
} sd_call_kind;

/* An object as the call that makes it. For a subclass, or a tensor with attributes, that is the
 * rebuilder which its own call names. Any other node gives a zeroed one. */
typedef struct sd_call {
    sd_call_kind kind;
    sd_node *callee;
    sd_node *args;
    bool in_subclass;
    size_t device_argument; /* its position; 0 if the call takes none */
} sd_call;

sd_call sd_call_of(const sd_node *node);

/* The kind of a global; SD_CALL_UNKNOWN for any other node. */
sd_call_kind sd_callee_kind(const sd_node *callee);

static inline bool sd_is_subclass_call(const sd_node *node)
{
    return sd_call_of(node).in_subclass;
}

static inline bool sd_is_parameter_call(sd_call call)
{
    return !call.in_subclass && call.kind >= SD_CALL_PARAMETER &&
           call.kind <= SD_CALL_PARAMETER_CLASS;
}

/* Whether the node calls one of PyTorch's rebuilders, even one that this version does not know. */
bool sd_is_rebuilder_call(const sd_node *node);

/* The tag of the device that a call takes as an argument, which may be written in room. NULL data
 * if it takes none. */
enum { SD_TAG_SIZE = 80 };
sd_text sd_call_device(sd_call call, char room[SD_TAG_SIZE]);

/* The global that this library writes for a kind of call. NULL if memory ran out. */
sd_node *sd_make_callee(sd_graph *graph, sd_call_kind kind);

/* Whether the start of a pickle of protocol 0 or 1 names a rebuilder. */
bool sd_names_rebuilder(sd_text head);

/* What torch.load allows after nothing but "import torch". */
bool sd_is_safe_global(const sd_node *global);
bool sd_is_safe_opcode(uint8_t opcode);
/* Why it refuses a single file in this format; NULL if it does not, or has no special reason. */
const char *sd_unsafe_format(sd_format format);

/* Protocols 0 and 1 have no NEWOBJ, and say copyreg._reconstructor(class, base, value). */
bool sd_is_reconstructed(const sd_node *node);

/* The class of an object, which need not be its callee. For other nodes, NULL. */
const sd_node *sd_class_of(const sd_node *node);

/* The dtype that a global such as torch.float32 names; SD_DTYPE_NONE for anything else. */
sd_dtype sd_dtype_of_node(const sd_node *node);

/* The dtype of a class such as torch.FloatStorage or torch.cuda.FloatTensor, given its suffix. */
sd_dtype sd_dtype_of_class_node(const sd_node *node, const char *suffix);

/* Reads a torch.Size, or a list or tuple of integers. False if the node is none. */
bool sd_read_size(int64_t numbers[SD_MAX_RANK], size_t *rank, const sd_node *node);

/* An object that is a dict even while nothing is set in it. */
static inline bool sd_is_dict_class(const sd_node *node)
{
    return sd_is_object_of(node, "collections", "OrderedDict") ||
           sd_is_object_of(node, "collections", "defaultdict");
}

#endif
