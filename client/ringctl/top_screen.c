/* Lays a view out as text. Where room is short, the least needed columns and the idlest rows go. */
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/ringctl/top.h"
#include "proto/base/text.h"

#define CELL_BYTES 128
#define LINE_BYTES 1024
#define MAX_COLUMNS 16
#define GAP 2
#define LONGEST_LIVE_CELL 28
#define STALE_SECONDS 2

struct column {
    const char *heading;
    const char *key;
    void (*format)(char *cell, json_object *row, const char *key);
    int width;         /* the minimum; negative for text, which is aligned left */
    unsigned priority; /* the lowest is dropped first */
};

struct screen_cursor {
    struct screen screen;
    size_t lines; /* drawn so far */
};

/* ---- Cells ---- */

static void as_text(char *cell, json_object *row, const char *key)
{
    const char *text = json_object_get_string(json_object_object_get(row, key));

    snprintf(cell, CELL_BYTES, "%s", text ? text : "-");
}

/* To about three figures, in the first of `units` that keeps it under 1000. */
static void scale(char *cell, json_object *number, double step, const char *const *units)
{
    double value = json_object_get_double(number);

    for (; value >= 999.5 && units[1]; units++)
        value /= step;
    if (!number)
        snprintf(cell, CELL_BYTES, "-");
    else
        snprintf(cell, CELL_BYTES, "%.*f%s", value < 99.95 && value != (int)value, value, *units);
}

static void as_count(char *cell, json_object *row, const char *key)
{
    scale(cell, json_object_object_get(row, key), 1000,
          (const char *const[]){"", "k", "M", "G", "T", NULL});
}

static void as_time(char *cell, json_object *row, const char *key)
{
    scale(cell, json_object_object_get(row, key), 1000,
          (const char *const[]){"us", "ms", "s", NULL});
}

static void as_bytes(char *cell, json_object *row, const char *key)
{
    scale(cell, json_object_object_get(row, key), 1024,
          (const char *const[]){"", "K", "M", "G", "T", NULL});
}

static void as_caller(char *cell, json_object *row, const char *key)
{
    const char *address = rd_json_string(row, "address", "");
    const char *around = strchr(address, ':') ? "[]" : "\0";

    if (rd_json_member(row, "pid", json_type_int))
        snprintf(cell, CELL_BYTES, "%s[%" PRIu64 "]", rd_json_string(row, key, ""),
                 rd_json_u64(row, "pid", 0));
    else if (*address)
        snprintf(cell, CELL_BYTES, "%.1s%s%.1s:%" PRIu64, around, address, around + 1,
                 rd_json_u64(row, "port", 0));
    else
        snprintf(cell, CELL_BYTES, "-");
}

static void as_user(char *cell, json_object *row, const char *key)
{
    json_object *uid = rd_json_member(row, key, json_type_int);
    const struct passwd *user = uid ? getpwuid((uid_t)json_object_get_int64(uid)) : NULL;

    if (user)
        snprintf(cell, CELL_BYTES, "%s", user->pw_name);
    else
        as_text(cell, row, uid ? key : "certificate");
}

static void as_transport(char *cell, json_object *row, const char *key)
{
    snprintf(cell, CELL_BYTES, "%s%s", rd_json_string(row, key, "?"),
             rd_json_length(json_object_object_get(row, "fallbacks")) ? "!" : "");
}

static const struct column kernel_columns[] = {
    {"KERNEL", "id", as_text, -6, 9},
    {"STATE", "state", as_text, -7, 5},
    {"WHERE", "placement", as_text, -8, 4},
    {"REQ/S", "requests_per_s", as_count, 5, 8},
    {"ERR/S", "errors_per_s", as_count, 5, 7},
    {"DEPTH", "depth", as_count, 5, 6},
    {"P50", "p50_us", as_time, 6, 4},
    {"P99", "p99_us", as_time, 6, 4},
    {"LANES", "lanes", as_count, 5, 3},
    {"TOTAL", "requests", as_count, 5, 2},
    {"DEVICE", "device_bytes", as_bytes, 6, 1},
    {"PINNED", "pinned_bytes", as_bytes, 6, 1},
    {"EVICT/S", "evictions_per_s", as_count, 7, 1},
    {"WAIT/S", "waited_us_per_s", as_time, 6, 1},
    {0},
};

