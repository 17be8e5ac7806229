/* The daemon's log: keeps text to one line, and sends it to the journal or stderr. Any thread. */
#define SD_JOURNAL_SUPPRESS_LOCATION /* it would always be this file */
#include "daemon/broker/base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>
#include <unistd.h>

#include "proto/base/text.h"

static const struct kind {
    int priority;
    const char *id;
} kinds[] = {
#define X(NAME, priority, id) {priority, id},
    RD_LOG_KINDS(X)
#undef X
};

/* Whether the well-formed character at `c` ends a line, steers a terminal or reorders text. */
static bool is_control(const unsigned char *c)
{
    if (c[0] == 0xc2) /* U+0080 to U+009F */
        return c[1] < 0xa0;
    if (c[0] == 0xe2) /* U+2028 to U+202E, and U+2066 to U+2069 */
        return (c[1] == 0x80 && c[2] >= 0xa8 && c[2] <= 0xae) ||
               (c[1] == 0x81 && c[2] >= 0xa6 && c[2] <= 0xa9);
    return c[0] < ' ' || c[0] == 0x7f;
}

/* A copy to free(), with \xNN for each byte of a control, and each that is not UTF-8. */
static char *escape(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    size_t len = strlen(text), good_until = 0;
    char *line = malloc(4 * len + 1), *end = line;

    if (!line)
        return NULL;
    for (size_t at = 0; at < len; at++) {
        if (at >= good_until)
            good_until = at + rd_utf8_prefix(text + at, len - at);
        if (at < good_until && !is_control(bytes + at)) {
            *end++ = text[at];
        } else {
            end += sprintf(end, "\\x%02x", bytes[at]);
            good_until =
                bytes[at] < 0x80 ? good_until : 0; /* its other bytes are now invalid alone */
        }
    }
    *end = '\0';
    return line;
}

/* The variable outlives a redirection, so it counts only while it names our stderr. */
static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    char ours[48];
    struct stat about;

    if (!stream || fstat(STDERR_FILENO, &about) < 0)
        return false;
    snprintf(ours, sizeof ours, "%llu:%llu", (unsigned long long)about.st_dev,
             (unsigned long long)about.st_ino);
    return strcmp(stream, ours) == 0;
}

static bool send_to_journal(const struct kind *kind, const char *kernel, const char *line)
{
    char priority[16], id[48], about[96], *message;
    struct iovec fields[5];
    int count = 0, result;

    if (asprintf(&message, "MESSAGE=%s", line) < 0)
        return false;
    snprintf(priority, sizeof priority, "PRIORITY=%d", kind->priority);
    snprintf(id, sizeof id, "MESSAGE_ID=%s", kind->id ? kind->id : "");
    snprintf(about, sizeof about, "RINGD_KERNEL=%s", kernel ? kernel : "");

    char *texts[] = {message, priority, "SYSLOG_IDENTIFIER=ringd", kind->id ? id : NULL,
                     kernel ? about : NULL};

    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        if (texts[i])
            fields[count++] = (struct iovec){texts[i], strlen(texts[i])};
    result = sd_journal_sendv(fields, count);
    free(message);
    return result >= 0;
}

void rd_log_as(enum rd_log_kind kind, const char *kernel, const char *format, ...)
{
    int len, callers_errno = errno;
    char *text, *line = NULL;
    va_list args;

    va_start(args, format);
    len = vasprintf(&text, format, args);
    va_end(args);
    if (len >= 0) {
        line = escape(text);
        free(text);
    }
    /* One write, as the engine shares the descriptor. */
    if (line && !(stderr_is_journal() && send_to_journal(&kinds[kind], kernel, line)))
        fprintf(stderr, "ringd: %s\n", line);
    free(line);
    errno = callers_errno;
}

void rd_log_report(enum rd_log_kind kind, const char *kernel, const char *report)
{
    for (const char *mark = ""; *report; mark = "> ") {
        size_t len = strcspn(report, "\n");

        rd_log_as(kind, kernel, "%s%.*s", mark, (int)len, report);
        report += len + (report[len] != '\0');
    }
}
