/* An error for a person to read: a status, and a sentence that names the cause. */
#ifndef RD_ERROR_H
#define RD_ERROR_H

#include <ringd/status.h>
#include <stdarg.h>

struct rd_error {
    int status;
    char text[508];
};

/* Fills `err` and returns `status`, so that `return rd_fail(...)` ends a function. */
int rd_fail(struct rd_error *err, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
int rd_vfail(struct rd_error *err, int status, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));

/* The same with RINGD_E_SYSTEM, and ": " and the text of errno appended. */
int rd_fail_errno(struct rd_error *err, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Puts a place in front of the text, as in "scale.yaml:7: ". Returns the error's status. */
int rd_error_prefix(struct rd_error *err, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

const char *rd_status_name(int status);
const char *rd_status_text(int status);

#endif
