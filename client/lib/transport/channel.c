/* Questions to the broker over a channel. */
#include "client/lib/transport/channel.h"

#include "proto/wire/frame.h"
#include "proto/wire/json_frame.h"

/* No batch has this id, so a late answer is not taken for a batch's. */
#define QUESTION_ID INT32_MAX

int rd_channel_ask(struct rd_channel *channel, const char *type, json_object *payload,
                   uint64_t deadline, json_object **reply, struct rd_error *err)
{
    struct rd_buffer frame = {0};
    struct rd_incoming_message answer;
    int status;

    *reply = NULL;
    channel->kernel = rd_json_string(payload, "kernel", RD_BROKER_KERNEL);
    rd_buffer_extend(&frame, RD_HEADROOM);
    rd_json_append_request(&frame, type, payload);
    if (!(status = rd_buffer_check(&frame, err)))
        status = channel->ops->send(
            channel, &(struct rd_outgoing_message){frame.data, frame.len, .id = QUESTION_ID},
            deadline, err);
    rd_buffer_free(&frame);
    if (!status && !(status = channel->ops->receive(channel, &answer, deadline, err)))
        return rd_json_read_reply(answer.data, answer.len, reply, err);
    if (err->text[0])
        return status;
    if (status == RINGD_E_TIMEOUT)
        return rd_fail(err, status, "the daemon did not answer %s in time", type);
    return rd_fail(err, status, "the daemon hung up before answering %s", type);
}
