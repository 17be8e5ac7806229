/* The outcomes of a request, shared by callers (ringd.h) and handlers (kernel.h). */
#ifndef RINGD_STATUS_H
#define RINGD_STATUS_H

/*
 * X(NAME, number, name, text). Zero is success, these negative numbers are ringd's and never
 * change, and positive numbers belong to handlers. Later releases add to the list.
 */
#define RINGD_STATUSES(X)                                                                          \
    X(BAD_FRAME, -1, "bad_frame", "the frame is malformed")                                        \
    X(UNKNOWN_KERNEL, -2, "unknown_kernel", "no kernel of that id is loaded")                      \
    X(UNKNOWN_TYPE, -3, "unknown_type", "the kernel has no such message type")                     \
    X(BAD_PAYLOAD, -4, "bad_payload", "the payload does not fit its message type")                 \
    X(TOO_BIG, -5, "too_big", "the request or its reply is over the kernel's size limit")          \
    X(SCHEMA, -6, "schema", "the kernel's message types are not the ones expected")                \
    X(FULL, -7, "full", "the queue has no room")                                                   \
    X(BUSY, -8, "busy", "the connection has too many requests in flight")                          \
    X(EXPIRED, -9, "expired", "the request's time ran out before it started; it never ran")        \
    X(TIMEOUT, -10, "timeout", "no reply came in time; the outcome is unknown")                    \
    X(INTERRUPTED, -11, "interrupted", "the engine died or a sync failed; the outcome is unknown") \
    X(FAULT, -12, "fault", "the handler crashed or hung on this request")                          \
    X(CANCELLED, -13, "cancelled", "an earlier request of the stream failed; it never ran")        \
    X(UNAVAILABLE, -14, "unavailable", "the daemon is not serving; the request never ran")         \
    X(DISCONNECTED, -15, "disconnected", "the connection was lost; the outcome is unknown")        \
    X(DENIED, -16, "denied", "the caller may not do that")                                         \
    X(LIMIT, -17, "limit", "one of the daemon's limits is reached")                                \
    X(INVALID, -18, "invalid", "an argument is invalid")                                           \
    X(UNSUPPORTED, -19, "unsupported", "what was required is not on offer")                        \
    X(AGAIN, -20, "again", "no reply is ready")                                                    \
    X(SYSTEM, -21, "system", "the operating system or the GPU driver refused")                     \
    X(FORKED, -22, "forked", "the handle belongs to the process that this one was forked from")    \
    X(BAD_MANIFEST, -23, "bad_manifest", "the manifest, or a file that it names, is wrong")        \
    X(COMPILE, -24, "compile", "the handler does not compile")                                     \
    X(NO_ROOM, -25, "no_room", "the kernel does not fit on the device")                            \
    X(HAS_STATE, -26, "has_state", "that would discard the kernel's state")                        \
    X(TABLE_FULL, -27, "table_full", "the kernel has no room for another key's state")             \
    X(BOUNDS, -28, "bounds", "the handler indexed past the end of a span or an array")             \
    X(QUARANTINED, -29, "quarantined", "the caller or the kernel kept faulting; it never ran")     \
    X(UNDELIVERED, -30, "undelivered", "a kernel ran, but the next did not get its message")       \
    X(HOPS, -31, "hops", "kernels forwarded the request more than 16 times")                       \
    X(BAD_STATUS, -32, "bad_status", "the handler ran, and returned a status that denies it")      \
    X(UNFILLED, -33, "unfilled", "the kernel has no weights or other required state; put them")    \
    X(UNDONE, -34, "undone", "the engine died while it ran, and all that it did was undone")       \
    X(DISK, -35, "disk", "the daemon's disk is full or failing; the write did not happen")

enum {
    RINGD_OK = 0,
#define RINGD_STATUS_ENUM(NAME, number, name, text) RINGD_E_##NAME = (number),
    RINGD_STATUSES(RINGD_STATUS_ENUM)
#undef RINGD_STATUS_ENUM
};

#endif
