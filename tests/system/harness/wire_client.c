/* The plain NNG client: JSON to MessagePack and back, in frames, over NNG. */
#include "tests/system/harness/wire_client.h"

#include <msgpack.h>
#include <nng/protocol/reqrep0/req.h>

static struct bytes copy_of(const void *data, size_t len)
{
    return (struct bytes){memcpy(allocate(len), data, len), len};
}

static void pack_value(msgpack_packer *packer, json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_null:
        msgpack_pack_nil(packer);
        break;
    case json_type_boolean:
        (json_object_get_boolean(value) ? msgpack_pack_true : msgpack_pack_false)(packer);
        break;
    case json_type_double:
        msgpack_pack_double(packer, json_object_get_double(value));
        break;
    case json_type_int:
        if (json_object_get_int64(value) < 0)
            msgpack_pack_int64(packer, json_object_get_int64(value));
        else
            msgpack_pack_uint64(packer, json_object_get_uint64(value));
        break;
    case json_type_string:
        msgpack_pack_str_with_body(packer, json_object_get_string(value),
                                   (size_t)json_object_get_string_len(value));
        break;
    case json_type_array:
        msgpack_pack_array(packer, json_object_array_length(value));
        for (size_t i = 0; i < json_object_array_length(value); i++)
            pack_value(packer, json_object_array_get_idx(value, i));
        break;
    case json_type_object:
        msgpack_pack_map(packer, (size_t)json_object_object_length(value));
        json_object_object_foreach (value, key, member) {
            msgpack_pack_str_with_body(packer, key, strlen(key));
            pack_value(packer, member);
        }
        break;
    }
}

struct bytes pack(const char *json)
{
    msgpack_sbuffer buffer;
    msgpack_packer packer;

    msgpack_sbuffer_init(&buffer);
    msgpack_packer_init(&packer, &buffer, msgpack_sbuffer_write);
    pack_value(&packer, json_parse(json));
    struct bytes packed = copy_of(buffer.data, buffer.size);
    msgpack_sbuffer_destroy(&buffer);
    return packed;
}

