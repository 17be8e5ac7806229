/* Evaluates what stands between `${` and `}`. docs/manifest.md lists the operators. */
#ifndef RD_EXPR_H
#define RD_EXPR_H

#include "daemon/abi/device_figures.h"
#include "daemon/compiler/manifest/param.h"
#include "proto/base/error.h"

/* The names that an expression may use. */
struct rd_expr_names {
    const struct rd_param *params;
    size_t count;
    struct rd_device_figures device;
    const int64_t *index; /* `i`, or NULL outside a counted state */
};

struct rd_expr_value {
    bool is_null;                /* it mentions a null parameter; then the rest means nothing */
    enum rd_param_type type;     /* a bool counts as an int */
    const struct rd_param *list; /* if it is a whole list */
    const char *const *choices;  /* of the parameter that a word came from */
    int64_t number;
    const char *text; /* of anything but an int: `len` bytes, in a parameter or the expression */
    int len;
};

/*
 * Evaluates the expression at `*cursor`, and moves that past the closing `}`. Fails with
 * RINGD_E_INVALID and a cause that has no place yet, or with RINGD_E_AGAIN if it mentions a pending
 * parameter.
 */
int rd_expr_evaluate(const char **cursor, const struct rd_expr_names *names,
                     struct rd_expr_value *out, struct rd_error *err);

/* Item `index` of a parameter. */
struct rd_expr_value rd_expr_item(const struct rd_param *param, size_t index);

#endif
