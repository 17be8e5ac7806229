/*
 * The expression evaluator: recursive descent that computes as it parses. Parse errors (syntax,
 * names and types) are found in every branch, and stop the parse. Math errors count only in the
 * branches taken, and only if no null is mentioned.
 */
#include "daemon/compiler/manifest/expr.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/suggest.h"
#include "proto/base/text.h"

#define MAX_DEPTH 64
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

typedef struct rd_expr_value value;

struct parser {
    const char *at;
    const struct rd_expr_names *names;
    unsigned depth;
    unsigned skipping; /* within this many branches that are not taken */
    bool saw_null;
    struct rd_error parse_error, math_error; /* the first of each; status 0 for none */
};

struct name {
    char text[81];
};

static value integer(int64_t number)
{
    return (value){.type = RD_PARAM_INT, .number = number};
}

/* Also moves to the end of the text, so that every calling function returns without a check. */
__attribute__((format(printf, 2, 3))) static value parse_error(struct parser *p, const char *format,
                                                               ...)
{
    va_list args;
    va_start(args, format);
    if (!p->parse_error.status)
        rd_vfail(&p->parse_error, RINGD_E_INVALID, format, args);
    va_end(args);
    p->at = "";
    return integer(0);
}

__attribute__((format(printf, 2, 3))) static value math_error(struct parser *p, const char *format,
                                                              ...)
{
    va_list args;
    va_start(args, format);
    if (!p->skipping && !p->math_error.status)
        rd_vfail(&p->math_error, RINGD_E_INVALID, format, args);
    va_end(args);
    return integer(0);
}

static value overflow(struct parser *p)
{
    return math_error(p, "overflow: the result does not fit in 64 bits");
}

static char peek(struct parser *p)
{
    p->at += strspn(p->at, " \t\r\n");
    return *p->at;
}

static bool accept(struct parser *p, const char *token)
{
    return peek(p) && rd_skip_prefix(&p->at, token);
}

static value expected(struct parser *p, const char *what)
{
    if (!peek(p))
        return parse_error(p, "expected %s at the end", what);
    return parse_error(p, "expected %s before '%.20s'", what, p->at);
}

static void require(struct parser *p, char token)
{
    if (!accept(p, (char[]){token, '\0'}))
        expected(p, (char[]){'\'', token, '\'', '\0'});
}

static struct name take_name(struct parser *p)
{
    struct name name;
    size_t len = strspn(p->at, NAME_LETTERS);
    snprintf(name.text, sizeof name.text, "%.*s", (int)len, p->at);
    p->at += len;
    return name;
}

static int64_t number_of(struct parser *p, value v)
{
    static const char *const kinds[] = {
        [RD_PARAM_FLOAT] = "a float", [RD_PARAM_WORD] = "a word", [RD_PARAM_PATH] = "a path"};
    if (v.list)
        parse_error(p, "%s is a list; take an item, as in %s[0]", v.list->name, v.list->name);
    else if (v.type != RD_PARAM_INT)
        parse_error(p, "expected a whole number, not %s", kinds[v.type]);
    return v.number;
}

value rd_expr_item(const struct rd_param *param, size_t index)
{
    struct rd_param_item item =
        index < param->count ? param->items[index] : (struct rd_param_item){0};
    const char *text = item.text ? item.text : "";
    return (value){.type = param->type == RD_PARAM_BOOL ? RD_PARAM_INT : param->type,
                   .choices = param->choices,
                   .number = item.number,
                   .text = text,
                   .len = (int)strlen(text)};
}

static const struct rd_param *find_param(const struct parser *p, const char *name)
{
    for (size_t i = 0; i < p->names->count; i++)
        if (strcmp(p->names->params[i].name, name) == 0)
            return &p->names->params[i];
    return NULL;
}

static const struct figure {
    const char *name;
    size_t at;
} figures[] = {
    {"processors", offsetof(struct rd_device_figures, processors)},
    {"processor_threads", offsetof(struct rd_device_figures, processor_threads)},
    {"processor_registers", offsetof(struct rd_device_figures, processor_registers)},
    {"processor_shared_bytes", offsetof(struct rd_device_figures, processor_shared_bytes)},
    {"gpu_mib", offsetof(struct rd_device_figures, gpu_mib)},
    {0},
};

static value refuse_name(struct parser *p, const char *name)
{
    if (strcmp(name, "i") == 0)
        return parse_error(p, "only the other keys of a state with a `count` have `i`, and the "
                              "value of a key that has a list in it");
    struct rd_suggestion suggestion = {.word = name};
    for (size_t i = 0; i < p->names->count; i++)
        rd_suggest(&suggestion, p->names->params[i].name);
    for (const struct figure *figure = figures; figure->name; figure++)
        rd_suggest(&suggestion, figure->name);
    return parse_error(p, "unknown parameter '%s'%s", name,
                       suggestion.best ? suggestion.hint : "; declare it under `params`");
}

static value parse_expression(struct parser *p);

