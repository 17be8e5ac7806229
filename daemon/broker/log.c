/* The daemon's log: lines on stderr. Any thread. */
#include "daemon/broker/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void rd_log(const char *format, ...)
{
    va_list args;
    char *line;
    int len;

    va_start(args, format);
    len = vasprintf(&line, format, args);
    va_end(args);
    if (len < 0)
        return;
    /* One write, as the engine shares the descriptor. */
    fprintf(stderr, "ringd: %s\n", line);
    free(line);
}
