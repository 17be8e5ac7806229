/* Files that appear whole or not at all: written beside their place, then renamed into it. */
#ifndef RD_DRAFT_H
#define RD_DRAFT_H

#include <stddef.h>

#include "proto/error.h"

struct draft;

/* NULL on failure. `path` must outlive the draft. A signal that ends the program removes it. */
struct draft *draft_open(const char *path, struct rd_error *err);

int draft_write(struct draft *draft, const void *data, size_t len, struct rd_error *err);

/* Renames every open draft, once all of them are on the disk. */
int drafts_publish(struct rd_error *err);

/* Frees every draft, and removes those that were not published. */
void drafts_close(void);

#endif
