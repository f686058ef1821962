/* Reads storages on several threads, to check their CRCs or to copy them out. */
#ifndef SD_QUERY_CHECK_H
#define SD_QUERY_CHECK_H

#include "view/reach.h"

/* Sets damaged[i] for each storage that does not match its CRC, or that cannot be unpacked or
 * put together since a part of it is damaged. */
sd_status sd_check_storages(const sd_storages *storages, bool *damaged, const sd_work_options *work,
                            sd_error *err);

sd_check_totals sd_count_storages(const sd_storages *storages);

/* SD_ERR_CHECKSUM, naming a tensor that uses the storage. */
sd_status sd_fail_damaged_storage(sd_error *err, const sd_checkpoint *checkpoint,
                                  const sd_storage *storage);

/* Checks each record of the checkpoint's zip files that is none of the given storages. */
sd_status sd_check_remaining_records(const sd_checkpoint *checkpoint, const sd_storages *checked,
                                     const sd_work_options *work, sd_error *err);

#endif
