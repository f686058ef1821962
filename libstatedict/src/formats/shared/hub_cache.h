/* The Hugging Face cache keeps a model as models--OWNER--NAME/snapshots/REVISION/FILE, where each
 * file is a link to blobs/HASH. For weights, that hash is their SHA-256. */
#ifndef SD_FORMATS_SHARED_HUB_CACHE_H
#define SD_FORMATS_SHARED_HUB_CACHE_H

#include "base/work.h"
#include "io/source.h"

bool sd_lies_in_hub_cache(const sd_source *file);

typedef enum sd_blob_verdict { SD_NO_BLOB, SD_BLOB_MATCHES, SD_BLOB_DIFFERS } sd_blob_verdict;

/* Reads the whole file, if it is a blob that is named by its SHA-256. */
sd_status sd_check_blob(sd_blob_verdict *verdict, sd_source *file, sd_work *work, sd_error *err);

#endif
