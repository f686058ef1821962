/* What a TorchScript archive's source code declares of its modules. The pickle gives a module's
 * attributes, but only the code says which of them are parameters and buffers:
 *
 *     class Linear(Module):
 *       __parameters__ = ["weight", "bias", ]
 *       __buffers__ = []
 *
 * Those lines are read as text, and nothing is run. */
#ifndef SD_FORMATS_TORCHSCRIPT_CLASSES_H
#define SD_FORMATS_TORCHSCRIPT_CLASSES_H

#include "formats/torch_zip/records.h"
#include "pickle/graph.h"

typedef enum sd_declared {
    SD_UNDECLARED,
    SD_DECLARED_MODULE,
    SD_DECLARED_OLD_MODULE, /* from a PyTorch that did not list buffers */
    SD_DECLARED_PARAMETER,
    SD_DECLARED_BUFFER,
} sd_declared;

/* Start with {records, max_size}. */
typedef struct sd_script_classes {
    sd_records *records;
    uint64_t max_size; /* of the source code that may still be read */
    sd_map declared;   /* by "MODULE:CLASS:ATTRIBUTE"; the class itself has no ATTRIBUTE */
    sd_arena keys;
} sd_script_classes;

/* What an attribute of the class that a global names is; with an empty name, what the class is. */
sd_status sd_script_look_up(sd_declared *out, sd_script_classes *classes, const sd_node *class,
                            sd_text attribute, sd_error *err);

void sd_script_classes_free(sd_script_classes *classes);

#endif
