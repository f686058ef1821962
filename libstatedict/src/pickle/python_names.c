#include "pickle/python_names.h"

#include "base/memory.h"

sd_text sd_python3_module(sd_text module)
{
    if (sd_text_is(module, "__builtin__") || sd_text_is(module, "exceptions"))
        return sd_text_of("builtins");
    return sd_text_is(module, "copy_reg") ? sd_text_of("copyreg") : module;
}

sd_text sd_python3_name(sd_text module, sd_text name)
{
    static const char *const renamed[][3] = {{"__builtin__", "long", "int"},
                                             {"__builtin__", "unicode", "str"},
                                             {"__builtin__", "xrange", "range"},
                                             {"exceptions", "StandardError", "Exception"}};
    for (size_t i = 0; i < SD_COUNT_OF(renamed); i++) {
        if (sd_text_is(module, renamed[i][0]) && sd_text_is(name, renamed[i][1]))
            return sd_text_of(renamed[i][2]);
    }
    return name;
}
