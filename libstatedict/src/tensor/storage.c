#include "tensor/tensor.h"

static bool is_device_type(sd_text name)
{
    static const char *const types[] = {"cpu", "cuda", "mps",          "meta", "xpu",
                                        "hpu", "mtia", "maia",         "xla",  "npu",
                                        "mlu", "musa", "privateuseone"};
    for (size_t i = 0; i < SD_COUNT_OF(types); i++) {
        if (sd_text_is(name, types[i]))
            return true;
    }
    return false;
}

sd_status sd_check_device_tag(sd_text tag, sd_error *err)
{
    const char *colon = memchr(tag.data, ':', tag.size);
    sd_text type = {tag.data, colon ? (size_t)(colon - tag.data) : tag.size};
    sd_text digits = sd_text_from(tag, type.size + (colon != NULL));
    uint64_t index;
    bool takes_index = !sd_text_is(type, "cpu") && !sd_text_is(type, "meta");
    bool good_index = sd_text_to_number(digits, &index) && index <= INT8_MAX &&
                      (digits.size == 1 || digits.data[0] != '0');
    if (is_device_type(type) && (!colon || (takes_index && good_index)))
        return SD_OK;
    sd_error_fill(err, SD_ERR_ARGUMENT, "'%.*s' is not a device that torch.load knows",
                  (int)tag.size, tag.data);
    sd_advise(err, "Devices are written like cpu, cuda, cuda:1, mps or xpu:0.");
    return SD_ERR_ARGUMENT;
}

sd_status sd_storage_from_bytes(sd_storage **out, sd_bytes *bytes, const char *device,
                                sd_error *err)
{
    sd_text tag = sd_text_of(device ? device : "cpu");
    sd_status status = sd_check_device_tag(tag, err);
    sd_storage *storage =
        status == SD_OK && bytes ? calloc(1, sizeof *storage + tag.size + 1) : NULL;
    *out = storage;
    if (!storage) {
        sd_bytes_release(bytes);
        return status != SD_OK ? status : sd_fail_memory(err);
    }
    storage->bytes = bytes;
    storage->size = bytes->size;
    storage->device = (sd_text){memcpy(storage + 1, tag.data, tag.size), tag.size};
    return SD_OK;
}

sd_status sd_storage_wrap(sd_storage **out, const void *data, size_t size,
                          const sd_storage_options *options, sd_error *err)
{
    *out = NULL;
    if (!data && size > 0)
        return sd_fail(err, SD_ERR_ARGUMENT, "a storage's data is NULL");
    sd_storage_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    sd_source *source;
    sd_status status = sd_source_wrap(&source, "memory", data, size, err);
    if (status == SD_OK)
        status = sd_storage_from_bytes(out, sd_bytes_range(source, 0, size), own.device, err);
    if (status == SD_OK) {
        source->release = own.release;
        source->context = own.context;
    }
    sd_source_release(source);
    return status;
}

sd_status sd_storage_copy(sd_storage **out, const void *data, size_t size,
                          const sd_storage_options *options, sd_error *err)
{
    *out = NULL;
    sd_storage_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    own.release = free;
    own.context = NULL;
    if (data && size > 0) {
        own.context = malloc(size);
        if (!own.context)
            return sd_fail_memory(err);
        memcpy(own.context, data, size);
    }
    sd_status status = sd_storage_wrap(out, own.context, size, &own, err);
    if (status != SD_OK)
        free(own.context);
    return status;
}

typedef struct produced {
    sd_bytes bytes;
    sd_produce_fn *produce;
    sd_release_fn *release;
    void *context;
} produced;

static sd_status read_produced(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size,
                               sd_error *err)
{
    const produced *self = (const produced *)cursor->bytes;
    return self->produce(self->context, offset, buffer, size)
               ? SD_OK
               : sd_fail(err, SD_ERR_IO, "the function that produces a storage failed");
}

static void destroy_produced(sd_bytes *bytes)
{
    const produced *self = (const produced *)bytes;
    if (self->release)
        self->release(self->context);
}

sd_status sd_storage_produce(sd_storage **out, sd_produce_fn *produce, uint64_t size,
                             const sd_storage_options *options, sd_error *err)
{
    static const sd_bytes_ops ops = {.read = read_produced, .destroy = destroy_produced};
    *out = NULL;
    if (!produce || size > INT64_MAX)
        return sd_fail(err, SD_ERR_ARGUMENT, "a storage's function is NULL, or its size too large");
    sd_storage_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    produced *self = (produced *)sd_bytes_new(sizeof *self, &ops, NULL, size);
    if (!self)
        return sd_fail_memory(err);
    self->produce = produce;
    self->context = own.context;
    sd_status status = sd_storage_from_bytes(out, &self->bytes, own.device, err);
    if (status == SD_OK)
        self->release = own.release;
    return status;
}

void sd_storage_free(sd_storage *storage)
{
    if (storage)
        sd_bytes_release(storage->bytes);
    free(storage);
}

uint64_t sd_storage_size(const sd_storage *storage)
{
    return storage ? storage->size : 0;
}

const char *sd_storage_device(const sd_storage *storage)
{
    return storage ? storage->device.data : NULL;
}
