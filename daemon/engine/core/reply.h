/* Answers to the broker's commands. */
#ifndef RD_ENGINE_REPLY_H
#define RD_ENGINE_REPLY_H

#include "daemon/abi/engine_protocol.h"
#include "proto/base/packet.h"

void rd_answer(const struct rd_engine_answer *answer, const struct rd_fds *fds);

#endif
