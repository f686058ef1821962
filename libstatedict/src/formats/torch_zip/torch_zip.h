/* torch.save's format since PyTorch 1.6: a zip of stored records in one folder.
 *
 *     FOLDER/data.pkl             the pickle
 *     FOLDER/byteorder            "little" or "big"; optional
 *     FOLDER/.storage_alignment   decimal; optional
 *     FOLDER/data/KEY             each storage's bytes
 *     FOLDER/version              "3\n" */
#ifndef SD_FORMATS_TORCH_ZIP_H
#define SD_FORMATS_TORCH_ZIP_H

#include "formats/format.h"

enum { SD_DEFAULT_ALIGNMENT = 64 };

/* keys_kept says whether the storages' records keep their names. */
bool sd_torch_zip_can_attach(const sd_attachment *attachment, bool keys_kept);

sd_status sd_torch_zip_write(sd_saving *saving, sd_error *err);
sd_status sd_torch_zip_patch(bool *patched, sd_saving *saving, int fd, sd_error *err);

/* Adds the checkpoint to a file that holds many, as a whole zip. */
sd_status sd_torch_zip_append(sd_sink *sink, const sd_saving *saving, sd_error *err);

#endif
