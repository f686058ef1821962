/* The stream functions of the back end's table. See device/backend.h. */
#ifndef SD_KERNELS_STREAM_H
#define SD_KERNELS_STREAM_H

#include "context.h"

sd_outcome sd_stream_open(int device, sd_stream **out);
void sd_stream_close(sd_stream *stream);
sd_outcome sd_stream_wait(sd_stream *stream);
void sd_stream_upload(sd_stream *stream, void *to, const void *host, size_t size);
void sd_stream_download(sd_stream *stream, void *host, const void *from, size_t size);
void sd_stream_send(sd_stream *stream, int to_device, void *to, const void *from, size_t size);
void sd_stream_fill(sd_stream *stream, void *to, uint8_t byte, size_t size);
void sd_stream_multiply(sd_stream *stream, const sd_product *product);
void sd_stream_launch(sd_stream *stream, const sd_launch *launch);
void sd_stream_compare(sd_stream *stream, const sd_comparison_job *job);
void sd_stream_checksum(sd_stream *stream, const void *data, size_t size, uint64_t *sum);

#endif
