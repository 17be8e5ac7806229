/*
 * The daemon's log: lines on stderr, or entries with fields where stderr is the journal. Whatever
 * the arguments hold, a call makes one line of text. Any thread.
 */
#ifndef RD_BROKER_BASE_LOG_H
#define RD_BROKER_BASE_LOG_H

#include <syslog.h>

/* X(NAME, priority, the journal's MESSAGE_ID or NULL). Alerts match the ids, so none may change. */
#define RD_LOG_KINDS(X)                                             \
    X(INFO, LOG_INFO, NULL)                                         \
    X(WARNING, LOG_WARNING, NULL)                                   \
    X(ERROR, LOG_ERR, NULL)                                         \
    X(READY, LOG_INFO, "ea979cb1452e4c46a577f1971cc7e558")          \
    X(LOADED, LOG_INFO, "cb450e0aace4474cb7d0bf0f6a9003b6")         \
    X(UNLOADED, LOG_INFO, "1ff75a3ebfa54712b16607ebd1fdafca")       \
    X(ENGINE_LOST, LOG_WARNING, "51117725113243b8a18ce10d72c27eaa") \
    X(KERNEL_HELD, LOG_ERR, "a684f3d100a24850a0f6309f07f18c71")     \
    X(NOT_SAVED, LOG_ERR, "8880325fe15e4c9aad70825f8e26df19")       \
    X(NOT_RELOADED, LOG_ERR, "94ba0adf4c9640739dec1c86da0f68ab")

enum rd_log_kind {
#define X(NAME, priority, id) RD_LOG_##NAME,
    RD_LOG_KINDS(X)
#undef X
};

/* `kernel` is the one that the line is about, or NULL. It is a field, and no part of the text. */
void rd_log_as(enum rd_log_kind kind, const char *kernel, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define rd_log(...) rd_log_as(RD_LOG_INFO, NULL, __VA_ARGS__)
#define rd_log_warning(...) rd_log_as(RD_LOG_WARNING, NULL, __VA_ARGS__)
#define rd_log_error(...) rd_log_as(RD_LOG_ERROR, NULL, __VA_ARGS__)

/* For a compiler's report: a line for each of its own, all but the first marked as quoted. */
void rd_log_report(enum rd_log_kind kind, const char *kernel, const char *report);

#endif
