/* Ending the engine's process over a fault. */
#include "daemon/engine/device/fatal.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/abi/engine_protocol.h"

/* A static, because a signal's handler reads it and takes no argument of ours. */
static char *const *_Atomic exec_arguments;

void rd_exec_on_fault(char *const *arguments)
{
    exec_arguments = arguments;
}

void rd_engine_die(void)
{
    char *const *arguments = exec_arguments;

    if (arguments)
        execv("/proc/self/exe", arguments);
    _exit(RD_ENGINE_EXIT_FAULT); /* exit() would have the driver wait for the kernels */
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
