/* Writes and reads the frames that carry JSON values to and from the broker. */
#include "proto/wire/json_frame.h"

#include <msgpack.h>
#include <stdio.h>

static size_t begin_frame(struct rd_buffer *out, json_object *payload)
{
    msgpack_packer packer = rd_buffer_packer(out);
    size_t start = rd_frame_begin(out);

    if (payload)
        rd_json_pack(out, payload);
    else
        msgpack_pack_map(&packer, 0);
    return start;
}

void rd_json_append_request(struct rd_buffer *out, const char *type, json_object *payload)
{
    struct rd_request_header header = {.kernel = RD_BROKER_KERNEL};

    snprintf(header.type_name, sizeof header.type_name, "%s", type);
    rd_frame_end_request(out, begin_frame(out, payload), &header);
}

void rd_json_append_reply(struct rd_buffer *out, const struct rd_request_header *request,
                          json_object *payload)
{
    struct rd_reply_header header = rd_reply_to(request);

    header.raw = false;
    rd_frame_end_reply(out, begin_frame(out, payload), &header);
}

int rd_json_read_reply(const void *data, size_t len, json_object **payload, struct rd_error *err)
{
    struct rd_batch batch = rd_batch_of(data, len);
    struct rd_reply_header header;
    const void *bytes;

    *payload = NULL;
    if (rd_batch_next_reply(&batch, &header, &bytes, err) ||
        rd_json_unpack(bytes, header.len, payload, err))
        return rd_error_prefix(err, "the daemon's reply: ");
    return header.status ? rd_frame_read_error(&header, bytes, err) : RINGD_OK;
}
