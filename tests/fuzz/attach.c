/*
 * A conversation on attach.sock, with a kernel that has state. Each step of the input is a byte
 * that chooses the message, a byte of length, and that much payload.
 */
#include "daemon/broker/net/attach.h"

#include <errno.h>

#include "daemon/broker/registry/registry.h"
#include "daemon/compiler/manifest/manifest.h"
#include "tests/fuzz/broker.h"

static const char manifest_text[] =
    "id: k\n"
    "source: k.cu\n"
    "state:\n"
    "  a: {type: f32, shape: [4, 2], length: n}\n"
    "  n: {type: u64}\n"
    "  p: {type: u64, per_key: 8}\n"
    "messages: [{name: m, access: keyed, request: {x: u32}, reply: {}}]\n";

/* NULL sends the payload as the whole packet. */
static const char *const types[] = {
    "attach",    "state_open", "state_put", "state_get", "state_move",
    "state_end", "describe",   "load",      NULL,
};

static struct rd_socket_path path;

static void load_kernel(void)
{
    const char *file = as_file((const uint8_t *)manifest_text, strlen(manifest_text));
    json_object *compiled = json_object_new_object();
    struct rd_manifest *manifest;
    struct rd_version *version;
    struct rd_error err;

    manifest =
        rd_manifest_load(file, &(struct rd_manifest_options){.device = rd_nominal_device(1)}, &err);
    if (!manifest)
        fprintf(stderr, "%s\n", err.text);
    REQUIRE(manifest);
    json_object_object_add(compiled, "kernel", rd_description_to_json(&manifest->kernel));
    rd_json_set_string(compiled, "image", file);
    version = rd_version_new(&broker->registry, file, compiled, &err);
    REQUIRE(version);
    rd_registry_publish(&broker->registry, rd_registry_free_slot(&broker->registry, &err), version);
    json_object_put(compiled);
    rd_manifest_free(manifest);
}

static void start_listening(void)
{
    struct rd_error err;

    open_idle_broker();
    load_kernel();
    REQUIRE(!rd_socket_path(&path, directory, "attach.sock", &err) &&
            !rd_attach_open(&broker->attach, &path, &err));
    rd_listener_start(&broker->attach.listener);
}

static void ask(int connection, const char *type, const uint8_t *payload, size_t len)
{
    static char answer[128 << 10];
    struct rd_buffer packet = {0};
    struct rd_batch replies;
    ssize_t got;

    if (type || !len)
        append_request(&packet, (struct rd_request_header){0}, type ? type : "", payload, len);
    else
        rd_buffer_append(&packet, payload, len);
    REQUIRE(rd_packet_send(connection, packet.data, packet.len, NULL) == 0);
    rd_buffer_free(&packet);
    while ((got = rd_packet_receive(connection, answer, sizeof answer, NULL)) < 0 &&
           errno == EAGAIN)
        turn_loop();
    REQUIRE(got > 0);
    replies = rd_batch_of(answer, (size_t)got);
    require_reply(&replies);
    REQUIRE(replies.done);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (!*path.url)
        start_listening();
    REQUIRE(connect(connection, (struct sockaddr *)&path.address, sizeof path.address) == 0);
    ask(connection, "ping", data, 0);
    while (size >= 2) {
        size_t len = data[1] < size - 2 ? data[1] : size - 2;

        ask(connection, types[data[0] % COUNT(types)], data + 2, len);
        data += 2 + len;
        size -= 2 + len;
    }
    close(connection);
    while (rd_peers_count(&broker->peers))
        turn_loop();
    turn_loop();
    return 0;
}
