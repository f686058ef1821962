/* Builds an optimizer's checkpoint at argv[1], for test_build.py to load in PyTorch. Its tensor
 * "large" has argv[2] bytes, of which byte i is i % 251. */
#include <statedict/statedict.h>

#include <stdlib.h>

static bool count_up(void *context, uint64_t offset, void *buffer, size_t size)
{
    (void)context;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)buffer)[i] = (uint8_t)((offset + i) % 251);
    return true;
}

static sd_value *build_optimizer(sd_builder *b, const sd_tensor *numbers, const sd_tensor *step)
{
    sd_value *moments = sd_build_dict(b);
    sd_build_field(b, moments, "step", sd_build_tensor(b, step));
    sd_build_field(b, moments, "exp_avg", sd_build_tensor(b, numbers));
    sd_value *state = sd_build_dict(b);
    sd_build_entry(b, state, sd_build_int(b, 0), moments);
    sd_value *params = sd_build_list(b);
    sd_build_append(b, params, sd_build_int(b, 0));
    sd_value *group = sd_build_dict(b);
    sd_value *betas[] = {sd_build_float(b, 0.5), sd_build_float(b, 0.75)};
    sd_build_field(b, group, "betas", sd_build_tuple(b, betas, 2));
    sd_build_field(b, group, "params", params);
    sd_value *groups = sd_build_list(b);
    sd_build_append(b, groups, group);
    sd_value *optimizer = sd_build_dict(b);
    sd_build_field(b, optimizer, "state", state);
    sd_build_field(b, optimizer, "param_groups", groups);
    return optimizer;
}

int main(int argc, char **argv)
{
    static const float values[] = {1, 2};
    int64_t size = argc > 2 ? strtoll(argv[2], NULL, 10) : 0;
    sd_storage *storages[2];
    sd_tensor *tensors[3];
    sd_storage_wrap(&storages[0], values, sizeof values, NULL, NULL);
    sd_storage_produce(&storages[1], count_up, (uint64_t)size, NULL, NULL);
    sd_tensor_new(&tensors[0], storages[0], SD_FLOAT32, 1, (int64_t[]){2}, NULL, NULL);
    sd_tensor_select(&tensors[1], tensors[0], 0, 1, NULL);
    sd_tensor_new(&tensors[2], storages[1], SD_UINT8, 1, &size, NULL, NULL);

    sd_builder *b;
    sd_builder_new(&b, NULL);
    sd_value *model = sd_build_state_dict(b, sd_build_dict(b));
    sd_build_field(b, model, "weight", sd_build_parameter(b, tensors[0]));
    sd_value *root = sd_build_dict(b);
    sd_build_field(b, root, "model", model);
    sd_build_field(b, root, "optimizer", build_optimizer(b, tensors[0], tensors[1]));
    sd_build_field(b, root, "loss/train", sd_build_bool(b, false));
    sd_build_field(b, root, "loss/test", sd_build_none(b));
    sd_build_field(b, root, "loss/train", sd_build_bytes(b, "\xff\0", 2));
    sd_build_field(b, root, "dtype", sd_build_global(b, "torch", "float16"));
    sd_build_field(b, root, "large", sd_build_tensor(b, tensors[2]));

    sd_checkpoint *checkpoint;
    sd_error err;
    bool ok =
        sd_builder_finish(&checkpoint, b, root, &err) == SD_OK &&
        sd_checkpoint_remove(checkpoint, (const char *[]){"loss/test"}, 1, NULL, &err) == SD_OK &&
        sd_checkpoint_save(checkpoint, argv[1], NULL, &err) == SD_OK;
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    sd_checkpoint_free(checkpoint);
    sd_builder_free(b);
    for (size_t i = 0; i < 3; i++)
        sd_tensor_free(tensors[i]);
    sd_storage_free(storages[0]);
    sd_storage_free(storages[1]);
    return !ok;
}
