/* Terms as C++: a constant for each part, so that a shared part is worked out once. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/onnx/emit/writer.h"
#include "daemon/compiler/onnx/ir/polynomial.h"

#define MAX_UNROLLED_SIZE 200 /* terms, of a loop whose loads are overlapped */
#define LEAST_SHIFT 8         /* of an index, that comes from the program rather than the code */
#define MAX_HOISTED_SIZE 500  /* terms, that are searched for parts to work out ahead */

static const char *const real_types[] = {[RD_SINGLE] = "float", [RD_DOUBLE] = "double"};

static bool is_narrow(const rd_term *term)
{
    return term->low > INT32_MIN && term->high <= INT32_MAX;
}

const char *rd_type_name(const rd_term *term)
{
    return term->type != RD_WHOLE ? real_types[term->type]
           : is_narrow(term)      ? "int32_t"
                                  : "int64_t";
}

const char *rd_real_text(struct rd_writer *w, enum rd_kind_of_number type, double value)
{
    if (!isfinite(value))
        return RD_TEXT(w, "(%s)%s", real_types[type],
                       isnan(value) ? "NAN"
                       : value < 0  ? "-INFINITY"
                                    : "INFINITY");
    const char *digits = RD_TEXT(w, "%.*g", type == RD_SINGLE ? 9 : 17, value);
    return RD_TEXT(w, "%s%s%s", digits, strpbrk(digits, ".e") ? "" : ".0",
                   type == RD_SINGLE ? "f" : "");
}

static const char *literal(struct rd_writer *w, enum rd_kind_of_number type, union rd_number value)
{
    if (type != RD_WHOLE)
        return rd_real_text(w, type, value.real);
    return value.whole == INT64_MIN ? "INT64_MIN" : RD_TEXT(w, "%lld", (long long)value.whole);
}

/* The type in which no part of an integer sum or product overflows, or else in which it wraps. */
static const char *type_for_arithmetic(const rd_term *term)
{
    double bound = term->op == RD_OP_MUL;
    for (unsigned i = 0; i < term->count; i++) {
        double size = fmax(1, fmax(-(double)term->args[i]->low, (double)term->args[i]->high));
        bound = term->op == RD_OP_MUL ? bound * size : bound + size;
    }
    return bound <= INT32_MAX ? "int32_t" : bound < 0x1p62 ? "int64_t" : "uint64_t";
}

/* Its arguments as `type`, unless that is NULL, with `separator` between them. */
static const char *arguments(struct rd_writer *w, const rd_term *term, const char *type,
                             const char *separator)
{
    const char **texts = rd_graph_allocate(w->graph, term->count, sizeof *texts);
    for (unsigned i = 0; i < term->count; i++) {
        texts[i] = rd_write_term(w, term->args[i]);
        if (type && strcmp(type, rd_type_name(term->args[i])) != 0)
            texts[i] = RD_TEXT(w, "(%s)%s", type, texts[i]);
    }
    return rd_joined(w->graph, texts, term->count, separator);
}

/* The operators of C++, and else the functions of model/arithmetic.h. */
static const char *const spellings[] = {
    [RD_OP_ADD] = " + ",
    [RD_OP_MUL] = " * ",
    [RD_OP_SUB] = " - ",
    [RD_OP_DIV] = "divide",
    [RD_OP_QUOTIENT] = "quotient",
    [RD_OP_FMOD] = "modulo",
    [RD_OP_POW] = "power",
    [RD_OP_MIN] = "least",
    [RD_OP_MAX] = "most",
    [RD_OP_LESS] = " < ",
    [RD_OP_EQUAL] = " == ",
    [RD_OP_AND] = " & ",
    [RD_OP_OR] = " | ",
    [RD_OP_XOR] = " ^ ",
    [RD_OP_SHIFT_LEFT] = "shift_left",
    [RD_OP_SHIFT_RIGHT] = "shift_right",
};

static const char *operation(struct rd_writer *w, const rd_term *term)
{
    const rd_term *a = term->args[0], *b = term->args[1];
    const char *spelling = spellings[term->op], *type = rd_type_name(is_narrow(a) ? b : a);
    if (a->type == RD_WHOLE && (term->op == RD_OP_ADD || term->op == RD_OP_MUL))
        type = type_for_arithmetic(term);
    else if (a->type == RD_WHOLE && !is_narrow(term))
        type = "int64_t";
    if (term->op == RD_OP_QUOTIENT && a->low >= 0 && b->low > 0)
        return arguments(w, term, RD_TEXT(w, "u%s", type), " / ");
    if (term->op == RD_OP_DIV && a->type != RD_WHOLE)
        spelling = " / ";
    if (*spelling == ' ')
        return arguments(w, term, type, spelling);
    return RD_TEXT(w, "%s<%s>(%s)", spelling, type, arguments(w, term, NULL, ", "));
}

