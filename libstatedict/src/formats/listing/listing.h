/* A listing is the JSON that sd_listing_write() writes:
 *
 *     {"tensors": [{"path": ["model", "fc.bias"], "dtype": "float32", "shape": [3],
 *                   "device": "cuda:0", "sha256": "06e4..."}, ...],
 *      "values": [{"path": ["epoch"], "value": 7}, ...]}
 *
 * It reads as nested dicts, since a path does not tell a list from a dict with integer keys. Only
 * "tensors" must be there, and unknown fields are passed over. */
#ifndef SD_FORMATS_LISTING_H
#define SD_FORMATS_LISTING_H

#include "formats/format.h"
#include "tensor/hash_only.h"

#include <jansson.h>

bool sd_listing_probe(sd_text head, uint64_t size);

/* Decodes and parses the source, and makes sure that it has a list of tensors. */
sd_status sd_listing_parse(json_t **document, const sd_checkpoint *checkpoint,
                           const sd_source *source, sd_error *err);

/* Makes the tensor that an item describes. If the item is malformed, *fault says how; if both are
 * NULL, memory ran out. */
sd_node *sd_listing_tensor(sd_checkpoint *checkpoint, sd_source *source, const json_t *item,
                           const char **fault);

/* The same for an item that describes a wrapper subclass. */
const sd_subclass *sd_listing_subclass(sd_arena *arena, const json_t *item, const char **fault);

/* False unless the text is 64 hexadecimal digits. */
bool sd_listing_digest(const json_t *text, uint8_t digest[SD_SHA256_SIZE]);

/* Fills a zeroed nesting from an item whose shape is sound. False, with *fault unless memory ran
 * out, if it cannot. */
bool sd_listing_nesting(sd_nesting *nesting, const json_t *item, const char **fault);

#endif