static value parse_reference(struct parser *p, const char *name)
{
    if (strcmp(name, "i") == 0 && p->names->index)
        return integer(*p->names->index);
    const struct rd_param *param = find_param(p, name);
    for (const struct figure *figure = figures; !param && figure->name; figure++)
        if (strcmp(name, figure->name) == 0)
            return integer(*(const uint32_t *)((const char *)&p->names->device + figure->at));
    if (!param)
        return refuse_name(p, name);
    if (param->is_pending) {
        parse_error(p, "a cycle: parameters depend on each other through %s", name);
        p->parse_error.status = RINGD_E_AGAIN;
    }
    p->saw_null |= param->is_null;
    if (!accept(p, "["))
        return param->is_list ? (value){.type = param->type, .list = param}
                              : rd_expr_item(param, 0);
    if (!param->is_list)
        return parse_error(p, "%s is not a list", name);

    int64_t index = number_of(p, parse_expression(p));
    require(p, ']');
    if ((uint64_t)index >= param->count)
        math_error(p, "index %" PRId64 " is outside %s, whose length is %zu", index, name,
                   param->count);
    return rd_expr_item(param, (size_t)index);
}

static value call_len(struct parser *p)
{
    value v = parse_expression(p);
    return v.list ? integer((int64_t)v.list->count) : parse_error(p, "len() takes a list");
}

static value call_pow2(struct parser *p)
{
    int64_t min = number_of(p, parse_expression(p)), power = 1;
    if (min > INT64_MAX / 2 + 1)
        return overflow(p);
    while (power < min)
        power *= 2;
    return integer(power);
}

struct summary {
    size_t count;
    int64_t min, max, sum;
    bool overflows;
};

/* Reads arguments that are numbers, lists of them, or both. */
static struct summary summarise(struct parser *p)
{
    struct summary s = {.min = INT64_MAX, .max = INT64_MIN};
    do {
        value v = parse_expression(p);
        for (size_t i = 0; i < (v.list ? v.list->count : 1); i++, s.count++) {
            int64_t number = number_of(p, v.list ? rd_expr_item(v.list, i) : v);
            s.min = number < s.min ? number : s.min;
            s.max = number > s.max ? number : s.max;
            s.overflows |= __builtin_add_overflow(s.sum, number, &s.sum);
        }
    } while (accept(p, ","));
    return s;
}

static value call_min(struct parser *p)
{
    struct summary s = summarise(p);
    return s.count ? integer(s.min) : math_error(p, "an empty list has no min()");
}

static value call_max(struct parser *p)
{
    struct summary s = summarise(p);
    return s.count ? integer(s.max) : math_error(p, "an empty list has no max()");
}

static value call_sum(struct parser *p)
{
    struct summary s = summarise(p);
    return s.overflows ? overflow(p) : integer(s.sum);
}

static value parse_call(struct parser *p, const char *name)
{
    static const struct {
        const char *name;
        value (*call)(struct parser *p);
    } functions[] = {{"len", call_len},
                     {"min", call_min},
                     {"max", call_max},
                     {"sum", call_sum},
                     {"pow2", call_pow2}};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        if (strcmp(functions[i].name, name) != 0)
            continue;
        value result = functions[i].call(p);
        require(p, ')');
        return result;
    }
    return parse_error(p, "unknown function '%s'; there are len, min, max, sum and pow2", name);
}

static value parse_number(struct parser *p)
{
    struct name digits = take_name(p);
    char *end;
    errno = 0;
    int64_t number = strtoll(digits.text, &end, strncasecmp(digits.text, "0x", 2) ? 10 : 16);
    if (*end || *p->at == '.')
        return parse_error(p, "a number here is whole, and in decimal or 0x digits");
    return errno ? parse_error(p, "overflow: %s does not fit in 64 bits", digits.text)
                 : integer(number);
}

static value parse_word(struct parser *p)
{
    value word = {.type = RD_PARAM_WORD, .text = p->at, .len = (int)strspn(p->at, NAME_LETTERS)};
    p->at += word.len;
    return word;
}

static value parse_operand(struct parser *p)
{
    char first = peek(p);
    if (isdigit((unsigned char)first))
        return parse_number(p);
    if (first == '(' || first == '\'' || first == '"') {
        p->at++;
        value inner = first == '(' ? parse_expression(p) : parse_word(p);
        require(p, (char)(first == '(' ? ')' : first));
        return inner;
    }
    struct name name = take_name(p);
    if (!*name.text)
        return expected(p, "a value");
    return accept(p, "(") ? parse_call(p, name.text) : parse_reference(p, name.text);
}

static value descend(struct parser *p, value (*parse)(struct parser *p))
{
    if (p->depth == MAX_DEPTH)
        return parse_error(p, "nested more than %d levels deep", MAX_DEPTH);
    p->depth++;
    value result = parse(p);
    p->depth--;
    return result;
}

