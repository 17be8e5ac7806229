/* Status names and error sentences. */
#include "proto/base/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/text.h"

int rd_vfail(struct rd_error *err, int status, const char *format, va_list args)
{
    vsnprintf(err->text, sizeof err->text, format, args);
    return err->status = status;
}

int rd_fail(struct rd_error *err, int status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    rd_vfail(err, status, format, args);
    va_end(args);
    return status;
}

int rd_fail_errno(struct rd_error *err, const char *format, ...)
{
    char buffer[128];
    const char *cause = strerror_r(errno, buffer, sizeof buffer);
    va_list args;

    va_start(args, format);
    rd_vfail(err, RINGD_E_SYSTEM, format, args);
    va_end(args);
    rd_join(err->text, sizeof err->text, "", ": %s", cause);
    return RINGD_E_SYSTEM;
}

int rd_error_prefix(struct rd_error *err, const char *format, ...)
{
    struct rd_error cause = *err;
    va_list args;

    va_start(args, format);
    rd_vfail(err, cause.status, format, args);
    va_end(args);
    rd_join(err->text, sizeof err->text, "", "%s", cause.text);
    return err->status;
}

/* Indexed by the negated status. */
static const struct {
    const char *name, *text;
} statuses[] = {{"ok", "done"},
#define X(NAME, number, name, text) [-(number)] = {name, text},
                RINGD_STATUSES(X)
#undef X
};

#define IS_KNOWN(status) ((status) <= 0 && (status) > -(int)(sizeof statuses / sizeof *statuses))

const char *rd_status_name(int status)
{
    return IS_KNOWN(status) ? statuses[-status].name : status > 0 ? "handler" : "unknown";
}

const char *rd_status_text(int status)
{
    if (IS_KNOWN(status))
        return statuses[-status].text;
    return status > 0 ? "the handler returned a status of its own"
                      : "a status that this version of ringd does not know";
}
