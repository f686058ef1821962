/* torch.jit.save's archive: the records of the zip format, and these.
 *
 *     FOLDER/data.pkl        the module, an object whose state is a dict of its attributes
 *     FOLDER/code/...        the source code of its classes
 *     FOLDER/constants.pkl   a tuple of the tensors that the code uses as constants
 *
 * The checkpoint is the module's state_dict(). Its other attributes and the constants are that
 * dict's hidden members. */
#ifndef SD_FORMATS_TORCHSCRIPT_H
#define SD_FORMATS_TORCHSCRIPT_H

#include "formats/format.h"
#include "formats/torch_zip/records.h"

/* Replaces *root, the module that the zip format read from data.pkl, by its state dict. */
sd_status sd_torchscript_weights(sd_node **root, sd_checkpoint *checkpoint, sd_records *records,
                                 sd_error *err);

#endif
