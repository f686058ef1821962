/* Built-in and numpy values that pickles spell as calls. */
#ifndef SD_TORCH_PYTHON_VALUES_H
#define SD_TORCH_PYTHON_VALUES_H

#include "checkpoint/roles.h"

/* The dtype that a numpy.dtype object stands for; SD_DTYPE_NONE if it has none or is big-endian. */
sd_dtype sd_dtype_of_numpy(const sd_node *node);

/* Whether the node is a Counter that was given a dict to start from. */
bool sd_is_filled_counter(const sd_node *node);

/* Sets the role and view of a built-in or numpy value that is spelled as a call, and leaves other
 * objects alone. False if memory ran out. */
bool sd_view_python_value(sd_graph *graph, sd_node *node);

#endif
