/*
 * The types of a kernel's states, as the text that its plan and its snapshots carry, so that fields
 * can be matched by name when the manifest that made them is gone. docs/state.md has the format.
 * Any thread.
 */
#ifndef RD_STATE_TYPES_H
#define RD_STATE_TYPES_H

#include "daemon/abi/engine_protocol.h"

/* The text is empty if all states are of built-in types, or if it would not fit. */
void rd_write_state_types(char text[RD_STATE_TYPES_BYTES], const struct rd_description *kernel);

struct rd_state_types {
    struct rd_schema *schema;                /* which owns them */
    const struct rd_type *of[RD_MAX_STATES]; /* NULL where only the hash of a layout is known */
};

/* Takes only what agrees with the hashes of the plan's states. Release it afterwards. */
void rd_read_state_types(struct rd_state_types *types, const struct rd_kernel_plan *plan);
void rd_release_state_types(struct rd_state_types *types);

#endif