static value parse_unary(struct parser *p)
{
    if (accept(p, "!"))
        return integer(!number_of(p, descend(p, parse_unary)));
    if (!accept(p, "-"))
        return parse_operand(p);
    int64_t number = number_of(p, descend(p, parse_unary));
    return number == INT64_MIN ? overflow(p) : integer(-number);
}

static bool is_word(value v)
{
    return v.type == RD_PARAM_WORD && !v.list;
}

static bool is_choice(const char *const *choices, value word)
{
    for (; choices && *choices; choices++)
        if (strncmp(*choices, word.text, (size_t)word.len) == 0 && !(*choices)[word.len])
            return true;
    return false;
}

/* After `metric ==`, a name needs no quotes to be a word, unless it is only a parameter's. */
static bool equals_word(struct parser *p, value left)
{
    peek(p);
    struct parser ahead = *p;
    value right = parse_word(p);
    if (!right.len || (!is_choice(left.choices, right) && find_param(p, take_name(&ahead).text))) {
        p->at = right.text;
        right = parse_operand(p);
    }
    if (!is_word(right))
        return parse_error(p, "a word can only be compared with a word").number;
    if (left.choices && !right.choices && !is_choice(left.choices, right))
        return parse_error(p, "'%.*s' is not among the choices", right.len, right.text).number;
    return left.len == right.len && memcmp(left.text, right.text, (size_t)left.len) == 0;
}

enum operation {
    OR,
    AND,
    EQ,
    NE,
    LE,
    GE,
    LT,
    GT,
    ADD,
    SUB,
    MUL,
    DIV,
    MOD,
    OPERATION_COUNT
};

/* As in C. A token comes before any that it starts with. */
static const struct {
    const char *token;
    unsigned precedence;
} operators[OPERATION_COUNT] = {
    [OR] = {"||", 1}, [AND] = {"&&", 2}, [EQ] = {"==", 3}, [NE] = {"!=", 3}, [LE] = {"<=", 4},
    [GE] = {">=", 4}, [LT] = {"<", 4},   [GT] = {">", 4},  [ADD] = {"+", 5}, [SUB] = {"-", 5},
    [MUL] = {"*", 6}, [DIV] = {"/", 6},  [MOD] = {"%", 6},
};

static value apply(struct parser *p, enum operation operation, int64_t a, int64_t b)
{
    const bool truths[] = {[OR] = a || b, [AND] = a && b, [EQ] = a == b,          [NE] = a != b,
                           [LE] = a <= b, [GE] = a >= b,  [LT] = a<b, [GT] = a> b};
    int64_t result;
    switch (operation) {
    case ADD:
        return __builtin_add_overflow(a, b, &result) ? overflow(p) : integer(result);
    case SUB:
        return __builtin_sub_overflow(a, b, &result) ? overflow(p) : integer(result);
    case MUL:
        return __builtin_mul_overflow(a, b, &result) ? overflow(p) : integer(result);
    case DIV:
    case MOD:
        if (b == 0)
            return math_error(p, "division by zero");
        if (a == INT64_MIN && b == -1)
            return overflow(p);
        return integer(operation == DIV ? a / b : a % b);
    default:
        return integer(truths[operation]);
    }
}

static bool accept_operator(struct parser *p, unsigned min, enum operation *out)
{
    for (*out = OR; *out < OPERATION_COUNT; ++*out)
        if (operators[*out].precedence >= min && accept(p, operators[*out].token))
            return true;
    return false;
}

static value parse_binary(struct parser *p, unsigned min)
{
    value left = parse_unary(p);
    for (enum operation operation; accept_operator(p, min, &operation);) {
        if (is_word(left) && (operation == EQ || operation == NE)) {
            left = integer(equals_word(p, left) == (operation == EQ));
            continue;
        }
        int64_t a = number_of(p, left);
        bool decided = operation == (a ? OR : AND);
        p->skipping += decided;
        int64_t b = number_of(p, parse_binary(p, operators[operation].precedence + 1));
        p->skipping -= decided;
        left = apply(p, operation, a, b);
    }
    return left;
}

static value parse_branch(struct parser *p, bool taken)
{
    p->skipping += !taken;
    value result = parse_expression(p);
    p->skipping -= !taken;
    return result;
}

static value parse_conditional(struct parser *p)
{
    value first = parse_binary(p, 0);
    if (!accept(p, "?"))
        return first;
    bool holds = number_of(p, first);
    value yes = parse_branch(p, holds);
    require(p, ':');
    value no = parse_branch(p, !holds);
    return holds ? yes : no;
}

static value parse_expression(struct parser *p)
{
    return descend(p, parse_conditional);
}

int rd_expr_evaluate(const char **cursor, const struct rd_expr_names *names, value *out,
                     struct rd_error *err)
{
    struct parser p = {.at = *cursor, .names = names};
    *out = parse_expression(&p);
    require(&p, '}');
    out->is_null = p.saw_null;
    *cursor = p.at;
    if (!p.parse_error.status && (!p.math_error.status || p.saw_null))
        return 0;
    *err = p.parse_error.status ? p.parse_error : p.math_error;
    return err->status;
}
