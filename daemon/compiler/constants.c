/* Writes a kernel's parameters as the macros that ringd/kernel/params.h pastes together. */
#include "daemon/compiler/job.h"

#include <inttypes.h>
#include <stdlib.h>

static void write_item(FILE *out, const struct rd_param *param, struct rd_param_item item)
{
    if (param->type == RD_PARAM_FLOAT)
        fprintf(out, "%a", item.text ? strtod(item.text, NULL) : 0);
    else if (param->type == RD_PARAM_BOOL)
        fputs(item.number ? "true" : "false", out);
    else if (param->type == RD_PARAM_WORD && param->is_null)
        fputs("-1LL", out);
    else if (param->type == RD_PARAM_WORD && !param->choices)
        fprintf(out, "rd::word(\"%s\")", item.text);
    else
        fprintf(out, "%" PRId64 "LL", item.number);
}

static void write_choices(FILE *out, const struct rd_param *param)
{
    fprintf(out, "#define RINGD_PARAM_%s_CHOICE(listed, text) %s\n", param->name,
            param->choices ? "listed()" : "rd::word(text)");
    for (int i = 0; param->choices && param->choices[i]; i++)
        fprintf(out, "#define RINGD_PARAM_%s_IS_%s() %dLL\n", param->name, param->choices[i], i);
}

static void write_list(FILE *out, const struct rd_param *param)
{
    fprintf(out, "#define RINGD_PARAM_%s_LEN() %zu\n", param->name, param->count);
    fprintf(out, "#define RINGD_PARAM_%s_AT(i) rd::item(i", param->name);
    for (size_t i = 0; i < param->count; i++) {
        fputs(", ", out);
        write_item(out, param, param->items[i]);
    }
    fputs(")\n", out);
}

/* A path stays out, so its text is never code, and other files of weights need no compilation. */
void rd_write_param(FILE *out, const struct rd_param *param)
{
    fprintf(out, "#define RINGD_PARAM_%s_SET() %d\n", param->name, !param->is_null);
    if (param->type == RD_PARAM_WORD)
        write_choices(out, param);
    if (param->is_list) {
        write_list(out, param);
    } else if (param->type != RD_PARAM_PATH) {
        fprintf(out, "#define RINGD_PARAM_%s_VALUE() (", param->name);
        write_item(out, param, param->is_null ? (struct rd_param_item){0} : param->items[0]);
        fputs(")\n", out);
    }
}
