/* Everything that ringctl prints. No text from elsewhere can put a control character on screen. */
#ifndef RD_OUTPUT_H
#define RD_OUTPUT_H

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/base/json.h"

extern bool output_json; /* --json */

/* Prints one line, adding its line break. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints text that has lines of its own, such as a compiler's, to standard error. */
void print_diagnostics(const char *text);

void print_json(json_object *value);

/* Prints `result` as JSON, or for people with `show`, and puts it. Returns RINGD_OK. */
int print_result(json_object *result, void (*show)(json_object *result));

/* Prints an array of objects, one column for each of `keys`, which end with NULL. */
void print_table(json_object *rows, const char *const *keys);

/* A value as a table shows it: strings bare, arrays joined, null as "-". free() the text. */
char *plain_text(json_object *value);

/* Seconds as 26:03:09. */
#define UPTIME_FORMAT "%llu:%02u:%02u"
#define UPTIME(s) (unsigned long long)((s) / 3600), (unsigned)((s) / 60 % 60), (unsigned)((s) % 60)

/* A failure as --json prints it, to put. */
json_object *make_error(int status, const char *message);

/* Each reports a failure and ends the program, so that a command has none to pass up or undo. */
_Noreturn void exit_with(int code, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define die(...) exit_with(EXIT_FAILURE, __VA_ARGS__)
_Noreturn void die_with(const struct rd_error *err);

/* Returns the exit `code`, or EXIT_FAILURE after a report if the output could not be written. */
int flush_output(int code);

/* To free(). */
char *format_text(const char *format, va_list args) __attribute__((format(printf, 1, 0)));

/* Memory, or the end of the program. */
void *must(void *memory) __attribute__((returns_nonnull));

#endif
