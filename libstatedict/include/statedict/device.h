/* Tensors in the memory of NVIDIA GPUs.
 *
 * The first call that needs a GPU loads libstatedict-cuda.so for good: from $STATEDICT_CUDA_MODULE,
 * or else from beside the library or the loader's search path. Without the module, a driver or that
 * GPU, the call gives SD_ERR_DEVICE and says which is missing. Devices are numbered as CUDA numbers
 * them, so CUDA_VISIBLE_DEVICES applies. The calling thread's current device stays as it was, and
 * no other GPU gets a context.
 *
 * Work that a GPU has not done after 60 seconds, or $STATEDICT_GPU_TIMEOUT, fails with the cause
 * SD_CAUSE_HANG. That GPU is not used again, and no GPU memory is freed from then on, since freeing
 * would wait for it. CUDA's own clean-up at exit may wait too, so end the process with _Exit().
 *
 * A tensor on a GPU works wherever any other does: it can be copied out, hashed and saved. Where
 * both sides of a comparison are on GPUs, it runs there. */
#ifndef STATEDICT_DEVICE_H
#define STATEDICT_DEVICE_H

#include <statedict/dict.h>

SD_BEGIN_DECLS

/* Counts the visible GPUs. If there are none, *count is 0 and the call fails with the reason. */
SD_API sd_status sd_gpu_count(size_t *count, sd_error *err);

/* The seconds after which work counts as hung. */
SD_API double sd_gpu_timeout(void);

/* As sd_checkpoint_check(), and moves each storage that is tagged "cuda:N" into that GPU's memory,
 * once, however many tensors share it. "cuda" is the calling thread's current GPU, and gets its
 * number. Choose the tags first, with sd_checkpoint_map_location(). A storage with any other tag,
 * or on its GPU already, stays where it is. If the tensors do not fit, SD_ERR_MEMORY comes before
 * anything is read. After a failure the checkpoint is as it was.
 *
 * Storages share allocations of up to 256 MiB, each of which is freed when no part is in use. An
 * address from sd_tensor_data() or sd_tensor_device_data() is invalid once its storage moves. */
SD_API sd_status sd_checkpoint_load(sd_checkpoint *checkpoint, const char *selection,
                                    const sd_work_options *work, sd_check_totals *totals,
                                    sd_error *err);

/* The same for a dictionary. */
SD_API sd_status sd_dict_load(sd_dict *dict, const sd_work_options *work, sd_error *err);

/* As sd_storage_wrap(), for the caller's memory; SD_ERR_ARGUMENT unless it lies on one GPU. It
 * waits for the work that is queued on that GPU, however long that takes. The caller must wait for
 * any later writes before the library reads. The tag is that GPU's unless options give another. */
SD_API sd_status sd_storage_wrap_device(sd_storage **out, const void *data, size_t size,
                                        const sd_storage_options *options, sd_error *err);

/* The address on its GPU of the tensor's first element, from which sd_tensor_strides() lead to the
 * others, for as long as the tensor lives. gpu, which may be NULL, gets the GPU's number. NULL if
 * the tensor is empty, is not on a GPU, or is a conjugated or negated view. */
SD_API const void *sd_tensor_device_data(const sd_tensor *tensor, int *gpu);

SD_END_DECLS

#endif