/* The batch's arrays lie end to end, so an index in the workspace needs its request's start. */
static rd_term *packed_index(struct rd_writer *w, const rd_array *array, rd_term *flat)
{
    if (array->storage != RD_IN_WORKSPACE)
        return flat;
    rd_term *best = NULL;
    RD_EACH_ITEM (struct rd_anchor, anchor, w->anchors) {
        rd_term *each = rd_exact_quotient(rd_size(array), anchor->size);
        if (!each || !rd_is_constant(each))
            continue;
        rd_term *index = rd_add(rd_mul(each, rd_sub(anchor->packed, anchor->local)), flat);
        best = !best || index->size < best->size ? index : best;
    }
    return best ? best : rd_add(rd_start_of(w, rd_size(array)), flat);
}

static const char *element(struct rd_writer *w, rd_array *array, rd_term *flat)
{
    rd_term *index = packed_index(w, array, flat);
    int64_t shift = rd_constant_summand(index);
    shift = shift >= LEAST_SHIFT && shift <= RD_MAX_SIZE ? shift : 0;
    const char *rest = rd_write_term(w, rd_plus(index, -shift));
    /* So the times of a loop that was unrolled share their code. */
    rest =
        shift ? RD_TEXT(w, "((int64_t)%s + %s)", rd_add_argument(w, (uint64_t)shift), rest) : rest;
    return RD_TEXT(w, "%s + %s", rd_pointer_to(w, array), rest);
}

const char *rd_output_of(struct rd_writer *w, const rd_array *array)
{
    w->uses_request = true;
    return RD_TEXT(w, "output_of(b.out(r), b.out(r)->%s)",
                   w->graph->outputs.items[array->port]->member);
}

void rd_write_store(struct rd_writer *w, rd_array *array, rd_term *flat, const char *value)
{
    if (array->storage != RD_IN_REPLY) {
        rd_line(w, "store(%s, %s);", element(w, array, flat), value);
        return;
    }
    rd_line(w, "%s(%s, %s);", rd_output_of(w, array), rd_write_term(w, flat), value);
}

static const char *new_name(struct rd_writer *w)
{
    return RD_TEXT(w, "v%u", w->names++);
}

static const char *write_reduction(struct rd_writer *w, const rd_term *term, bool by_warp)
{
    rd_term *variable = term->args[0];
    const char *extent = rd_write_term(w, variable->extent), *all = new_name(w), *k = new_name(w);
    const char *type = term->type == RD_WHOLE ? "int64_t" : rd_type_name(term);
    const char *combine = term->tag == RD_OP_ADD   ? "add"
                          : term->tag == RD_OP_MUL ? "multiply"
                                                   : spellings[term->tag];
    rd_line(w, "%s %s = %s;", type, all,
            literal(w, term->type, rd_identity(term->tag, term->type)));
    if (term->size < MAX_UNROLLED_SIZE && !(term->args[1]->depends & RD_ON_REDUCE))
        rd_line(w, "MODEL_OVERLAPPED");
    rd_line(w, "for (%s %s = %s; %s < %s; %s += %s) {", rd_type_name(variable), k,
            by_warp ? "lane()" : "0", k, extent, k, by_warp ? "ops::lanes" : "1");
    rd_open_scope(w);
    rd_name_term(w, variable, k);
    rd_line(w, "%s = %s<%s>(%s, %s);", all, combine, type, all, rd_write_term(w, term->args[1]));
    rd_close_scope(w);
    rd_line(w, "}");
    if (by_warp)
        rd_line(w, "%s = across_lanes(%s, [](%s x, %s y) { return %s<%s>(x, y); });", all, all,
                type, type, combine, type);
    return is_narrow(term) ? RD_TEXT(w, "(int32_t)%s", all) : all;
}

static const char *write_branch(struct rd_writer *w, const rd_term *term)
{
    const char *condition = rd_write_term(w, term->args[0]), *name = new_name(w);
    rd_line(w, "%s %s;", rd_type_name(term), name);
    rd_line(w, "if (%s) {", condition);
    for (int side = 1; side <= 2; side++) {
        rd_open_scope(w);
        rd_line(w, "%s = %s;", name, rd_write_term(w, term->args[side]));
        rd_close_scope(w);
        rd_line(w, side == 1 ? "} else {" : "}");
    }
    return name;
}

