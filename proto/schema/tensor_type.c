/* Reads the text of a tensor's type, such as `tensor<f32>[batch, 1<=length<=512, 384]`. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/base/text.h"
#include "proto/schema/definition.h"
#include "proto/schema/scalar.h"
#include "proto/schema/tensor.h"

#define REFUSE(err, ...) rd_fail(err, RINGD_E_BAD_MANIFEST, __VA_ARGS__)

#define DIGITS "0123456789"
#define WORD "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_" DIGITS
#define NAME_BYTES (RD_MAX_RANK * (RD_IDENTIFIER_MAX + 24) + 16)

/* Each of these takes one token if it is there, with the spaces before it. */

static bool take(const char **at, const char *token)
{
    *at += strspn(*at, " \t");
    return rd_skip_prefix(at, token);
}

static bool take_number(const char **at, uint32_t *number)
{
    size_t digits = strspn(*at += strspn(*at, " \t"), DIGITS);

    if (digits)
        *number = (uint32_t)MIN(strtoull(*at, NULL, 10), UINT32_MAX);
    *at += digits;
    return digits;
}

static bool take_word(const char **at, char word[RD_IDENTIFIER_MAX + 1])
{
    size_t len = strspn(*at += strspn(*at, " \t"), WORD);

    if (!len || len > RD_IDENTIFIER_MAX || strchr(DIGITS, **at))
        return false;
    snprintf(word, len + 1, "%s", *at);
    *at += len;
    return true;
}

static bool take_axis(const char **at, struct rd_axis *axis, char name[RD_IDENTIFIER_MAX + 1])
{
    *axis = (struct rd_axis){.max = RD_MAX_AXIS};
    if (take_number(at, &axis->min) && !take(at, "<=")) {
        axis->max = axis->min;
        return true;
    }
    if (take_word(at, name))
        axis->name = name;
    else if (!take(at, "?"))
        return false;
    return !take(at, "<=") || take_number(at, &axis->max);
}

static int take_axes(const char **at, struct rd_axes *axes, unsigned *rank, struct rd_error *err)
{
    for (*rank = 0; !take(at, "]"); ++*rank) {
        struct rd_axis *axis = &axes->of[*rank];

        if (*rank == RD_MAX_RANK)
            return REFUSE(err, "a tensor has at most %d axes", RD_MAX_RANK);
        if ((*rank && !take(at, ",")) || !take_axis(at, axis, axes->names[*rank]))
            return REFUSE(err,
                          "axis %u must be a number, a name or '?', the last two perhaps with "
                          "bounds, as in 1<=length<=512",
                          *rank);
        if (axis->min > axis->max || axis->max > RD_MAX_AXIS)
            return REFUSE(err, "axis %u must have a size from 0 to %u, the lesser bound first",
                          *rank, RD_MAX_AXIS);
    }
    return RINGD_OK;
}

/* One spelling for each type, which is what a description has. */
static void spell(char name[NAME_BYTES], const struct rd_type *element, const struct rd_axis *axes,
                  unsigned rank)
{
    snprintf(name, NAME_BYTES, "tensor<%s>[", element->name);
    for (const struct rd_axis *axis = axes; axis < axes + rank; axis++) {
        bool is_number = !axis->name && axis->min == axis->max;

        if (axis > axes)
            rd_join(name, NAME_BYTES, "", ", ");
        if (is_number || axis->min)
            rd_join(name, NAME_BYTES, "", "%" PRIu32 "%s", axis->min, is_number ? "" : "<=");
        if (!is_number)
            rd_join(name, NAME_BYTES, "", "%s", axis->name ? axis->name : "?");
        if (!is_number && axis->max < RD_MAX_AXIS)
            rd_join(name, NAME_BYTES, "", "<=%" PRIu32, axis->max);
    }
    rd_join(name, NAME_BYTES, "", "]");
}

static const struct rd_type *take_element(const char **at, struct rd_error *err)
{
    char word[RD_IDENTIFIER_MAX + 1];
    struct rd_suggestion suggestion = {.word = word};
    const struct rd_type *element;

    if (!take(at, "tensor<") || !take_word(at, word) || !take(at, ">") || !take(at, "[")) {
        REFUSE(err, "a tensor is written as in tensor<f32>[batch, 384]");
        return NULL;
    }
    element = rd_builtin_type(word);
    if (element && rd_type_is_scalar(element))
        return element;
    if (!element)
        rd_builtin_suggest(&suggestion);
    REFUSE(err, "a tensor's elements are bool, integers or floats, not '%s'%s", word,
           suggestion.hint);
    return NULL;
}

struct rd_definition *rd_define_tensor(struct rd_schema *schema, const char *text,
                                       struct rd_error *err)
{
    const struct rd_type *element = take_element(&text, err);
    struct rd_definition *definition;
    char name[NAME_BYTES];
    struct rd_axes *axes;
    unsigned rank = 0;

    if (!element)
        return NULL;
    if (!(axes = calloc(1, sizeof *axes)))
        rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    if (!axes || take_axes(&text, axes, &rank, err) ||
        (text[strspn(text, " \t")] && REFUSE(err, "nothing may follow a tensor's axes"))) {
        free(axes);
        return NULL;
    }
    spell(name, element, axes->of, rank);
    if (!(definition = rd_schema_define(schema, RD_KIND_TENSOR, name, NULL, err))) {
        free(axes);
        return NULL;
    }
    definition->axes = axes;
    definition->type.size = (2 + rank) * sizeof(uint32_t);
    definition->type.align = sizeof(uint32_t);
    definition->type.element = element;
    definition->type.rank = rank;
    definition->type.axes = axes->of;
    definition->type.has_tensors = true;
    definition->type.span_count = 1;
    definition->type.nesting = 1;
    definition->type.header = element->header;
    return definition;
}
