#include "torch/key_wrappers.h"

#include <statedict/edit.h>

static const char *const wrappers[] = {SD_PARALLEL_PREFIX, "_orig_mod.", "_fsdp_wrapped_module.",
                                       "_checkpoint_wrapped_module.", "_forward_module."};

/* Takes the next component, with its dot, from the start of *rest. */
static sd_text take_component(sd_text *rest)
{
    const char *dot = memchr(rest->data, '.', rest->size);
    sd_text component = {rest->data, dot ? (size_t)(dot - rest->data) + 1 : rest->size};
    *rest = sd_text_from(*rest, component.size);
    return component;
}

static const char *as_wrapper(sd_text component, sd_module_reach reach, bool is_leading)
{
    bool module_counts = reach == SD_ANY_MODULE || (reach == SD_LEADING_MODULE && is_leading);
    if (component.data[0] != 'm' && component.data[0] != '_')
        return NULL;
    for (size_t i = module_counts ? 0 : 1; i < SD_COUNT_OF(wrappers); i++) {
        if (sd_text_is(component, wrappers[i]))
            return wrappers[i];
    }
    return NULL;
}

static const char *first_wrapper(sd_text key, sd_module_reach reach)
{
    const char *wrapper = NULL;
    for (bool leading = true; key.size > 0 && !wrapper; leading = false)
        wrapper = as_wrapper(take_component(&key), reach, leading);
    return wrapper;
}

const char *sd_key_wrapper(const char *key)
{
    return key ? first_wrapper(sd_text_of(key), SD_LEADING_MODULE) : NULL;
}

size_t sd_shared_wrappers_size(sd_text a, sd_text b)
{
    sd_text rest = a;
    size_t size = 0;
    while (rest.size > 0 && as_wrapper(take_component(&rest), SD_ANY_MODULE, true) &&
           sd_text_starts(b, (sd_text){a.data, a.size - rest.size}))
        size = a.size - rest.size;
    return size;
}

bool sd_split_wrappers(sd_split_key *out, sd_arena *arena, sd_text key, sd_module_reach reach)
{
    *out = (sd_split_key){.bare = key, .wrappers = sd_text_of("")};
    if (!first_wrapper(key, reach))
        return true;
    char *bare = sd_arena_alloc(arena, key.size + 1);
    char *found = sd_arena_alloc(arena, key.size + 1);
    if (!bare || !found)
        return false;
    *out = (sd_split_key){.bare.data = bare, .wrappers.data = found};
    for (sd_text rest = key; rest.size > 0;) {
        sd_text component = take_component(&rest);
        const char *wrapper = as_wrapper(component, reach, out->bare.size == 0);
        size_t *size = wrapper ? &out->wrappers.size : &out->bare.size;
        memcpy((wrapper ? found : bare) + *size, component.data, component.size);
        *size += component.size;
        out->head_size = wrapper ? key.size - rest.size : out->head_size;
        out->modules += wrapper == wrappers[0];
    }
    return true;
}
