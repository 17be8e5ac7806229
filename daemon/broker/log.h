/* The daemon's log: lines on stderr. Any thread. */
#ifndef RD_LOG_H
#define RD_LOG_H

void rd_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
