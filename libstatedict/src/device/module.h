/* Finding and loading the CUDA module. */
#ifndef SD_DEVICE_MODULE_H
#define SD_DEVICE_MODULE_H

#include "base/error.h"
#include "device/backend.h"

/* Takes the file that $STATEDICT_CUDA_MODULE names; else the one beside the shared library; else
 * the one on the loader's search path. It stays loaded, since CUDA cannot be unloaded safely.
 * A message starts with subject. */
sd_status sd_load_cuda_module(const sd_backend **backend, const char *subject, sd_error *err);

#endif
