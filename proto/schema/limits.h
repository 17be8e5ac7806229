/* Sizes that a description, a frame and the dispatch loop all rest on. C and the GPU read this. */
#ifndef RD_SCHEMA_LIMITS_H
#define RD_SCHEMA_LIMITS_H

#define RD_HEADER_BYTES 256             /* of a frame; a manifest's limits on sizes count it */
#define RD_MAX_MESSAGE_BYTES (16 << 20) /* the most that those limits can be */

/* For each kernel. */
#define RD_MAX_STATES 32u
#define RD_MAX_ROUTES 32u

#endif
