#include "device/module.h"

#include "base/text.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char MODULE_NAME[] = "libstatedict-cuda.so";

static const char *choose_module(char beside[PATH_MAX])
{
    const char *chosen = secure_getenv("STATEDICT_CUDA_MODULE");
    if (chosen && chosen[0])
        return chosen;
    /* In a program that links us statically, this gives argv[0], which is no place to look. */
    Dl_info self;
    const char *slash = dladdr(MODULE_NAME, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (!slash || !sd_text_starts(sd_text_of(slash), sd_text_of("/libstatedict.so")))
        return MODULE_NAME;
    int length = snprintf(beside, PATH_MAX, "%.*s/%s", (int)(slash - self.dli_fname),
                          self.dli_fname, MODULE_NAME);
    return length < PATH_MAX && access(beside, F_OK) == 0 ? beside : MODULE_NAME;
}

static sd_status fail_to_load(const char *path, const char *subject, sd_error *err)
{
    const char *reason = dlerror();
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
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!module)
        return fail_to_load(path, subject, err);
    *backend = dlsym(module, SD_BACKEND_SYMBOL);
    dlclose(module);
    if (*backend && (*backend)->version == SD_BACKEND_VERSION)
        return SD_OK;
    sd_error_fill(err, SD_ERR_DEVICE, "%s: %s is not the CUDA module of libstatedict %s", subject,
                  path, sd_version());
    sd_advise(err, "Install the library and its module from the same build.");
    return SD_ERR_DEVICE;
}
