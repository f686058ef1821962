/* The pickle reader and writer, and all that recognises tensors, modules and other values in the
 * graph. The input is a zip file's data.pkl, and any small storage that it names exists. */
#include "fuzz.h"

#include "formats/format.h"
#include "formats/shared/storage_ids.h"
#include "pickle/pickle.h"

static sd_status parse(sd_pickle *pickle, sd_graph *graph, const void *data, size_t size)
{
    sd_source *source;
    REQUIRE(sd_source_wrap(&source, "pickle", data, size, &error) == SD_OK);
    sd_status status = sd_pickle_read(pickle, graph, source, 0, UINT32_MAX, &error);
    sd_source_release(source);
    return status;
}

static sd_status spell(sd_buffer *out, const sd_graph *graph, const sd_pickle *pickle)
{
    sd_pickle_target target = {out, "pickle",
                               .protocol = pickle->protocol < 2 ? 2 : pickle->protocol};
    return sd_pickle_write(&target, graph, pickle->root, &error);
}

/* What we write, we can read and write again. */
static void respell(const sd_graph *graph, const sd_pickle *pickle)
{
    sd_buffer first = {0};
    sd_buffer second = {0};
    sd_graph reread = {0};
    sd_pickle again;
    if (succeeded(spell(&first, graph, pickle))) {
        REQUIRE(parse(&again, &reread, first.data, first.size) == SD_OK);
        REQUIRE(again.end == first.size);
        REQUIRE(spell(&second, &reread, &again) == SD_OK);
    }
    sd_graph_free(&reread);
    sd_buffer_free(&first);
    sd_buffer_free(&second);
}

static bool supply_storages(sd_checkpoint *checkpoint)
{
    static uint8_t content[1 << 14];
    if (!content[1]) {
        for (size_t i = 0; i < sizeof content; i++)
            content[i] = (uint8_t)(i * 37);
    }
    REQUIRE(sd_source_wrap(&checkpoint->source, "data", content, sizeof content, &error) == SD_OK);
    bool supplied = true;
    for (size_t i = 0; supplied && i < checkpoint->storages.count; i++) {
        sd_storage *storage = checkpoint->storages.items[i];
        supplied = storage->size <= sizeof content;
        /* They end where the memory does, so that an overrun shows. */
        if (supplied)
            storage->bytes =
                sd_bytes_range(checkpoint->source, sizeof content - storage->size, storage->size);
    }
    return supplied;
}

static bool finish(sd_checkpoint *checkpoint, const sd_pickle *pickle)
{
    checkpoint->root = pickle->root;
    return supply_storages(checkpoint) && succeeded(sd_finish_reading(checkpoint, &error));
}

static bool read_whole(sd_checkpoint *checkpoint, const uint8_t *data, size_t size)
{
    sd_pickle pickle;
    if (!succeeded(parse(&pickle, &checkpoint->graph, data, size)))
        return false;
    respell(&checkpoint->graph, &pickle);
    sd_storage_keys keys = {0};
    bool bound = succeeded(sd_bind_storages(checkpoint, 0, &keys, "pickle", &error));
    sd_map_free(&keys.others);
    return bound && finish(checkpoint, &pickle);
}

static bool read_compactly(sd_checkpoint *checkpoint, const uint8_t *data, size_t size)
{
    sd_source *source;
    sd_pickle pickle;
    sd_storage_keys keys = {0};
    REQUIRE(sd_source_wrap(&source, "pickle", data, size, &error) == SD_OK);
    bool read = succeeded(sd_read_with_storages(&pickle, checkpoint, source, 0, &keys, &error));
    sd_source_release(source);
    sd_map_free(&keys.others);
    return read && finish(checkpoint, &pickle);
}

/* Dropping the calls of plain tensors must change nothing. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sd_checkpoint *whole;
    sd_checkpoint *compact;
    REQUIRE(sd_checkpoint_create(&whole, "pickle", &fuzz_limits, &error) == SD_OK);
    REQUIRE(sd_checkpoint_create(&compact, "pickle", &fuzz_limits, &error) == SD_OK);
    bool is_read = read_whole(whole, data, size);
    if (read_compactly(compact, data, size)) {
        read_everything(compact);
        if (is_read)
            require_equal(whole, compact);
    }
    sd_checkpoint_free(whole);
    sd_checkpoint_free(compact);
    return 0;
}
