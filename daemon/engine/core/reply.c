/* Answers to the broker's commands. */
#include "daemon/engine/core/reply.h"

void rd_answer(const struct rd_engine_answer *answer, const struct rd_fds *fds)
{
    /* If the broker has gone, the next read says so. */
    (void)rd_packet_send(RD_ENGINE_FD, answer, sizeof *answer, fds);
}