static json_object *to_json(const msgpack_object *value)
{
    json_object *result = NULL;

    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return json_object_new_boolean(value->via.boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return json_object_new_uint64(value->via.u64);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return json_object_new_int64(value->via.i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return json_object_new_double(value->via.f64);
    case MSGPACK_OBJECT_STR:
        return json_object_new_string_len(value->via.str.ptr, (int)value->via.str.size);
    case MSGPACK_OBJECT_BIN:
        return json_object_new_string_len(value->via.bin.ptr, (int)value->via.bin.size);
    case MSGPACK_OBJECT_ARRAY:
        result = json_object_new_array();
        for (uint32_t i = 0; i < value->via.array.size; i++)
            json_object_array_add(result, to_json(&value->via.array.ptr[i]));
        return result;
    case MSGPACK_OBJECT_MAP:
        result = json_object_new_object();
        for (uint32_t i = 0; i < value->via.map.size; i++) {
            const msgpack_object_kv *pair = &value->via.map.ptr[i];

            cr_assert(pair->key.type == MSGPACK_OBJECT_STR, "a reply has a key that is no str");
            json_object_object_add(result,
                                   text("%.*s", (int)pair->key.via.str.size, pair->key.via.str.ptr),
                                   to_json(&pair->val));
        }
        return result;
    default:
        return NULL;
    }
}

/* One value, followed by nothing but zeros. */
static json_object *unpack(const char *data, size_t len)
{
    msgpack_unpacked unpacked;
    size_t used = 0;

    msgpack_unpacked_init(&unpacked);
    ASSERT_EQ(msgpack_unpack_next(&unpacked, data, len, &used), MSGPACK_UNPACK_SUCCESS);
    json_object *value = json_keep(to_json(&unpacked.data));
    msgpack_unpacked_destroy(&unpacked);
    while (used < len && !data[used])
        used++;
    cr_assert(used == len, "stray bytes after %s", json_text(value));
    return value;
}

struct bytes join(struct bytes first, struct bytes second)
{
    char *both = allocate(first.len + second.len);

    memcpy(mempcpy(both, first.data, first.len), second.data, second.len);
    return (struct bytes){both, first.len + second.len};
}

struct bytes frame_from(struct bytes header, struct bytes payload)
{
    cr_assert(header.len <= HEADER_BYTES);
    void *padded = memcpy(allocate(HEADER_BYTES), header.data, header.len);
    return join((struct bytes){padded, HEADER_BYTES}, payload);
}

struct bytes frame_of(const char *keys, struct bytes payload)
{
    return frame_from(pack(text("{'v': 1, 'len': %zu, %s}", payload.len, keys)), payload);
}

nng_socket wire_dial(const char *url)
{
    nng_socket socket;

    ASSERT_EQ(nng_req0_open(&socket), 0);
    ASSERT_EQ(nng_socket_set_ms(socket, NNG_OPT_REQ_RESENDTIME, NNG_DURATION_INFINITE), 0);
    ASSERT_EQ(nng_socket_set_ms(socket, NNG_OPT_SENDTIMEO, PATIENCE_US / 1000), 0);
    ASSERT_EQ(nng_socket_set_ms(socket, NNG_OPT_RECVTIMEO, PATIENCE_US / 1000), 0);
    int result = nng_dial(socket, url, NULL, 0);
    cr_assert(result == 0, "dialling %s: %s", url, nng_strerror(result));
    return socket;
}

struct frames wire_parse(struct bytes message)
{
    struct frames all = {0, allocate(message.len / HEADER_BYTES * sizeof(struct frame))};
    const char *at = message.data, *end = at + message.len;

    while (at < end) {
        cr_assert(end - at >= HEADER_BYTES, "reply %zu has half a header", all.count);
        struct frame *frame = &all.frame[all.count++];
        frame->header = unpack(at, HEADER_BYTES);
        frame->status = (int)int_at(frame->header, "/status");
        ASSERT_EQ(int_at(frame->header, "/v"), 1);
        at += HEADER_BYTES;

        int64_t len = int_at(frame->header, "/len");
        cr_assert(len <= end - at, "a reply is cut short: %s", json_text(frame->header));
        frame->bytes = copy_of(at, (size_t)len);
        if (!json_object_get_boolean(json_object_object_get(frame->header, "raw")))
            frame->payload = unpack(at, (size_t)len);
        at += len;
    }
    return all;
}

void wire_submit(nng_socket socket, struct bytes message)
{
    int result = nng_send(socket, (void *)message.data, message.len, 0);

    cr_assert(result == 0, "sending %zu bytes: %s", message.len, nng_strerror(result));
}

struct frames wire_receive(nng_socket socket)
{
    nng_msg *reply;
    int result = nng_recvmsg(socket, &reply, 0);

    cr_assert(result == 0, "no reply: %s", nng_strerror(result));
    struct frames all = wire_parse((struct bytes){nng_msg_body(reply), nng_msg_len(reply)});
    nng_msg_free(reply);
    return all;
}

struct frames wire_exchange(nng_socket socket, struct bytes message)
{
    wire_submit(socket, message);
    return wire_receive(socket);
}

struct frame wire_send(nng_socket socket, struct bytes message)
{
    struct frames replies = wire_exchange(socket, message);

    ASSERT_EQ(replies.count, 1);
    return replies.frame[0];
}

struct frame wire_call(nng_socket socket, const char *keys, const char *payload)
{
    return wire_send(socket, frame_of(keys, pack(payload)));
}

int64_t socket_messages_running(void)
{
    nng_socket admin = wire_dial(text("ipc://%s", runtime_path("admin.sock")));
    struct frame activity = wire_call(admin, "'kernel': 'ringd', 'type': 'activity'", "{}");
    json_object *callers = json_at(payload_of(activity), "/callers");
    int64_t sum = 0;

    for (size_t i = 0; i < json_object_array_length(callers); i++)
        if (strcmp(text_at(json_object_array_get_idx(callers, i), "/transport"), "lane") != 0)
            sum += int_at(json_object_array_get_idx(callers, i), "/depth");
    nng_close(admin);
    return sum;
}

json_object *payload_of(struct frame reply)
{
    cr_assert(reply.status == RINGD_OK, "refused: %s", json_text(reply.payload));
    return reply.payload;
}

void assert_refused(struct frame reply, int status, const char *cause)
{
    cr_assert(reply.status == status, "expected %s about \"%s\", got %s %.300s",
              ringd_status_name(status), cause, json_text(reply.header), json_text(reply.payload));
    cr_assert_str_eq(text_at(reply.payload, "/error"), ringd_status_name(status));
    ASSERT_MENTIONS(text_at(reply.payload, "/message"), cause);
}
