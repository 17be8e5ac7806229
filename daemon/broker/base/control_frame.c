/* Reads the requests to kernel `ringd`, and writes their replies. Any thread. */
#include "daemon/broker/base/control_frame.h"

#include "proto/base/text.h"
#include "proto/wire/json_frame.h"

#define MAX_PAYLOAD_BYTES 16384u /* room for any path */

/* Errors and logs quote it, so it has to be plain text before anything looks it up. */
static int check_kernel_name(json_object *request, struct rd_error *err)
{
    json_object *member = rd_json_member(request, "kernel", json_type_string);
    const char *name = json_object_get_string(member);
    size_t len = (size_t)json_object_get_string_len(member);
    char shown[RD_KERNEL_NAME_MAX + 1];

    if (!member || rd_name_is_valid(name, len, RD_KERNEL_NAME_MAX))
        return 0;
    return rd_fail(
        err, RINGD_E_UNKNOWN_KERNEL,
        "no kernel '%s' is loaded, as an id has up to %d bytes and matches [a-z_][a-z0-9_]*",
        rd_printable(shown, sizeof shown, name, len), RD_KERNEL_NAME_MAX);
}

json_object *rd_control_read(const struct rd_request_header *header, const void *payload,
                             const struct rd_json_key *keys, struct rd_error *err)
{
    json_object *request = NULL;

    if (header->raw)
        rd_fail(err, RINGD_E_BAD_PAYLOAD, "ringd's own messages are MessagePack, never raw");
    else if (header->len > MAX_PAYLOAD_BYTES)
        rd_fail(err, RINGD_E_TOO_BIG, "the payload has %u bytes, over ringd's own limit of %u",
                header->len, MAX_PAYLOAD_BYTES);
    else if (!rd_json_unpack(payload, header->len, &request, err) &&
             !rd_json_check(request, keys, err) && !check_kernel_name(request, err))
        return request;
    json_object_put(request);
    return NULL;
}

void rd_control_append(struct rd_buffer *out, const struct rd_request_header *request, int status,
                       const char *text, json_object *result)
{
    struct rd_reply_header header = rd_reply_to(request);

    if (status)
        rd_frame_append_error(out, &header, status, text);
    else
        rd_json_append_reply(out, request, result);
    json_object_put(result);
}
