/* What an engine tells the broker and the log. */
#include <stdarg.h>
#include <stdio.h>

#include "daemon/engine/engine.h"

void rd_answer(const struct rd_engine_answer *answer, const struct rd_fds *fds)
{
    /* If the broker has gone, the next read says so. */
    (void)rd_packet_send(RD_ENGINE_FD, answer, sizeof *answer, fds);
}

void rd_engine_fault(const char *format, ...)
{
    char text[400];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "ringd: engine: %s\n", text);
    rd_engine_die();
}
