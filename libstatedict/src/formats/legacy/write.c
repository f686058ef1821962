#include "formats/legacy/legacy.h"
#include "formats/shared/storage_ids.h"
#include "pickle/pickle.h"
#include "torch/calls.h"
#include "view/reach.h"

/* The first three pickles, which never vary. */
static const char HEADER[] = "\x80\x02" SD_LEGACY_MAGIC "."
                             "\x80\x02M\xe9\x03."
                             "\x80\x02}("
                             "X\x10\0\0\0protocol_versionM\xe9\x03"
                             "X\x0d\0\0\0little_endian\x88"
                             "X\x0a\0\0\0type_sizes}("
                             "X\x05\0\0\0shortK\x02"
                             "X\x03\0\0\0intK\x04"
                             "X\x04\0\0\0longK\x04"
                             "uu.";

/* Here PyTorch reads the data after the pickle, too late for a nested tensor, whose shapes are
 * data. */
static sd_status refuse_nested_tensors(const sd_checkpoint *checkpoint, sd_error *err)
{
    sd_nodes nodes = {0};
    sd_status status =
        sd_reach(&nodes, checkpoint, checkpoint->root, NULL) ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < nodes.count && status == SD_OK; i++) {
        if (sd_call_of(nodes.items[i]).kind != SD_CALL_NESTED)
            continue;
        status = sd_fail(
            err, SD_ERR_UNSUPPORTED,
            "%s: it holds a nested tensor, which PyTorch cannot load from the legacy format",
            checkpoint->name);
        sd_advise(err, "Write the zip format.");
    }
    free(nodes.items);
    return status;
}

static sd_status add_key_list(sd_pickled *pickled, const char *name, sd_error *err)
{
    sd_graph graph = {0};
    sd_node *list = sd_make(&graph, SD_NODE_LIST);
    for (size_t i = 0; i < pickled->storages.count && list; i++) {
        sd_text text = sd_pickled_key(pickled, i);
        sd_node *key = sd_make_text(&graph, sd_file_string_kind(text), text);
        if (!sd_append(&graph, list, &key, 1))
            list = NULL;
    }
    sd_pickle_target target = {.out = &pickled->pickle, .name = name, .protocol = 2};
    sd_status status = sd_pickle_write(&target, &graph, list, err);
    sd_graph_free(&graph);
    return status;
}

static void write_stream(sd_sink *sink, const sd_checkpoint *checkpoint, const sd_pickled *pickled)
{
    sd_sink_add(sink, HEADER, sizeof HEADER - 1);
    sd_sink_add_buffer(sink, &pickled->pickle);
    for (size_t i = 0; i < pickled->storages.count && sink->status == SD_OK; i++) {
        const sd_storage *storage = pickled->storages.items[i];
        sd_sink_add_le(sink, sd_legacy_count(storage), 8);
        sd_sink_add_bytes(sink, storage->bytes,
                          storage->bytes->big_endian ? storage->swap_width : 1, NULL);
    }
    for (size_t i = 0; i < checkpoint->attachments.count; i++) {
        if (checkpoint->attachments.items[i].name.size == 0)
            sd_sink_add_bytes(sink, checkpoint->attachments.items[i].bytes, 1, NULL);
    }
}

sd_status sd_legacy_write(sd_saving *saving, sd_error *err)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    sd_pickled pickled;
    sd_status status = sd_pickle_checkpoint(&pickled, saving, SD_FORMAT_LEGACY, err);
    if (status == SD_OK && checkpoint->format != SD_FORMAT_LEGACY)
        status = refuse_nested_tensors(checkpoint, err);
    if (status == SD_OK)
        status = add_key_list(&pickled, checkpoint->name, err);
    for (size_t i = 0; i < checkpoint->attachments.count && status == SD_OK; i++) {
        if (checkpoint->attachments.items[i].name.size > 0)
            sd_saving_leave_out(saving, &checkpoint->attachments.items[i]);
    }
    sd_sink *sink = status == SD_OK ? sd_saving_start(saving, pickled.data_size, err) : NULL;
    if (sink)
        write_stream(sink, checkpoint, &pickled);
    sd_pickled_free(&pickled);
    return status;
}
