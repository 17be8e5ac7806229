/* Who is at the other end of an NNG pipe. Any thread. */
#ifndef RD_PIPES_H
#define RD_PIPES_H

#include <nng/nng.h>

#include "daemon/broker/identity.h"

/* Once for each pipe, at NNG_PIPE_EV_ADD_PRE. If it returns false, close the pipe. */
bool rd_pipe_identify(nng_pipe pipe, struct rd_identity *who);

#endif
