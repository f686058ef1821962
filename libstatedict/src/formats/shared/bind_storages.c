#include "formats/shared/storage_ids.h"
#include "torch/calls.h"
#include "torch/recognize.h"

enum { LONGEST_NAME = 1024 };

static bool is_untyped_class(const sd_node *class)
{
    return sd_is_global(class, "torch.storage", "UntypedStorage") ||
           sd_is_global(class, "torch.storage", "_UntypedStorage") ||
           sd_is_global(class, "torch", "UntypedStorage");
}

static bool count_to_bytes(const sd_node *count, sd_dtype class_dtype, uint64_t *size)
{
    int64_t width = class_dtype ? (int64_t)sd_dtype_size(class_dtype) : 1;
    int64_t bytes;
    if (!sd_is(count, SD_NODE_INT) || count->integer < 0 ||
        __builtin_mul_overflow(count->integer, width, &bytes))
        return false;
    *size = (uint64_t)bytes;
    return true;
}

/* Each function below says what is wrong with the id, or returns NULL. */

static const char *read_part(sd_storage_use *use, const sd_node *view)
{
    if (!view || view->kind == SD_NODE_NONE)
        return NULL;
    uint64_t whole = use->size;
    bool inside = count_to_bytes(sd_item(view, 1), use->class_dtype, &use->offset) &&
                  count_to_bytes(sd_item(view, 2), use->class_dtype, &use->size) &&
                  use->offset <= whole && use->size <= whole - use->offset;
    return inside ? NULL : "names a part that lies outside its storage";
}

static const char *read_id(sd_storage_use *use, const sd_node *id)
{
    const sd_node *class = sd_item(id, 1);
    if (!sd_is_text(sd_item(id, 0), "storage") || !sd_is_string(sd_item(id, 2)) ||
        !sd_is_string(sd_item(id, 3)))
        return "is not one that torch.save writes";
    /* Any number of ids may share these two, and each use is looked at. */
    if (id->items[2]->text.size > LONGEST_NAME || id->items[3]->text.size > LONGEST_NAME)
        return "has a key or device that is far too long";
    use->class_dtype = sd_dtype_of_class_node(class, "Storage");
    if (!use->class_dtype && !is_untyped_class(class))
        return "has a storage class that this version does not know";
    if (!count_to_bytes(sd_item(id, 4), use->class_dtype, &use->size))
        return "has a size that is negative or overflows";
    return NULL;
}

static const char *join_storage(sd_storage_use *use, sd_storage *storage)
{
    use->storage = storage;
    if (storage->size != use->size)
        return "gives its storage a second size";
    /* torch.load keeps the first class, unless there are no bytes to share. */
    if (storage->size > 0 && use->class_dtype && storage->class_dtype)
        use->class_dtype = storage->class_dtype;
    return NULL;
}

/* torch.load takes a module's id for the class in it, and so does a conversion. If that is one of
 * PyTorch's own globals and no module, its calls must be judged now as they would be then. */
static void expose_false_module(sd_node *node, const sd_node *class)
{
    if (!sd_is(class, SD_NODE_GLOBAL) ||
        (sd_callee_kind(class) == SD_CALL_UNKNOWN && !sd_is_safe_global(class)))
        return;
    uint32_t id = node->id;
    *node = *class;
    node->id = id;
}

/* SD_ABSENT unless the key is a number as Python prints it. */
static size_t number_of(sd_text key)
{
    uint64_t number;
    return sd_text_to_number(key, &number) && (key.data[0] != '0' || key.size == 1) ? number
                                                                                    : SD_ABSENT;
}

size_t sd_find_storage(const sd_storage_keys *keys, sd_text key)
{
    size_t number = number_of(key);
    return number < keys->numbered ? keys->first + number : sd_map_get(&keys->others, key);
}

static bool add_key(sd_storage_keys *keys, sd_text key, size_t index)
{
    if (keys->numbered == 0)
        keys->first = index;
    if (number_of(key) != keys->numbered || index != keys->first + keys->numbered)
        return sd_map_put(&keys->others, key, index) != NULL;
    keys->numbered++;
    return true;
}

static sd_status bind(sd_checkpoint *checkpoint, sd_node *node, sd_storage_keys *keys,
                      const char *name, sd_error *err)
{
    const sd_node *id = node->persistent_id;
    if (sd_is_text(sd_item(id, 0), "module") && sd_item(id, 1)) {
        expose_false_module(node, id->items[1]);
        return SD_OK;
    }
    sd_storage_use use = {0};
    const char *fault = read_id(&use, id);
    if (!fault) {
        sd_text key = id->items[2]->text;
        size_t index = sd_find_storage(keys, key);
        if (index == SD_ABSENT) {
            index = checkpoint->storages.count;
            if (!add_key(keys, key, index) ||
                !sd_checkpoint_add_storage(checkpoint, use.size, id->items[3]->text,
                                           use.class_dtype))
                return sd_fail_memory(err);
        }
        fault = join_storage(&use, checkpoint->storages.items[index]);
        use.storage->key = key;
    }
    if (!fault)
        fault = read_part(&use, sd_item(id, 5));
    if (fault) {
        char text[200];
        return sd_fail_damaged(err, name, "the reference %s %s",
                               sd_value_describe(id, text, sizeof text), fault);
    }
    node->storage_use = sd_arena_copy(&checkpoint->graph.arena, &use, sizeof use);
    return node->storage_use ? SD_OK : sd_fail_memory(err);
}

sd_status sd_bind_storages(sd_checkpoint *checkpoint, size_t first_pending, sd_storage_keys *keys,
                           const char *name, sd_error *err)
{
    const sd_nodes *pending = &checkpoint->graph.pending;
    sd_status status = SD_OK;
    for (size_t i = first_pending; i < pending->count && status == SD_OK; i++) {
        if (pending->items[i]->kind == SD_NODE_PERSISTENT)
            status = bind(checkpoint, pending->items[i], keys, name, err);
    }
    return status;
}
