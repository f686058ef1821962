/* The files from which PyTorch can replay a run. */
#include "os/os.h"
#include "replica/run.h"
#include "replica/seeded.h"
#include "tensor/tensor.h"

#include <statedict/dict.h>

#include <errno.h>
#include <limits.h>
#include <stdio.h>

/* A process writes the files of its replicas; that of replica 0 also these two. */
enum { INITIAL, BATCHES, FIRST_REPLICA };

static size_t first_file(const sd_run *run)
{
    return run->local->index == 0 ? INITIAL : FIRST_REPLICA;
}

static sd_status name_file(const sd_run *run, size_t file, char path[PATH_MAX], sd_error *err)
{
    const char *folder = run->options.dump;
    const char *slash = sd_text_ends(sd_text_of(folder), "/") ? "" : "/";
    int length = file < FIRST_REPLICA ? snprintf(path, PATH_MAX, "%s%s%s.pt", folder, slash,
                                                 file == INITIAL ? "initial" : "batches")
                                      : snprintf(path, PATH_MAX, "%s%sreplica%zu.pt", folder, slash,
                                                 run->local[file - FIRST_REPLICA].index);
    return length < PATH_MAX ? SD_OK : sd_fail_system(err, folder, "write", ENAMETOOLONG);
}

static sd_status make_folders(char *path, sd_error *err)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        int code = sd_os_make_folder(path);
        sd_file_kind kind = sd_os_stat(path).kind;
        if (kind != SD_FILE_UNKNOWN)
            code = kind == SD_FILE_FOLDER ? 0 : ENOTDIR;
        if (code)
            return sd_fail_system(err, path, "make the folder", code);
        *slash = '/';
    }
    return SD_OK;
}

sd_status sd_dump_prepare(const sd_run *run, sd_error *err)
{
    char path[PATH_MAX];
    if (!run->options.dump[0])
        return sd_fail(err, SD_ERR_ARGUMENT, "the name of the dump's folder is empty");
    sd_checkpoint *empty;
    sd_save_options trial = {sizeof trial, .replace = run->options.replace, .dry_run = true};
    sd_status status = sd_checkpoint_new(&empty, err);
    for (size_t i = first_file(run); status == SD_OK && i < FIRST_REPLICA + run->local_count; i++) {
        status = name_file(run, i, path, err);
        if (status == SD_OK)
            status = make_folders(path, err);
        if (status == SD_OK)
            status = sd_checkpoint_save(empty, path, &trial, err);
    }
    sd_checkpoint_free(empty);
    return status;
}

static sd_status add_tensor(sd_dict *dict, const char *key, const sd_network_entry *entry,
                            const void *data, const char *device, sd_error *err)
{
    sd_storage_options options = {sizeof options, .device = device};
    size_t size = sd_network_entry_count(entry) * sd_dtype_size(entry->dtype);
    sd_storage *storage;
    sd_tensor *tensor = NULL;
    sd_status status = sd_storage_copy(&storage, data, size, &options, err);
    if (status == SD_OK)
        status =
            sd_tensor_new(&tensor, storage, entry->dtype, entry->rank, entry->shape, NULL, err);
    if (status == SD_OK)
        status = sd_dict_set(dict, key, tensor, err);
    sd_tensor_free(tensor);
    sd_storage_free(storage);
    return status;
}

/* With settings, stores the gradients that they train; otherwise the state dict. Keys get their
 * prefix if there is a device. */
static sd_status set_dict(sd_checkpoint *file, const char *path, const sd_state *state,
                          const sd_training_settings *settings, const char *device, sd_error *err)
{
    sd_dict *dict;
    sd_status status = sd_dict_new(&dict, err);
    for (size_t i = 0; status == SD_OK && i < SD_NETWORK_ENTRIES; i++) {
        const sd_network_entry *entry = &sd_network_entries[i];
        const char *base = settings              ? (const char *)&state->gradients
                           : entry->is_parameter ? (const char *)&state->parameters
                                                 : (const char *)&state->buffers;
        if (!settings || sd_is_trained(settings, i))
            status = add_tensor(dict, device ? entry->key : sd_bare_key(entry), entry,
                                base + entry->offset, device, err);
    }
    if (status == SD_OK)
        status =
            sd_checkpoint_set_value(file, path, sd_checkpoint_root(sd_dict_checkpoint(dict)), err);
    sd_dict_free(dict);
    return status;
}

