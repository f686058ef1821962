/* The values in a checkpoint, and the paths that lead to them.
 *
 * A value is lent by its checkpoint and lives as long as it does. Every getter here accepts a
 * NULL value, so look-ups can be chained and checked once:
 *
 *     int64_t epoch;
 *     if (sd_value_int(sd_value_find(sd_checkpoint_root(checkpoint), "epoch"), &epoch)) ... */
#ifndef STATEDICT_VALUE_H
#define STATEDICT_VALUE_H

#include <statedict/tensor.h>

SD_BEGIN_DECLS

typedef struct sd_value sd_value;
typedef struct sd_path sd_path;

typedef enum sd_kind {
    SD_KIND_ABSENT = 0, /* of a NULL value */
    SD_KIND_NONE = 1,
    SD_KIND_BOOL = 2,
    SD_KIND_INT = 3,   /* numpy integers too */
    SD_KIND_FLOAT = 4, /* numpy floats too */
    SD_KIND_STRING = 5,
    SD_KIND_BYTES = 6,
    SD_KIND_TENSOR = 7,
    SD_KIND_LIST = 8,
    SD_KIND_TUPLE = 9,
    SD_KIND_SET = 10,
    SD_KIND_DICT = 11,   /* of any class */
    SD_KIND_MODULE = 12, /* a whole pickled model; its members are its state_dict() */
    SD_KIND_OBJECT = 13  /* anything else; its members are its attributes or arguments */
} sd_kind;

SD_API sd_kind sd_value_kind(const sd_value *value);

/* Each is false, and leaves *result alone, if the value is of another kind or does not fit.
 * sd_value_float() also takes an integer. */
SD_API bool sd_value_bool(const sd_value *value, bool *result);
SD_API bool sd_value_int(const sd_value *value, int64_t *result);
SD_API bool sd_value_float(const sd_value *value, double *result);

/* The text of a string or the content of bytes, followed by a NUL; NULL for other kinds. It comes
 * from the file as it is: it may hold NULs, control characters and invalid UTF-8. size may be
 * NULL. */
SD_API const char *sd_value_string(const sd_value *value, size_t *size);

/* Bytes and numpy arrays of a MiB or more stay in the file until they are asked for, and then in
 * memory until the checkpoint is freed. sd_value_string() gives NULL if reading them fails. This
 * reads them beforehand, to say why. It does nothing for other values. */
SD_API sd_status sd_value_load(const sd_value *value, sd_error *err);

/* NULL for other kinds. */
SD_API const sd_tensor *sd_value_tensor(const sd_value *value);

/* A wrapper subclass, such as a DTensor or one of torchao's quantized tensors. It has no data of
 * its own, so its kind is SD_KIND_OBJECT, and the tensors that are stored for it are its members.
 */
typedef struct sd_subclass {
    const char *class_name; /* safe to print */
    sd_dtype dtype;         /* this and the rest are as the pickle states them */
    size_t rank;
    const int64_t *shape;
    uint64_t count;
    const char *device;
    bool is_slice; /* its members are only one rank's share of it */
} sd_subclass;

/* NULL for other values. */
SD_API const sd_subclass *sd_value_subclass(const sd_value *value);

/* The piece that one rank holds of a DTensor or ShardedTensor; NULL for other values, and if the
 * rank holds none or several. */
SD_API const sd_tensor *sd_value_local_tensor(const sd_value *value);

/* The members of a container, in file order. Past the end, both getters give NULL; so does
 * sd_value_key() where members have positions instead of keys.
 *
 * A dict's attributes other than _metadata come after its entries. They are listed and compared,
 * and a JSON listing shows them like keys. But as in PyTorch they are not keys of a state dict:
 * renaming and fitting skip them, and converting leaves them out. */
SD_API size_t sd_value_count(const sd_value *value);
SD_API const sd_value *sd_value_at(const sd_value *value, size_t index);
SD_API const sd_value *sd_value_key(const sd_value *value, size_t index);

/* The member with this string key, or NULL. The search is linear, unlike sd_dict_find(). */
SD_API const sd_value *sd_value_find(const sd_value *value, const char *key);

