#include "device/module.h"

#include "base/text.h"
#include "os/os.h"

#include <limits.h>
#include <stdio.h>

static const char MODULE_NAME[] = "libstatedict-cuda.so";

static const char *choose_module(char beside[PATH_MAX])
{
    const char *chosen = sd_os_setting("STATEDICT_CUDA_MODULE");
    if (chosen && chosen[0])
        return chosen;
    /* In a program that links us statically, this gives argv[0], which is no place to look. */
    const char *self = sd_os_own_path();
    const char *slash = self ? strrchr(self, '/') : NULL;
    if (!slash || !sd_text_starts(sd_text_of(slash), sd_text_of("/libstatedict.so")))
        return MODULE_NAME;
    int length = snprintf(beside, PATH_MAX, "%.*s/%s", (int)(slash - self), self, MODULE_NAME);
    return length < PATH_MAX && !sd_os_stat(beside).error ? beside : MODULE_NAME;
}

static sd_status fail_to_load(const char *path, const char *reason, const char *subject,
                              sd_error *err)
{
    /* The system's loader gives nothing but a text, which starts with the file that is missing. */
    if (path == MODULE_NAME && sd_text_starts(sd_text_of(reason), sd_text_of(MODULE_NAME))) {
        sd_error_fill(err, SD_ERR_DEVICE, "%s: the CUDA module (%s) is not installed", subject,
                      MODULE_NAME);
        sd_advise(err, "It is built with libstatedict when CMake finds the CUDA Toolkit.");
    } else {
        sd_error_fill(err, SD_ERR_DEVICE, "%s: cannot load the CUDA module: %s", subject, reason);
        sd_advise(err, "Check that %s exists, and that ldd finds the libraries that it needs.",
                  path);
    }
    return SD_ERR_DEVICE;
}

sd_status sd_load_cuda_module(const sd_backend **backend, const char *subject, sd_error *err)
{
    char beside[PATH_MAX];
    const char *path = choose_module(beside);
    const void *table = NULL;
    const char *reason = sd_os_load_symbol(&table, path, SD_BACKEND_SYMBOL);
    if (reason)
        return fail_to_load(path, reason, subject, err);
    *backend = table;
    if (*backend && (*backend)->version == SD_BACKEND_VERSION)
        return SD_OK;
    sd_error_fill(err, SD_ERR_DEVICE, "%s: %s is not the CUDA module of libstatedict %s", subject,
                  path, sd_version());
    sd_advise(err, "Install the library and its module from the same build.");
    return SD_ERR_DEVICE;
}
