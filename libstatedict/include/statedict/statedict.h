/* libstatedict: reads, edits, compares and writes PyTorch checkpoints without running them.
 * core.h states the conventions that every function follows. */
#ifndef STATEDICT_STATEDICT_H
#define STATEDICT_STATEDICT_H

#include <statedict/array.h>
#include <statedict/build.h>
#include <statedict/census.h>
#include <statedict/checkpoint.h>
#include <statedict/contents.h>
#include <statedict/convert.h>
#include <statedict/core.h>
#include <statedict/device.h>
#include <statedict/diagnosis.h>
#include <statedict/dict.h>
#include <statedict/diff.h>
#include <statedict/dtype.h>
#include <statedict/edit.h>
#include <statedict/fit.h>
#include <statedict/listing.h>
#include <statedict/omission.h>
#include <statedict/page.h>
#include <statedict/recipe.h>
#include <statedict/rename.h>
#include <statedict/replica.h>
#include <statedict/stats.h>
#include <statedict/tensor.h>
#include <statedict/tree.h>
#include <statedict/value.h>
#include <statedict/weights.h>

#endif