static const struct column caller_columns[] = {
    {"CALLER", "process", as_caller, -6, 9},     {"USER", "uid", as_user, -4, 2},
    {"VIA", "transport", as_transport, -4, 7},   {"KERNEL", "kernel", as_text, -6, 6},
    {"REQ/S", "requests_per_s", as_count, 5, 8}, {"ERR/S", "errors_per_s", as_count, 5, 5},
    {"DEPTH", "depth", as_count, 5, 4},          {"MEAN", "mean_us", as_time, 6, 3},
    {"TOTAL", "requests", as_count, 5, 1},       {0},
};

/* ---- Lines ---- */

/* All is made printable ASCII, so that no text can move the cursor, and each byte is a column. */
__attribute__((format(printf, 3, 4))) static void put_line(struct screen_cursor *cursor,
                                                           bool heading, const char *format, ...)
{
    char line[LINE_BYTES], *text;
    size_t room = cursor->screen.columns < sizeof line ? cursor->screen.columns : sizeof line;
    va_list args;

    if (cursor->lines >= cursor->screen.rows)
        return;
    va_start(args, format);
    text = format_text(format, args);
    va_end(args);
    rd_printable(line, sizeof line, text, strlen(text));
    free(text);
    cursor->lines++;
    if (cursor->screen.live)
        printf("\033[%zuH%s%-*.*s\033[m", cursor->lines, heading ? "\033[7m" : "", (int)room,
               (int)room, line);
    else
        puts(line);
}

/* Gives each column its width, or 0 if it is left out. */
static void fit(const struct screen_cursor *cursor, const struct column *columns, json_object *rows,
                size_t count, size_t *widths)
{
    size_t total = 0;

    for (size_t c = 0; columns[c].heading; c++) {
        widths[c] = (size_t)abs(columns[c].width);
        for (size_t r = 0; r < count; r++) {
            char cell[CELL_BYTES];

            columns[c].format(cell, json_object_array_get_idx(rows, r), columns[c].key);
            if (widths[c] < strlen(cell))
                widths[c] = strlen(cell);
        }
        if (cursor->screen.live && widths[c] > LONGEST_LIVE_CELL)
            widths[c] = LONGEST_LIVE_CELL;
        total += widths[c] + GAP;
    }
    for (unsigned need = 1; need < columns[0].priority; need++)
        for (size_t c = MAX_COLUMNS; c-- > 0 && total - GAP > cursor->screen.columns;)
            if (widths[c] && columns[c].priority == need) {
                total -= widths[c] + GAP;
                widths[c] = 0;
            }
}

/* A NULL `row` is the heading. */
static void put_row(struct screen_cursor *cursor, const struct column *columns,
                    const size_t *widths, json_object *row)
{
    char line[MAX_COLUMNS * (CELL_BYTES + GAP)] = "", cell[CELL_BYTES];
    size_t len = 0;

    for (size_t c = 0; columns[c].heading; c++) {
        int width = (int)widths[c];

        if (!width)
            continue;
        if (row)
            columns[c].format(cell, row, columns[c].key);
        len += (size_t)snprintf(line + len, sizeof line - len, "%*s%*.*s", len ? GAP : 0, "",
                                columns[c].width < 0 ? -width : width, width,
                                row ? cell : columns[c].heading);
    }
    put_line(cursor, !row, "%s", line);
}

/* Takes a gap, a heading and at most `room` more lines. */
static void put_table(struct screen_cursor *cursor, const struct column *columns, json_object *rows,
                      size_t room)
{
    size_t count = rd_json_length(rows), widths[MAX_COLUMNS] = {0};
    size_t shown = count <= room ? count : room - (room > 1);

    fit(cursor, columns, rows, shown, widths);
    put_line(cursor, false, "%s", "");
    put_row(cursor, columns, widths, NULL);
    for (size_t r = 0; r < shown; r++)
        put_row(cursor, columns, widths, json_object_array_get_idx(rows, r));
    if (shown < count && shown < room)
        put_line(cursor, false, "and %zu more", count - shown);
}

/* ---- The parts of a view ---- */

