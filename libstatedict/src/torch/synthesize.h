/* Spells new tensors and state dicts in a checkpoint. Descriptions are copied, bytes are
 * shared, and tensors that shared a storage still do. */
#ifndef SD_TORCH_SYNTHESIZE_H
#define SD_TORCH_SYNTHESIZE_H

#include "checkpoint/checkpoint.h"

/* The makers return NULL if memory ran out. */

/* The checkpoint's own storage for the same bytes and tag. If it has to add one, that gets
 * class_dtype. */
sd_storage *sd_adopt_storage(sd_checkpoint *checkpoint, const sd_storage *storage,
                             sd_dtype class_dtype);

/* A mention of the whole of one of the checkpoint's storages. */
sd_node *sd_make_storage_use(sd_checkpoint *checkpoint, sd_storage *storage);

/* Spells a strided or meta tensor as torch.save would, without any subclass or attributes. A
 * sparse tensor becomes dense, and a nested one its flat buffer. */
sd_node *sd_make_tensor(sd_checkpoint *checkpoint, const sd_tensor *tensor);

/* Gives a compact node the call that it stands for. False if memory ran out. */
bool sd_restore_call(sd_checkpoint *checkpoint, sd_node *node);

/* A row-major tensor on the CPU, with the dtype and shape of like, whose elements are the bytes. */
sd_node *sd_make_tensor_on(sd_checkpoint *checkpoint, const sd_tensor *like, sd_bytes *bytes);

sd_node *sd_make_ordered_dict(sd_checkpoint *checkpoint);

/* An OrderedDict with the entries of a dict node, and with _metadata unless that is NULL. */
sd_node *sd_make_state_dict(sd_checkpoint *checkpoint, const sd_node *entries, sd_node *metadata);

#endif
