#include "io/lost.h"

typedef struct lost_bytes {
    sd_bytes bytes;
    const char *reason;
} lost_bytes;

static sd_status refuse_read(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size,
                             sd_error *err)
{
    (void)offset;
    (void)buffer;
    (void)size;
    return sd_fail_damaged(err, sd_bytes_origin(cursor->bytes), "a tensor is lost: %s",
                           sd_bytes_loss(cursor->bytes));
}

static const sd_bytes_ops lost_ops = {.read = refuse_read};

sd_bytes *sd_bytes_lost(sd_source *source, uint64_t size, const char *reason)
{
    if (size == 0)
        return sd_bytes_range(source, 0, 0);
    lost_bytes *lost = (lost_bytes *)sd_bytes_new(sizeof *lost, &lost_ops, source, size);
    if (!lost)
        return NULL;
    lost->reason = reason;
    return &lost->bytes;
}

const char *sd_bytes_loss(const sd_bytes *bytes)
{
    return bytes->ops == &lost_ops ? ((const lost_bytes *)bytes)->reason : NULL;
}
