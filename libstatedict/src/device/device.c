#include "device/device.h"

#include "device/module.h"
#include "tensor/tensor.h"

#include <statedict/device.h>

#include <stdio.h>

static void advise_on_visibility(sd_error *err)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible)
        sd_advise(err, "CUDA_VISIBLE_DEVICES is '%.100s', and only the GPUs that it lists count.",
                  visible);
    else
        sd_advise(err, "nvidia-smi -L lists this machine's GPUs.");
}

sd_status sd_outcome_status(sd_outcome outcome, const char *subject, sd_error *err)
{
    switch (outcome.trouble) {
    case SD_TROUBLE_NONE:
        return SD_OK;
    case SD_TROUBLE_NO_DRIVER:
        sd_error_fill(err, SD_ERR_DEVICE, "%s: no NVIDIA driver was found", subject);
        sd_advise(err, "Check that nvidia-smi works here.");
        return SD_ERR_DEVICE;
    case SD_TROUBLE_OLD_DRIVER:
        sd_error_fill(err, SD_ERR_DEVICE, "%s: the NVIDIA driver is too old for the CUDA module",
                      subject);
        sd_advise(err, "Update the driver, or rebuild with an older CUDA Toolkit.");
        return SD_ERR_DEVICE;
    case SD_TROUBLE_NO_DEVICE:
        sd_error_fill(err, SD_ERR_DEVICE, "%s: the NVIDIA driver sees no GPU", subject);
        advise_on_visibility(err);
        return SD_ERR_DEVICE;
    case SD_TROUBLE_NO_CODE:
        sd_error_fill(err, SD_ERR_DEVICE, "%s: the CUDA module has no code for this GPU", subject);
        sd_advise(err, "Rebuild with -DCMAKE_CUDA_ARCHITECTURES=native.");
        return SD_ERR_DEVICE;
    case SD_TROUBLE_MEMORY:
        sd_error_fill(err, SD_ERR_MEMORY, "%s: out of memory in %s", subject, outcome.call);
        return SD_ERR_MEMORY;
    case SD_TROUBLE_FOREIGN_POINTER:
        return sd_fail(err, SD_ERR_ARGUMENT, "%s: it is not all in one GPU's memory", subject);
    case SD_TROUBLE_NO_BLAS:
        sd_error_fill(err, SD_ERR_DEVICE, "%s: cuBLAS 12 or 13 was not found", subject);
        sd_advise(err, "Add the folder of libcublas.so to LD_LIBRARY_PATH. It comes with the CUDA "
                       "Toolkit, and with PyTorch's packages.");
        return SD_ERR_DEVICE;
    case SD_TROUBLE_HANG:
        return sd_fail_with(err, SD_CAUSE_HANG, "%s: has hung, and is not used any more", subject);
    default:
        sd_error_fill(err, SD_ERR_DEVICE, "%s: %s failed: %s", subject, outcome.call,
                      outcome.reason);
        sd_advise(err, "Check nvidia-smi, and look for Xid lines in the kernel's log (dmesg).");
        return SD_ERR_DEVICE;
    }
}

bool sd_names_gpu(sd_text tag)
{
    return sd_text_is(tag, "cuda") || sd_text_starts(tag, sd_text_of("cuda:"));
}

sd_status sd_find_gpus(const sd_backend **backend, int *count, const char *subject, sd_error *err)
{
    *count = 0;
    sd_status status = sd_load_cuda_module(backend, subject, err);
    return status == SD_OK ? sd_outcome_status((*backend)->count(count), subject, err) : status;
}

sd_status sd_gpu_count(size_t *count, sd_error *err)
{
    const sd_backend *backend;
    int found;
    sd_status status = sd_find_gpus(&backend, &found, "cuda", err);
    *count = status == SD_OK ? (size_t)found : 0;
    return status;
}

sd_device sd_gpu_at(const sd_backend *backend, int index)
{
    sd_device device = {.backend = backend, .index = index};
    snprintf(device.name, sizeof device.name, "cuda:%u", (unsigned)index);
    return device;
}

static sd_status find_gpu(sd_device *device, sd_text name, sd_error *err)
{
    char subject[sizeof device->name];
    snprintf(subject, sizeof subject, "%.*s", (int)name.size, name.data);
    const sd_backend *backend;
    int count;
    sd_status status = sd_find_gpus(&backend, &count, subject, err);
    if (status != SD_OK)
        return status;
    int index = 0;
    uint64_t number;
    if (name.size > strlen("cuda:") && sd_text_to_number(sd_text_from(name, 5), &number))
        index = (int)number;
    else
        status = sd_outcome_status(backend->current(&index), subject, err);
    if (status == SD_OK && index >= count) {
        status =
            count == 1
                ? sd_fail(err, SD_ERR_DEVICE, "%s: no such GPU: only cuda:0 is visible", subject)
                : sd_fail(err, SD_ERR_DEVICE, "%s: no such GPU: only cuda:0 to cuda:%d are visible",
                          subject, count - 1);
        advise_on_visibility(err);
    }
    *device = sd_gpu_at(backend, index);
    return status;
}

sd_status sd_device_find(sd_device *device, sd_text name, sd_error *err)
{
    *device = (sd_device){.backend = &sd_cpu_backend, .name = "cpu"};
    if (sd_text_is(name, "cpu"))
        return SD_OK;
    if (sd_names_gpu(name) && sd_check_device_tag(name, NULL) == SD_OK)
        return find_gpu(device, name, err);
    sd_error_fill(err, SD_ERR_ARGUMENT, "'%.*s' is not a device that can be used here",
                  (int)name.size, name.data);
    sd_advise(err, "Devices are written like cpu, cuda or cuda:1.");
    return SD_ERR_ARGUMENT;
}

sd_status sd_device_allocate(const sd_device *device, size_t size, void **memory, sd_error *err)
{
    *memory = NULL;
    sd_outcome outcome = device->backend->allocate(device->index, size, false, memory);
    return sd_outcome_status(outcome, device->name, err);
}

void sd_device_release(const sd_device *device, void *memory)
{
    if (memory)
        device->backend->release(device->index, memory, false);
}
