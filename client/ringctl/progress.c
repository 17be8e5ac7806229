/* A line on standard error that follows a long job. */
#include "client/ringctl/progress.h"

#include <string.h>
#include <unistd.h>

#include "client/ringctl/output.h"
#include "proto/base/clock.h"
#include "proto/base/text.h"

#define REDRAW_NS (100 * RD_MS)
#define WIPE "\r\033[K"

#define BYTES_TEXT 16

/* As "12 B" or "1.5 GiB". */
static const char *bytes_text(char text[BYTES_TEXT], uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;

    for (; amount >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++)
        amount /= 1024;
    snprintf(text, BYTES_TEXT, "%.*f %s", unit ? 1 : 0, amount, units[unit]);
    return text;
}

void progress_start(struct progress *progress, uint64_t total)
{
    *progress = (struct progress){
        .total = total,
        .started_at = rd_now_ns(),
        .visible = !output_json && isatty(STDERR_FILENO),
    };
}

void progress_add(struct progress *progress, const char *name, uint64_t bytes)
{
    char label[32], done[BYTES_TEXT], total[BYTES_TEXT], rate[BYTES_TEXT];
    uint64_t now = rd_now_ns();
    double seconds = (double)(now - progress->started_at + 1) / RD_SECOND;

    progress->done += bytes;
    if (!progress->visible || (progress->shown_at && now - progress->shown_at < REDRAW_NS))
        return;
    progress->shown_at = now;
    rd_printable(label, sizeof label, name, strlen(name));
    fprintf(stderr, WIPE "%3u%%  %s of %s, %s/s  %s",
            (unsigned)(100 * progress->done / progress->total), bytes_text(done, progress->done),
            bytes_text(total, progress->total),
            bytes_text(rate, (uint64_t)((double)progress->done / seconds)), label);
}

void progress_end(struct progress *progress)
{
    if (progress->shown_at)
        fputs(WIPE, stderr);
    progress->shown_at = 0;
}
