/* A caller of the probe kernel. Each of its messages follows from its seed and the message's
 * number. */
#include "tests/lanes/rig.h"

struct message {
    uint32_t type, flags, key, len;
    uint8_t first_byte;
};

static uint32_t mix(uint32_t value)
{
    value = (value ^ value >> 16) * 0x9e3779b1u;
    return value ^ value >> 15;
}

static struct message message_at(const struct honest *honest, uint32_t seq)
{
    static const uint32_t flags[8] = {RD_REQUEST_PROFILE, RD_REQUEST_BARRIER, RD_REQUEST_CHAIN};
    uint32_t own = mix(mix(honest->seed) + seq);
    uint32_t most = own & 8 ? PROBE_MOST_BYTES - sizeof(struct probe_request) : RD_INLINE_BYTES;

    return (struct message){
        .type = mix(mix(honest->seed) + seq / 3) % PROBE_TYPES, /* in runs, which make batches */
        .flags = flags[own % 8],
        .key = (own >> 4) % HONEST_KEYS,
        .len = (own >> 8) % (most + 1),
        .first_byte = (uint8_t)(own >> 24),
    };
}

static void fill(uint8_t *bytes, const struct message *message)
{
    for (uint32_t i = 0; i < message->len; i++)
        bytes[i] = (uint8_t)(message->first_byte + i);
}

bool honest_send(struct honest *honest)
{
    struct message message = message_at(honest, honest->caller.submitted);
    uint32_t len = sizeof(struct probe_request) + message.len;
    struct probe_request *request = rd_lane_client_reserve(&honest->caller, len);
    const struct rd_lane_request header = {
        .type = message.type, .flags = message.flags, .key = HONEST_KEY + message.key};

    if (!request)
        return false;
    *request = (struct probe_request){.bytes = {sizeof *request, message.len}};
    fill((uint8_t *)(request + 1), &message);
    rd_lane_client_submit(&honest->caller, &header, len);
    return true;
}

/* Other callers add to the counts too, so all that is known is that they go up. */
static void check_count(struct honest *honest, const struct message *message, uint64_t count)
{
    uint64_t *latest =
        message->type == PROBE_VISIT ? &honest->visits[message->key] : &honest->writes;

    REQUIRE(honest->caller.out_of_order || count >= *latest + (message->type != PROBE_LOOK));
    *latest = count;
    honest->changes += message->type == PROBE_CHANGE;
}

bool honest_take(struct honest *honest)
{
    uint8_t expected[PROBE_MOST_BYTES];
    const struct probe_reply *answer;
    struct rd_lane_reply reply;
    struct message message;

    if (!rd_lane_client_take(&honest->caller, &reply))
        return false;
    message = message_at(honest, reply.seq);
    answer = reply.data;
    fill(expected, &message);
    if (reply.status)
        rd_engine_fault("an honest message of type %u got status %d\n", message.type, reply.status);
    REQUIRE(reply.len == sizeof *answer + message.len);
    REQUIRE(answer->bytes.offset == sizeof *answer && answer->bytes.len == message.len);
    REQUIRE(memcmp(answer + 1, expected, message.len) == 0);
    REQUIRE(!reply.started_ns == !(message.flags & RD_REQUEST_PROFILE));
    check_count(honest, &message, answer->count);
    return true;
}