static const char *expression(struct rd_writer *w, const rd_term *term)
{
    const char *first = NULL;
    switch (term->op) {
    case RD_OP_SYMBOL:
        w->uses_request = true;
        return RD_TEXT(w, "b.axis(r, %d)", term->tag);
    case RD_OP_VARIABLE:
        RD_EACH_ITEM (struct rd_definition_of, definition, w->definitions)
            if (definition->variable == term)
                first = rd_write_term(w, definition->value);
        return first;
    case RD_OP_LOAD:
        return RD_TEXT(w, "load(%s)", element(w, term->array, term->args[0]));
    case RD_OP_CALL:
        return RD_TEXT(w, "%s(%s)", term->name, arguments(w, term, NULL, ", "));
    case RD_OP_CHECK:
        w->uses_request = true;
        return RD_TEXT(w, "b.checked(r, %s, %d)", arguments(w, term, NULL, ", "), term->tag);
    case RD_OP_SELECT:
        first = rd_write_term(w, term->args[0]);
        return RD_TEXT(w, "%s ? %s", first,
                       arguments(w, &(rd_term){.count = 2, .args = term->args + 1},
                                 rd_type_name(term), " : "));
    case RD_OP_GROUP:
        return rd_write_term(w, term->args[0]);
    case RD_OP_CAST:
        return RD_TEXT(w, "convert<%s>(%s)", rd_elements[term->tag].device_name,
                       rd_write_term(w, term->args[0]));
    case RD_OP_FUNCTION:
        return RD_TEXT(w, "%s(%s)",
                       term->type == RD_SINGLE ? term->function->single : term->function->wide,
                       rd_write_term(w, term->args[0]));
    default:
        return operation(w, term);
    }
}

const char *rd_write_term(struct rd_writer *w, rd_term *term)
{
    const char *text;
    if (rd_is_constant(term))
        return literal(w, term->type, term->value);
    if (term->op == RD_OP_NAMED) {
        w->uses_request |= term->depends & RD_ON_SHAPE;
        return term->name;
    }
    if (term->scope && !term->scope->closed)
        return term->text;

    if (term->op == RD_OP_ADDRESS) {
        text = element(w, term->array, term->args[0]);
    } else if (term->op == RD_OP_REDUCE) {
        text = write_reduction(w, term, false);
    } else if (term->op == RD_OP_BRANCH) {
        text = write_branch(w, term);
    } else {
        const char *value = expression(w, term);
        rd_line(w, "const %s %s = %s;", rd_type_name(term), text = new_name(w), value);
    }
    rd_name_term(w, term, text);
    return text;
}

/* What a branch or a reduction may never reach is left inside it. */
static void write_parts_without(struct rd_writer *w, rd_term *term, const rd_term *variable,
                                unsigned *budget)
{
    if (!*budget || term->op == RD_OP_VARIABLE)
        return;
    --*budget;
    if (!rd_uses(term, variable))
        rd_write_term(w, term);
    else if (term->op != RD_OP_REDUCE && term->op != RD_OP_BRANCH)
        for (unsigned i = 0; i < term->count; i++)
            write_parts_without(w, term->args[i], variable, budget);
}

void rd_write_parts_without(struct rd_writer *w, rd_term *term, const rd_term *variable)
{
    write_parts_without(w, term, variable, &(unsigned){MAX_HOISTED_SIZE});
}

struct reductions {
    const rd_term *column;
    RD_LIST(rd_term) found;
};

static bool note_reduction(rd_term *part, void *context)
{
    struct reductions *r = context;
    if (part->op == RD_OP_REDUCE && rd_is_closed(part) && !rd_uses(part, r->column))
        RD_APPEND(part->graph, r->found, part);
    return false;
}

static int inner_first(const void *a, const void *b)
{
    return (*(rd_term *const *)a)->id < (*(rd_term *const *)b)->id ? -1 : 1;
}

void rd_write_reductions(struct rd_writer *w, rd_term *body, const rd_term *column, bool by_warp)
{
    struct reductions r = {.column = column};
    rd_find_part(body, note_reduction, &r);
    if (r.found.count)
        qsort(r.found.items, r.found.count, sizeof(rd_term *), inner_first);
    RD_EACH_ITEM (rd_term, term, r.found)
        if (!term->scope || term->scope->closed)
            rd_name_term(w, term, write_reduction(w, term, by_warp));
}
