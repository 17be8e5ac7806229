/* Everything that ringctl prints. */
#include "client/ringctl/output.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/text.h"

#define MAX_COLUMNS 12

bool output_json;

void *must(void *memory)
{
    if (!memory) {
        fputs("ringctl: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    return memory;
}

/*
 * Writes UTF-8 with each control character that is not in `kept`, and each invalid byte, as an
 * escape. The escapes are JSON's, so JSON stays JSON.
 */
static void put_safely(FILE *out, const char *text, const char *kept)
{
    const unsigned char *at = (const unsigned char *)text, *end = at + strlen(text);

    while (at < end) {
        const unsigned char *valid = at + rd_utf8_prefix((const char *)at, (size_t)(end - at));

        for (; at < valid; at++) {
            if (at[0] == 0xc2 && at[1] < 0xa0) /* U+0080 to U+009F */
                fprintf(out, "\\u%04x", *++at);
            else if (iscntrl(*at) && !strchr(kept, *at))
                fprintf(out, "\\u%04x", *at);
            else
                fputc(*at, out);
        }
        if (at < end) {
            fputs("\\ufffd", out);
            at++;
        }
    }
}

char *format_text(const char *format, va_list args)
{
    char *text;

    return must(vasprintf(&text, format, args) < 0 ? NULL : text);
}

void say(const char *format, ...)
{
    va_list args;
    char *line;

    va_start(args, format);
    line = format_text(format, args);
    va_end(args);
    put_safely(stdout, line, "");
    putchar('\n');
    free(line);
}

void print_diagnostics(const char *text)
{
    put_safely(stderr, text, "\n\t");
    if (text[0] && text[strlen(text) - 1] != '\n')
        fputc('\n', stderr);
}

void print_json(json_object *value)
{
    say("%s", rd_json_text(value, false));
}

int print_result(json_object *result, void (*show)(json_object *result))
{
    (output_json ? print_json : show)(result);
    json_object_put(result);
    return RINGD_OK;
}

char *plain_text(json_object *value)
{
    char *text;
    size_t len;
    FILE *out = must(open_memstream(&text, &len));

    if (json_object_is_type(value, json_type_array))
        for (size_t i = 0; i < rd_json_length(value); i++) {
            json_object *element = json_object_array_get_idx(value, i);

            fprintf(out, "%s%s", i ? ", " : "", element ? json_object_get_string(element) : "-");
        }
    else if (value)
        fputs(json_object_get_string(value), out);
    if (!ftell(out))
        fputc('-', out);
    fclose(out);
    return must(text);
}

/* Row 0 is the heading. */
static char *cell(json_object *rows, size_t row, const char *key)
{
    char *heading;

    if (row)
        return plain_text(json_object_object_get(json_object_array_get_idx(rows, row - 1), key));
    heading = must(strdup(key));
    for (char *letter = heading; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return heading;
}

void print_table(json_object *rows, const char *const *keys)
{
    size_t width[MAX_COLUMNS] = {0}, count = rd_json_length(rows);

    for (size_t row = 0; row <= count; row++)
        for (size_t column = 0; keys[column]; column++) {
            char *text = cell(rows, row, keys[column]);

            if (width[column] < strlen(text))
                width[column] = strlen(text);
            free(text);
        }
    for (size_t row = 0; row <= count; row++) {
        for (size_t column = 0; keys[column]; column++) {
            char *text = cell(rows, row, keys[column]);

            put_safely(stdout, text, "");
            if (keys[column + 1])
                printf("%*s", (int)(width[column] - strlen(text) + 2), "");
            free(text);
        }
        putchar('\n');
    }
}

json_object *make_error(int status, const char *message)
{
    json_object *error = json_object_new_object();

    rd_json_set_string(error, "error", rd_status_name(status));
    rd_json_set_i64(error, "status", status);
    rd_json_set_string(error, "message", message);
    return error;
}

void exit_with(int code, int status, const char *format, ...)
{
    va_list args;
    char *message;

    va_start(args, format);
    message = format_text(format, args);
    va_end(args);
    if (output_json) {
        print_json(make_error(status, message));
    } else {
        fprintf(stderr, "ringctl: %s: ", rd_status_name(status));
        print_diagnostics(message);
    }
    /* Not exit(): the libraries' threads may still be using what their exit handlers free. */
    quick_exit(flush_output(code));
}

void die_with(const struct rd_error *err)
{
    die(err->status, "%s", err->text);
}

int flush_output(int code)
{
    if (!fflush(stdout) && !ferror(stdout))
        return code;
    perror("ringctl: cannot write the output");
    return EXIT_FAILURE;
}