static sd_status fill_initial(const sd_run *run, sd_checkpoint *file, sd_error *err)
{
    sd_state *state = malloc(sizeof *state);
    if (!state)
        return sd_fail_memory(err);
    sd_seeded_state(state, run->options.seed);
    sd_status status = set_dict(file, "", state, NULL, NULL, err);
    free(state);
    return status;
}

/* The batches of a long run need not fit in memory: they are made again as they are written. */
typedef struct batch_bytes {
    sd_bytes bytes;
    const sd_run *run;
    size_t field; /* in sd_training_batch */
    size_t field_size;
} batch_bytes;

static sd_status read_batches(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size,
                              sd_error *err)
{
    (void)err;
    const batch_bytes *self = (const batch_bytes *)cursor->bytes;
    sd_training_batch batch;
    for (size_t done = 0, part; done < size; done += part) {
        uint64_t slice = (offset + done) / self->field_size;
        size_t within = (offset + done) % self->field_size;
        part = sd_min(size - done, self->field_size - within);
        sd_seeded_batch(&batch, self->run->options.seed, 1 + slice / self->run->count,
                        slice % self->run->count);
        memcpy((char *)buffer + done, (char *)&batch + self->field + within, part);
    }
    return SD_OK;
}

static sd_status set_batches(const sd_run *run, sd_checkpoint *file, bool labels, sd_error *err)
{
    static const sd_bytes_ops ops = {.read = read_batches};
    size_t field_size = labels ? SD_ROWS * sizeof(int64_t) : offsetof(sd_training_batch, labels);
    batch_bytes *bytes = (batch_bytes *)sd_bytes_new(sizeof *bytes, &ops, NULL,
                                                     run->options.steps * run->count * field_size);
    if (!bytes)
        return sd_fail_memory(err);
    bytes->run = run;
    bytes->field = labels ? offsetof(sd_training_batch, labels) : 0;
    bytes->field_size = field_size;
    int64_t shape[] = {(int64_t)run->options.steps, (int64_t)run->count * SD_ROWS, SD_INPUTS};
    sd_storage *storage;
    sd_tensor *tensor = NULL;
    sd_status status = sd_storage_from_bytes(&storage, &bytes->bytes, NULL, err);
    if (status == SD_OK)
        status = sd_tensor_new(&tensor, storage, labels ? SD_INT64 : SD_FLOAT32, labels ? 2 : 3,
                               shape, NULL, err);
    if (status == SD_OK)
        status = sd_checkpoint_set_tensor(file, labels ? "y" : "x", tensor, err);
    sd_tensor_free(tensor);
    sd_storage_free(storage);
    return status;
}

static sd_status fill_replica(const sd_run *run, const sd_replica *replica, sd_checkpoint *file,
                              sd_error *err)
{
    const sd_state *state = &replica->seen->state;
    const char *device = replica->model.queue.device.name;
    sd_status status = set_dict(file, "state_dict", state, NULL, device, err);
    if (status == SD_OK)
        status = set_dict(file, "grads", state, &run->settings, device, err);
    if (status == SD_OK)
        status = sd_checkpoint_set_int(file, "step", (int64_t)run->options.steps, err);
    return status == SD_OK ? sd_checkpoint_set_bool(file, "training", true, err) : status;
}

static sd_status fill_file(const sd_run *run, size_t index, sd_checkpoint *file, sd_error *err)
{
    if (index == INITIAL)
        return fill_initial(run, file, err);
    if (index >= FIRST_REPLICA)
        return fill_replica(run, &run->local[index - FIRST_REPLICA], file, err);
    sd_status status = set_batches(run, file, false, err);
    return status == SD_OK ? set_batches(run, file, true, err) : status;
}

sd_status sd_dump(const sd_run *run, sd_error *err)
{
    sd_save_options options = {sizeof options, .replace = run->options.replace};
    sd_status status = SD_OK;
    for (size_t i = first_file(run); status == SD_OK && i < FIRST_REPLICA + run->local_count; i++) {
        char path[PATH_MAX];
        sd_checkpoint *file;
        status = sd_checkpoint_new(&file, err);
        if (status == SD_OK)
            status = name_file(run, i, path, err);
        if (status == SD_OK)
            status = fill_file(run, i, file, err);
        if (status == SD_OK)
            status = sd_checkpoint_save(file, path, &options, err);
        sd_checkpoint_free(file);
    }
    return status;
}
