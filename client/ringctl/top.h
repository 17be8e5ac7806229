/* The parts of `ringctl top`. */
#ifndef RD_TOP_H
#define RD_TOP_H

#include "client/ringctl/ringctl.h"

/*
 * top_view.c: what happened between two answers to `activity`, as --json prints it. With a NULL
 * `before`, or one from another daemon, rates and latencies are null.
 */
json_object *make_view(json_object *before, json_object *now);

/* top_screen.c */
struct screen {
    size_t columns, rows; /* SIZE_MAX unless it is a terminal's */
    bool live;            /* draw over what is there */
};

/* The view may also be {"error", "message"}, while there is no daemon. */
void draw_view(json_object *view, struct screen screen);

#endif