/* Writes a line in the manner of Python's repr(), safe to print, ending in "..." if it does not
 * fit in capacity bytes. Returns buffer. */
SD_API const char *sd_value_describe(const sd_value *value, char *buffer, size_t capacity);

/* Writes the Python class of a module or object, such as "argparse.Namespace", in the same way.
 * It is empty for values that the pickle gives without naming a class. */
SD_API const char *sd_value_class(const sd_value *value, char *buffer, size_t capacity);

/* Writes the value as a listing's JSON has it, in ASCII: None, booleans, numbers and strings as
 * themselves, and anything else as a string that describes it. Like snprintf(), it returns the
 * length of the whole result, which is 0 only if memory ran out. */
SD_API size_t sd_value_json(const sd_value *value, char *buffer, size_t capacity);

/* The _metadata of a state dict, which is a dict from module paths to their versions; else NULL. */
SD_API const sd_value *sd_value_metadata(const sd_value *value);

/* Makes a tensor from a copy of a numpy array, which sd_tensor_free() frees. SD_ERR_UNSUPPORTED for
 * any other value, and for an array that is big-endian or does not hold numbers. */
SD_API sd_status sd_value_array(sd_tensor **out, const sd_value *value, sd_error *err);

/* A storage that is a value in its own right, seen as a flat tensor; NULL for other values. */
SD_API const sd_tensor *sd_value_storage(const sd_value *value);

/* The functions above hide how a value was pickled. The next four show it, for a program that
 * makes the objects again.
 *
 * This one names the built-in type of a value that the pickle gives directly, such as "str",
 * "bytearray" or "frozenset". It is NULL for a global, and for a value that a call makes. */
SD_API const char *sd_value_type(const sd_value *value);

/* The bytes of an integer that is too large for sd_value_int(), in two's complement and
 * little-endian. NULL for other values. */
SD_API const void *sd_value_big_int(const sd_value *value, size_t *size);

/* False unless the value is a class, function or constant that the pickle names. The texts are the
 * names that Python 3 uses, and are not safe to print. */
SD_API bool sd_value_global(const sd_value *value, const char **module, const char **name);

typedef enum sd_object_part {
    SD_OBJECT_CLASS = 1,        /* a global, unless the pickle works it out */
    SD_OBJECT_CALLEE = 2,       /* what is called to make the object; NULL if its __new__ is */
    SD_OBJECT_ARGUMENTS = 3,    /* a tuple */
    SD_OBJECT_KEYWORDS = 4,     /* a dict */
    SD_OBJECT_ITEMS = 5,        /* a list of what is appended to it */
    SD_OBJECT_ENTRIES = 6,      /* a dict of what is set in it */
    SD_OBJECT_STATE = 7,        /* usually a dict of its attributes, also for a tensor */
    SD_OBJECT_LATER_STATES = 8, /* a list, if the state is set again */
    SD_OBJECT_EFFECTS = 9       /* a list of calls that change it afterwards, as dill makes them */
} sd_object_part;

/* A part of a value that a call makes, as __reduce__() gave it. NULL if it has no such part. A
 * plain tensor and large bytes may have none, since their own getters say all. */
SD_API const sd_value *sd_value_part(const sd_value *value, sd_object_part part);

/* A path is a chain of keys and positions. The root's path is NULL, of length 0. */
SD_API size_t sd_path_length(const sd_path *path);
SD_API const sd_path *sd_path_parent(const sd_path *path);

/* The last step: a dict's key, an attribute's name, or a position as an integer. */
SD_API const sd_value *sd_path_key(const sd_path *path);

/* Writes the steps joined by "/", as selections are spelled, safe to print. Like snprintf(), it
 * returns the length of the whole result. */
SD_API size_t sd_path_text(const sd_path *path, char *buffer, size_t capacity);

/* How many bytes at the start of that text name the layer. The rest, after one separator, says what
 * kind of tensor it is. A layer ends with the key's first number, as in "model/blocks.3" of
 * "model/blocks.3.attn.bias". Without a number it is the module, as "fc" is of "fc.bias". */
SD_API size_t sd_path_layer_size(const sd_path *path);

SD_END_DECLS

#endif
