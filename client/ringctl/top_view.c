/* Turns two of the daemon's totals into the rates and latencies of the time between them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/ringctl/top.h"
#include "proto/base/clock.h"
#include "proto/base/process.h"

#define MAX_BUCKETS 64

struct view_interval {
    json_object *before; /* NULL if there is nothing to compare with */
    double seconds;
    uint64_t first_bucket_ns;
    size_t next; /* where to look first, as the lists keep their order */
};

/* `keys` end with NULL. Those that `from` lacks become null. */
static void copy(json_object *to, json_object *from, const char *const *keys)
{
    for (; *keys; keys++)
        json_object_object_add(to, *keys, json_object_get(json_object_object_get(from, *keys)));
}

#define COPY(to, from, ...) copy(to, from, (const char *const[]){__VA_ARGS__, NULL})

/* NAN is null. */
static void set_number(json_object *object, const char *key, double value)
{
    char text[32];

    snprintf(text, sizeof text, "%.2f", value);
    json_object_object_add(object, key,
                           isnan(value) ? NULL : json_object_new_double_s(value, text));
}

static uint64_t growth(json_object *before, json_object *now, const char *key)
{
    uint64_t first = rd_json_u64(before, key, 0), second = rd_json_u64(now, key, 0);

    return second > first ? second - first : 0;
}

static void set_rates(json_object *row, const struct view_interval *interval, json_object *before,
                      json_object *now)
{
    set_number(row, "requests_per_s", (double)growth(before, now, "requests") / interval->seconds);
    set_number(row, "errors_per_s", (double)growth(before, now, "errors") / interval->seconds);
    COPY(row, now, "requests", "errors", "depth");
}

/* The entry of `list`, in the earlier answer, that agrees with `entry` on both keys. */
static json_object *earlier(struct view_interval *interval, const char *list, json_object *entry,
                            const char *name, const char *number)
{
    json_object *entries = rd_json_member(interval->before, list, json_type_array);

    for (size_t i = 0; i < rd_json_length(entries); i++) {
        json_object *each =
            json_object_array_get_idx(entries, interval->next++ % rd_json_length(entries));

        if ((!number || rd_json_u64(each, number, 0) == rd_json_u64(entry, number, 0)) &&
            !strcmp(rd_json_string(each, name, ""), rd_json_string(entry, name, "")))
            return each;
    }
    return NULL;
}

static uint64_t bucket_of(json_object *kernel, size_t index)
{
    json_object *took = rd_json_member(kernel, "took", json_type_array);

    return index < rd_json_length(took)
               ? json_object_get_uint64(json_object_array_get_idx(took, index))
               : 0;
}

/* Each bucket ends at twice the last one's end, and its requests are taken as spread evenly. */
static double quantile_us(const struct view_interval *interval, json_object *before,
                          json_object *now, double q)
{
    double counts[MAX_BUCKETS], rank = 0, low = 0, high = (double)interval->first_bucket_ns / RD_US;

    for (size_t i = 0; i < MAX_BUCKETS; i++) {
        counts[i] = (double)bucket_of(now, i) - (double)bucket_of(before, i);
        rank += q * counts[i];
    }
    for (size_t i = 0; interval->before && rank > 0 && i < MAX_BUCKETS; i++) {
        if (rank <= counts[i])
            return low + (high - low) * rank / counts[i];
        rank -= counts[i];
        low = high;
        high *= 2;
    }
    return NAN;
}

static json_object *view_kernel(struct view_interval *interval, json_object *now)
{
    json_object *before = earlier(interval, "kernels", now, "id", NULL);
    json_object *row = json_object_new_object();

    COPY(row, now, "id", "state", "placement", "evictions", "waited_us");
    set_rates(row, interval, before, now);
    set_number(row, "evictions_per_s",
               (double)growth(before, now, "evictions") / interval->seconds);
    set_number(row, "waited_us_per_s",
               (double)growth(before, now, "waited_us") / interval->seconds);
    set_number(row, "p50_us", quantile_us(interval, before, now, 0.5));
    set_number(row, "p99_us", quantile_us(interval, before, now, 0.99));
    COPY(row, now, "lanes", "device_bytes", "pinned_bytes");
    return row;
}

static json_object *view_caller(struct view_interval *interval, json_object *now)
{
    json_object *before = earlier(interval, "callers", now, "transport", "serial");
    json_object *row = json_object_new_object(), *fallbacks;
    struct rd_process_name name = rd_process_name((pid_t)rd_json_i64(now, "pid", 0));
    uint64_t requests = growth(before, now, "requests"), took_ns = growth(before, now, "took_ns");

    COPY(row, now, "transport", "kernel", "pid", "uid", "address", "port", "certificate");
    rd_json_set_string(row, "process", *name.text ? name.text : NULL);
    set_rates(row, interval, before, now);
    set_number(row, "mean_us",
               interval->before && requests && took_ns ? (double)took_ns / (double)requests / RD_US
                                                       : NAN);
    fallbacks = json_object_get(rd_json_member(now, "fallbacks", json_type_array));
    json_object_object_add(row, "fallbacks", fallbacks ? fallbacks : json_object_new_array());
    return row;
}

/* Busiest first, and otherwise in a stable order. */
static int compare_rows(const void *first, const void *second)
{
    static const char *const keys[] = {"requests_per_s", "depth", "requests"};
    json_object *a = *(json_object *const *)first, *b = *(json_object *const *)second;

    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        double x = json_object_get_double(json_object_object_get(a, keys[i]));
        double y = json_object_get_double(json_object_object_get(b, keys[i]));

        if (x != y)
            return x < y ? 1 : -1;
    }
    return strcmp(rd_json_string(a, "id", ""), rd_json_string(b, "id", ""));
}

static void set_rows(json_object *view, struct view_interval *interval, json_object *now,
                     const char *list,
                     json_object *(*view_one)(struct view_interval *interval, json_object *now))
{
    json_object *entries = rd_json_member(now, list, json_type_array);
    json_object *rows = json_object_new_array();

    for (size_t i = 0; i < rd_json_length(entries); i++)
        json_object_array_add(rows, view_one(interval, json_object_array_get_idx(entries, i)));
    json_object_array_sort(rows, compare_rows);
    json_object_object_add(view, list, rows);
}

json_object *make_view(json_object *before, json_object *now)
{
    uint64_t between_ns = growth(before, now, "clock_ns");
    bool same = before && between_ns &&
                rd_json_u64(before, "pid", 0) == rd_json_u64(now, "pid", 0) &&
                rd_json_u64(before, "uptime_s", 0) <= rd_json_u64(now, "uptime_s", 0);
    struct view_interval interval = {
        .before = same ? before : NULL,
        .seconds = same ? (double)between_ns / RD_SECOND : NAN,
        .first_bucket_ns = rd_json_u64(now, "first_bucket_ns", 0),
    };
    json_object *view = json_object_new_object();

    COPY(view, now, "version", "pid", "uptime_s", "engine", "connections", "troubles",
         "device_bytes", "device_free_bytes");
    set_number(view, "interval_s", interval.seconds);
    set_number(view, "sample_age_s",
               (double)(rd_json_u64(now, "clock_ns", 0) - rd_json_u64(now, "sampled_ns", 0)) /
                   RD_SECOND);
    set_rows(view, &interval, now, "kernels", view_kernel);
    set_rows(view, &interval, now, "callers", view_caller);
    return view;
}
