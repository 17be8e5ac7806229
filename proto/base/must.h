/* For programs that cannot go on without memory. The library must never end a program. */
#ifndef RD_MUST_H
#define RD_MUST_H

#include <err.h>
#include <stdlib.h>

/* Returns an allocation's result, or ends the program if there is none. */
static inline void *rd_must(void *allocated)
{
    if (!allocated) {
        warnx("out of memory");
        abort();
    }
    return allocated;
}

#endif
