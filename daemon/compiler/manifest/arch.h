/* A GPU architecture, and how a manifest or a command line spells one. */
#ifndef RD_MANIFEST_ARCH_H
#define RD_MANIFEST_ARCH_H

#include <stdbool.h>
#include <stdint.h>

struct rd_arch {
    uint32_t capability; /* 89 for 8.9; 0 for none */
    char variant;        /* the `a` of sm_90a or the `f` of sm_100f, else 0 */
    bool ptx;            /* it was spelled as compute_89 is */
};

/* Takes sm_89, compute_89, sm_90a, 89, 8.9 and 9. False for anything else. */
bool rd_arch_parse(const char *text, struct rd_arch *arch);

#endif
