/* A manifest's parameter with its value, as expressions and the generated code see it. */
#ifndef RD_PARAM_H
#define RD_PARAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/schema/description.h"

enum rd_param_type {
    RD_PARAM_INT,
    RD_PARAM_FLOAT,
    RD_PARAM_BOOL,
    RD_PARAM_WORD,
    RD_PARAM_PATH,
};

/* Only a path's text is free-form: the others are safe to write into code. */
struct rd_param_item {
    int64_t number;   /* an int, a bool, or a word's place among the choices */
    const char *text; /* a finite float, a word or an absolute path; else NULL */
};

struct rd_param {
    const char *name;
    enum rd_param_type type; /* of each item */
    enum rd_given_by given_by;
    bool is_list;
    bool is_pending;            /* only its name is known so far */
    bool is_null;               /* then it has no items */
    const char *const *choices; /* ends with NULL; NULL if any word will do */
    size_t count;
    const struct rd_param_item *items;
};

#endif
