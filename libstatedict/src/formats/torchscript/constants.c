#include "formats/torchscript/constants.h"

#include "formats/shared/storage_ids.h"
#include "io/lost.h"
#include "pickle/pickle.h"

#include <stdio.h>

static const char CONSTANT[] = "CONSTANTS.c";

static sd_status find_bytes(sd_storage *storage, const sd_checkpoint *checkpoint,
                            sd_records *records, sd_error *err)
{
    sd_zip *zip = &records->zip;
    size_t index = sd_records_take(records, "constants/", storage->key);
    const char *loss = index == SD_ABSENT ? "its record is missing" : zip->records[index].loss;
    if (!loss && zip->records[index].size != storage->size)
        loss = "its record has another size than the pickle says";
    if (loss && !checkpoint->salvage)
        return sd_fail_damaged(err, zip->source->name, "damaged: the constant '%s' is lost: %s",
                               storage->key.data, loss);
    /* The module's own storages have the same keys. */
    storage->key = (sd_text){0};
    if (!loss)
        return sd_zip_bytes(&storage->bytes, zip, index, err);
    storage->bytes = sd_bytes_lost(zip->source, storage->size, loss);
    return storage->bytes ? SD_OK : sd_fail_memory(err);
}

static sd_status read_tuple(sd_node **out, sd_checkpoint *checkpoint, sd_records *records,
                            sd_error *err)
{
    sd_zip *zip = &records->zip;
    size_t index = sd_records_take(records, "constants.pkl", sd_text_of(""));
    uint64_t limit = checkpoint->options.max_pickle_size;
    if (zip->records[index].size > limit)
        return sd_fail_pickle_size(err, zip->source->name, limit);
    size_t first_pending = checkpoint->graph.pending.count;
    size_t first_storage = checkpoint->storages.count;
    sd_source *content;
    sd_pickle pickle = {0};
    sd_storage_keys keys = {0};
    sd_status status = sd_zip_load(&content, zip, index, err);
    if (status == SD_OK)
        status = sd_pickle_read(&pickle, &checkpoint->graph, content, 0, limit, err);
    sd_source_release(content);
    if (status == SD_OK)
        status = sd_bind_storages(checkpoint, first_pending, &keys, zip->source->name, err);
    sd_map_free(&keys.others);
    bool big_endian = first_storage > 0 && checkpoint->storages.items[0]->bytes->big_endian;
    for (size_t i = first_storage; i < checkpoint->storages.count && status == SD_OK; i++) {
        status = find_bytes(checkpoint->storages.items[i], checkpoint, records, err);
        if (status == SD_OK)
            checkpoint->storages.items[i]->bytes->big_endian = big_endian;
    }
    *out = pickle.root;
    return status;
}

sd_status sd_read_script_constants(sd_node **out, sd_checkpoint *checkpoint, sd_records *records,
                                   sd_error *err)
{
    sd_graph *graph = &checkpoint->graph;
    sd_node *tuple = NULL;
    sd_status status = read_tuple(&tuple, checkpoint, records, err);
    if (status == SD_OK && !sd_is_sequence(tuple))
        return sd_fail_damaged(err, records->zip.source->name,
                               "damaged: its constants are no tuple");
    *out = sd_make(graph, SD_NODE_DICT);
    for (size_t i = 0; status == SD_OK && *out && sd_item(tuple, i); i++) {
        char name[sizeof CONSTANT + 24];
        snprintf(name, sizeof name, "%s%zu", CONSTANT, i);
        if (!sd_append_entry(graph, *out, sd_make_string(graph, name), sd_item(tuple, i)))
            *out = NULL;
    }
    return status != SD_OK || *out ? status : sd_fail_memory(err);
}

bool sd_is_script_constant(const sd_node *key)
{
    return sd_text_starts(key->text, sd_text_of(CONSTANT));
}

static bool is_code_or_setting(sd_text name)
{
    return sd_text_starts(name, sd_text_of("code/")) || sd_text_starts(name, sd_text_of(".")) ||
           sd_text_is(name, "version");
}

sd_status sd_note_script_records(sd_checkpoint *checkpoint, const sd_records *records,
                                 sd_error *err)
{
    sd_status status = sd_add_unread(checkpoint, SD_UNREAD_OTHER, sd_text_of("code/"),
                                     "the TorchScript code, which torch.jit.load needs", err);
    for (size_t i = 0; i < records->zip.count && status == SD_OK; i++) {
        sd_text name = records->zip.records[i].name;
        if (sd_text_starts(name, records->folder))
            name = sd_text_from(name, records->folder.size);
        if (!records->taken[i] && sd_record_has_content(&records->zip.records[i]) &&
            !is_code_or_setting(name))
            status = sd_add_unread(checkpoint, SD_UNREAD_OTHER, name,
                                   "a record that the module does not use", err);
    }
    return status;
}
