/* Writes one data file, as a single rank would; any number of ranks can load their parts of it. The
 * data file takes a free name, so the commit of the metadata alone turns an old checkpoint into the
 * new one. */
#include "formats/dcp/items.h"
#include "formats/save/inputs.h"
#include "formats/shared/storage_ids.h"
#include "formats/torch_zip/torch_zip.h"
#include "io/lock_file.h"
#include "pickle/pickle.h"
#include "tensor/lazy/converted.h"
#include "torch/synthesize.h"
#include "view/import.h"

#include <stdio.h>

typedef struct writer {
    sd_saving *saving;
    sd_dcp_items items;
    char *data_path;
    sd_output data;
    sd_output metadata;
    sd_error *err;
} writer;

static sd_status write_item(writer *w, sd_sink *sink, sd_dcp_item *item)
{
    const sd_checkpoint *whole = w->saving->checkpoint;
    const sd_tensor *tensor = sd_node_tensor(item->value);
    sd_checkpoint *part;
    sd_status status = sd_checkpoint_create(&part, whole->name, &whole->options, w->err);
    if (status != SD_OK)
        return status;
    part->protocol = tensor ? 2 : sd_protocol_to_write(whole);
    part->graph.unwritable = !tensor && whole->graph.unwritable;
    if (tensor) {
        sd_bytes *bytes = sd_convert_bytes(tensor, tensor->dtype);
        part->root = bytes ? sd_make_tensor_on(part, tensor, bytes) : NULL;
        sd_bytes_release(bytes);
        status = part->root ? SD_OK : sd_fail_memory(w->err);
    } else {
        status = sd_import(&part->root, part, item->value, w->err);
    }
    item->offset = sink->position;
    if (status == SD_OK)
        status = sd_torch_zip_append(sink, &(sd_saving){.checkpoint = part}, w->err);
    item->size = sink->position - item->offset;
    sd_checkpoint_free(part);
    return status;
}

static sd_status write_data(writer *w)
{
    for (unsigned number = 0; !w->data_path || !sd_os_lstat(w->data_path).error; number++) {
        char name[32];
        snprintf(name, sizeof name, "__0_%u.distcp", number);
        free(w->data_path);
        if (!(w->data_path = sd_path_beside(w->saving->path, name)))
            return sd_fail_memory(w->err);
    }
    sd_status status = sd_output_open(&w->data, w->data_path, false, w->err);
    if (status != SD_OK)
        return status;
    w->saving->work.total = w->items.data_size;
    sd_sink sink = sd_sink_start(w->data.fd, w->data_path, &w->saving->work, w->err);
    for (size_t i = 0; i < w->items.list.count && sink.status == SD_OK; i++)
        sd_sink_fail(&sink, write_item(w, &sink, &w->items.list.items[i]));
    status = sd_sink_finish(&sink);
    return status == SD_OK ? sd_checkpoint_check_unchanged(w->saving->checkpoint, w->err) : status;
}

static sd_status write_metadata(writer *w)
{
    const char *path = w->saving->path;
    sd_buffer text = {0};
    const sd_node *root = sd_dcp_make_metadata(&w->items, sd_base_name(w->data_path));
    sd_status status = root ? sd_pickle_write(&(sd_pickle_target){&text, path, .protocol = 2},
                                              &w->items.graph, root, w->err)
                            : sd_fail_memory(w->err);
    if (status == SD_OK)
        status = sd_output_open(&w->metadata, path, w->saving->options.replace, w->err);
    int code = status == SD_OK ? sd_os_write_at(w->metadata.fd, 0, text.data, text.size) : 0;
    sd_buffer_free(&text);
    return code ? sd_fail_system(w->err, path, "write", code) : status;
}

static void remove_old_files(const writer *w, const sd_inputs *inputs)
{
    char *folder = sd_folder_of(w->saving->path);
    sd_folder_list files = {0};
    if (folder)
        sd_os_list(&files, folder);
    for (size_t i = 0; i < files.count; i++) {
        const char *name = sd_os_list_at(&files, i);
        char *path = sd_path_beside(w->saving->path, name);
        if (path && strncmp(name, "__", 2) == 0 && sd_text_ends(sd_text_of(name), ".distcp") &&
            strcmp(path, w->data_path) != 0 && !sd_inputs_at(inputs, path))
            sd_os_remove(path);
        free(path);
    }
    sd_os_list_free(&files);
    free(folder);
}

static sd_status commit(writer *w, const sd_inputs *inputs)
{
    sd_lock_file lock;
    sd_status status = sd_lock_file_take(&lock, w->saving->path, w->err);
    if (status != SD_OK)
        return status;
    bool replaces = w->metadata.replaces;
    /* A last chance to cancel, before the files take their names. */
    status = sd_work_advance(&w->saving->work, 0, w->err);
    if (status == SD_OK && replaces)
        status = sd_output_flush(&w->data, w->err);
    if (status == SD_OK)
        status = sd_output_commit(&w->data, w->err);
    if (status == SD_OK && replaces)
        sd_output_flush_folder(&w->data);
    if (status == SD_OK && (status = sd_output_commit(&w->metadata, w->err)) != SD_OK)
        sd_os_remove(w->data_path);
    if (status == SD_OK && replaces)
        remove_old_files(w, inputs);
    sd_lock_file_release(&lock);
    if (status == SD_OK) {
        sd_saving_written(w->saving, w->data_path);
        sd_saving_written(w->saving, w->saving->path);
    }
    return status;
}

sd_status sd_dcp_write(sd_saving *saving, sd_error *err)
{
    writer w = {saving, .data.fd = -1, .metadata.fd = -1, .err = err};
    sd_inputs inputs;
    sd_status status = sd_inputs_find(&inputs, saving->checkpoint, err);
    if (status == SD_OK && sd_inputs_at(&inputs, saving->path))
        status = sd_fail_with(err, SD_CAUSE_NOT_IN_PLACE,
                              "%s: a distributed checkpoint cannot replace itself", saving->path);
    if (status == SD_OK)
        status = sd_dcp_flatten(&w.items, saving, err);
    if (status == SD_OK && !saving->options.dry_run) {
        status = write_data(&w);
        if (status == SD_OK)
            status = write_metadata(&w);
        if (status == SD_OK)
            status = commit(&w, &inputs);
    }
    sd_output_close(&w.data);
    sd_output_close(&w.metadata);
    free(w.data_path);
    sd_dcp_items_free(&w.items);
    sd_inputs_free(&inputs);
    return status;
}
