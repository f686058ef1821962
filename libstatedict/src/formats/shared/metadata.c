/* The public functions for the strings in a safetensors file's or an index's metadata. */
#include "formats/shared/json.h"

sd_status sd_checkpoint_list_metadata(const sd_checkpoint *checkpoint, sd_metadata_fn *found,
                                      void *context, sd_error *err)
{
    json_t *notes = sd_joined_notes(checkpoint);
    if (!notes)
        return sd_fail_memory(err);
    for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at)) {
        const json_t *text = json_object_iter_value(at);
        found(context, json_object_iter_key(at), json_string_value(text), json_string_length(text));
    }
    json_decref(notes);
    return SD_OK;
}

static bool replace_note(sd_node *notes, const char *name, sd_node *text)
{
    sd_node **slot = sd_entry_slot(notes, name);
    if (slot)
        *slot = text;
    return slot != NULL;
}

sd_status sd_checkpoint_set_metadata(sd_checkpoint *checkpoint, const char *name, const char *text,
                                     sd_error *err)
{
    if (!name || !text || !sd_json_can_hold(sd_text_of(name)) ||
        !sd_json_can_hold(sd_text_of(text)))
        return sd_fail(err, SD_ERR_ARGUMENT, "the metadata's name or text is NULL or not UTF-8");
    sd_graph *graph = &checkpoint->graph;
    sd_node *note = sd_make_string(graph, text);
    sd_node *notes = sd_ensure(graph, &checkpoint->notes, SD_NODE_DICT);
    if (!note || !(replace_note(notes, name, note) ||
                   sd_append_entry(graph, notes, sd_make_string(graph, name), note)))
        return sd_fail_memory(err);
    for (size_t i = 0; i < checkpoint->shards.count; i++)
        replace_note(checkpoint->shards.items[i].notes, name, note);
    return SD_OK;
}