/* Where not all are resident: the table may have room for few of them. */
static void put_placements(struct screen_cursor *cursor, json_object *kernels)
{
    static const char *const names[] = {"resident", "on_demand", "waiting", "parked", "held"};
    size_t counts[sizeof names / sizeof *names] = {0};

    for (size_t k = 0; k < rd_json_length(kernels); k++)
        for (size_t i = 0; i < sizeof names / sizeof *names; i++)
            counts[i] += !strcmp(
                rd_json_string(json_object_array_get_idx(kernels, k), "placement", ""), names[i]);
    if (counts[0] < rd_json_length(kernels))
        put_line(cursor, false,
                 "kernels: %zu resident, %zu on demand, %zu waiting, %zu parked, %zu held",
                 counts[0], counts[1], counts[2], counts[3], counts[4]);
}

static void put_summary(struct screen_cursor *cursor, json_object *view)
{
    json_object *engine = rd_json_member(view, "engine", json_type_object);
    json_object *troubles = rd_json_member(view, "troubles", json_type_array);
    double age = json_object_get_double(json_object_object_get(view, "sample_age_s"));
    uint64_t up = rd_json_u64(view, "uptime_s", 0);
    char unused[CELL_BYTES], all[CELL_BYTES];

    as_bytes(unused, view, "device_free_bytes");
    as_bytes(all, view, "device_bytes");
    put_line(cursor, false, "ringd %s, %s, up " UPTIME_FORMAT ", connections: %" PRIu64 "%s",
             rd_json_string(view, "version", "?"), rd_json_length(troubles) ? "NOT READY" : "ready",
             UPTIME(up), rd_json_u64(view, "connections", 0),
             cursor->screen.live ? "; q quits" : "");
    put_line(cursor, false, "%s (%s), %s of %s free, restarts: %" PRIu64,
             rd_json_string(engine, "name", "?"), rd_json_string(engine, "device", "?"), unused,
             all, rd_json_u64(engine, "restarts", 0));
    put_placements(cursor, rd_json_member(view, "kernels", json_type_array));
    for (size_t i = 0; i < rd_json_length(troubles); i++)
        put_line(cursor, false, "%s",
                 rd_json_string(json_object_array_get_idx(troubles, i), "message", "?"));
    if (age >= STALE_SECONDS)
        put_line(cursor, false, "the engine is away or busy, so its figures are %.0f s old", age);
}

/* Puts at most `room` of them, and returns how many there are. */
static size_t put_fallbacks(struct screen_cursor *cursor, json_object *callers, size_t room)
{
    size_t count = 0;

    for (size_t r = 0; r < rd_json_length(callers); r++) {
        json_object *row = json_object_array_get_idx(callers, r);
        json_object *fallbacks = json_object_object_get(row, "fallbacks");

        for (size_t i = 0; i < rd_json_length(fallbacks); i++) {
            json_object *fallback = json_object_array_get_idx(fallbacks, i);
            char who[CELL_BYTES];

            if (count++ >= room)
                continue;
            as_caller(who, row, "process");
            put_line(cursor, false, "! %s has no lane to %s: %s", who,
                     rd_json_string(fallback, "kernel", "?"),
                     rd_json_string(fallback, "reason", "?"));
        }
    }
    return count;
}

static void put_tables(struct screen_cursor *cursor, json_object *view)
{
    const size_t frames = 4; /* a gap and a heading for each */
    json_object *kernels = rd_json_member(view, "kernels", json_type_array);
    json_object *callers = rd_json_member(view, "callers", json_type_array);
    size_t left = cursor->screen.rows - cursor->lines, room = left > frames ? left - frames : 1;
    size_t fallbacks = put_fallbacks(cursor, callers, 0), notes = MIN(fallbacks, room / 3);
    size_t for_kernels;

    /* Each table has half, and whatever the other does not need. */
    room -= notes;
    for_kernels = MIN(rd_json_length(kernels), room - MIN(rd_json_length(callers), room / 2));
    put_table(cursor, kernel_columns, kernels, for_kernels);
    put_table(cursor, caller_columns, callers, room - for_kernels);
    put_fallbacks(cursor, callers, notes);
}

void draw_view(json_object *view, struct screen screen)
{
    struct screen_cursor cursor = {.screen = screen};

    if (rd_json_string(view, "error", NULL)) {
        put_line(&cursor, false, "waiting for the daemon%s", screen.live ? "; q quits" : "");
        put_line(&cursor, false, "%s", rd_json_string(view, "message", "?"));
    } else {
        put_summary(&cursor, view);
        put_tables(&cursor, view);
    }
    if (screen.live && cursor.lines < screen.rows)
        printf("\033[%zuH\033[J", cursor.lines + 1);
}
