/* Writes Prometheus's text format, version 0.0.4. The loop's thread only. */
#include "daemon/broker/admin/prometheus.h"

#include <string.h>

void rd_page_begin(struct rd_page *page, const char *type, const char *name, const char *help)
{
    page->name = name;
    fprintf(page->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_quoted(FILE *out, const char *text)
{
    fputc('"', out);
    for (; *text; text++) {
        if (strchr("\\\"\n", *text))
            fputc('\\', out);
        fputc(*text == '\n' ? 'n' : *text, out);
    }
    fputc('"', out);
}

void rd_page_put(struct rd_page *page, const char *suffix, const char *const *labels, double value)
{
    fprintf(page->out, "%s%s", page->name, suffix);
    for (const char *const *label = labels; *label; label += 2) {
        fprintf(page->out, "%c%s=", label == labels ? '{' : ',', label[0]);
        put_quoted(page->out, label[1]);
    }
    fprintf(page->out, "%s %.15g\n", *labels ? "}" : "", value);
}

void rd_page_put_times(struct rd_page *page, const struct rd_histogram *times, const char *kernel)
{
    const char *by = kernel ? "kernel" : NULL;
    uint64_t count = 0;

    for (unsigned i = 0; i < RD_COUNTER_BUCKETS; i++) {
        char bound[32] = "+Inf";

        if (i < RD_COUNTER_BUCKETS - 1)
            snprintf(bound, sizeof bound, "%.12g",
                     rd_seconds(UINT64_C(1) << (RD_COUNTER_SHIFT + i)));
        count += times->bucket[i];
        rd_page_put(page, "_bucket",
                    kernel ? RD_LABELS(by, kernel, "le", bound) : RD_LABELS("le", bound),
                    (double)count);
    }
    rd_page_put(page, "_sum", RD_LABELS(by, kernel), rd_seconds(times->sum_ns));
    rd_page_put(page, "_count", RD_LABELS(by, kernel), (double)count);
}
