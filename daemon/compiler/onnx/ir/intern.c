/* The table that holds each term once, and what is worked out about a term as it is added. */
#include <math.h>
#include <string.h>

#include "daemon/compiler/onnx/ir/array.h"

#define MAX_DEPTH 1000 /* walks recurse */
#define CALL_COST 800  /* the walk of a tree is a chain of loads */

struct bounds {
    int64_t low, high;
};

static const struct bounds unbounded = {INT64_MIN, INT64_MAX};

static struct bounds bounds_of(const rd_term *term)
{
    return (struct bounds){term->low, term->high};
}

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t most(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* For an operation that is monotonic in each argument. What may wrap has no bounds. */
static struct bounds by_corners(enum rd_op op, struct bounds a, struct bounds b)
{
    struct bounds all = {INT64_MAX, INT64_MIN};
    for (int corner = 0; corner < 4; corner++) {
        int64_t x = corner & 1 ? a.high : a.low, y = corner & 2 ? b.high : b.low, z;
        if ((op == RD_OP_ADD && __builtin_add_overflow(x, y, &z)) ||
            (op == RD_OP_MUL && __builtin_mul_overflow(x, y, &z)))
            return unbounded;
        z = rd_compute(op, RD_WHOLE, (union rd_number){x}, (union rd_number){y}).whole;
        all = (struct bounds){least(all.low, z), most(all.high, z)};
    }
    return all;
}

static bool is_size_atom(const rd_term *term)
{
    return term->op == RD_OP_SYMBOL || (term->op == RD_OP_GROUP && term->tag);
}

bool rd_is_size(const rd_term *term)
{
    bool all = term->op == RD_OP_MUL && term->type == RD_WHOLE;
    for (unsigned i = 0; all && i < term->count; i++) {
        const rd_term *factor = term->args[i];
        all = is_size_atom(factor) ||
              (rd_is_constant(factor) && factor->low > 0 && factor->low <= RD_MAX_SIZE);
    }
    return all || is_size_atom(term);
}

static struct bounds bounds_of_size(const rd_term *product)
{
    struct bounds all = {1, 1};
    for (unsigned i = 0; i < product->count; i++) {
        const rd_term *factor = product->args[i];
        all.low = all.low > RD_MAX_PRODUCT / factor->low ? all.low : all.low * factor->low;
        all.high =
            all.high > RD_MAX_PRODUCT / factor->high ? RD_MAX_PRODUCT : all.high * factor->high;
    }
    return all;
}

static struct bounds find_bounds(const rd_term *term)
{
    rd_term *const *args = term->args;
    struct bounds all;
    if (rd_is_size(term) && term->op == RD_OP_MUL)
        return bounds_of_size(term);
    switch (term->op) {
    case RD_OP_CONSTANT:
        return (struct bounds){term->value.whole, term->value.whole};
    case RD_OP_READ:
    case RD_OP_LOAD:
        return term->array ? (struct bounds){term->array->low, term->array->high} : unbounded;
    case RD_OP_CAST:
        return (struct bounds){rd_elements[term->tag].low, rd_elements[term->tag].high};
    case RD_OP_CHECK:
        return (struct bounds){0, most(args[1]->high, 1) - 1};
    case RD_OP_GROUP:
        if (term->tag)
            return (struct bounds){most(args[0]->low, 1),
                                   most(least(args[0]->high, RD_MAX_SIZE), 1)};
        return bounds_of(args[0]);
    case RD_OP_SELECT:
    case RD_OP_BRANCH:
        return (struct bounds){least(args[1]->low, args[2]->low),
                               most(args[1]->high, args[2]->high)};
    case RD_OP_LESS:
    case RD_OP_EQUAL:
        return (struct bounds){0, 1};
    case RD_OP_AND:
    case RD_OP_OR:
    case RD_OP_XOR:
        all =
            (struct bounds){least(args[0]->low, args[1]->low), most(args[0]->high, args[1]->high)};
        return all.low >= 0 && all.high <= 1 ? (struct bounds){0, 1} : unbounded;
    case RD_OP_REDUCE:
        return term->tag == RD_OP_MIN || term->tag == RD_OP_MAX ? bounds_of(args[1]) : unbounded;
    case RD_OP_DIV:
    case RD_OP_QUOTIENT:
        return args[1]->low > 0 ? by_corners(term->op, bounds_of(args[0]), bounds_of(args[1]))
                                : unbounded;
    case RD_OP_ADD:
    case RD_OP_MUL:
    case RD_OP_MIN:
    case RD_OP_MAX:
        all = bounds_of(args[0]);
        for (unsigned i = 1; i < term->count; i++)
            all = by_corners(term->op, all, bounds_of(args[i]));
        return all;
    default:
        return unbounded;
    }
}

/* Adds the free variables of `arg` to those of `term`. */
static void add_variables(rd_term *term, const rd_term *arg)
{
    const rd_term *bound = term->op == RD_OP_REDUCE ? term->args[0] : NULL;
    if (!arg->variable_count || arg->variables == term->variables)
        return;
    if (!term->variable_count && !bound) {
        term->variables = arg->variables;
        term->variable_count = arg->variable_count;
        return;
    }
    rd_term **all = rd_graph_allocate(term->graph, term->variable_count + arg->variable_count,
                                      sizeof(rd_term *));
    unsigned count = 0;
    for (; count < term->variable_count; count++)
        all[count] = term->variables[count];
    for (unsigned i = 0; i < arg->variable_count; i++)
        if (arg->variables[i] != bound && !rd_uses(term, arg->variables[i]))
            all[count++] = arg->variables[i];
    term->variables = all;
    term->variable_count = count;
}

static void analyse(rd_term *term)
{
    term->size = term->cost = 1;
    for (unsigned i = 0; i < term->count; i++) {
        const rd_term *arg = term->args[i];
        term->depends |= arg->depends;
        term->depth = arg->depth >= term->depth ? arg->depth + 1 : term->depth;
        term->size += arg->size;
        term->cost += arg->cost;
        add_variables(term, arg);
    }
    if (term->depth > MAX_DEPTH)
        rd_reject(term->graph, "an expression nests more than %d deep", MAX_DEPTH);
    if (term->array)
        term->depends |= RD_ON_MEMORY | (term->array->depends & (RD_ON_SHAPE | RD_ON_DATA));
    if (term->op == RD_OP_CALL || term->op == RD_OP_STORE || term->op == RD_OP_ADDRESS)
        term->depends |= RD_ON_DATA; /* only the device can do these */
    if (term->op == RD_OP_CALL)
        term->cost += CALL_COST;
    if (term->op == RD_OP_REDUCE) {
        term->args[0]->summed = true;
        term->depends |= RD_ON_REDUCE | term->args[0]->extent->depends;
        term->cost *= (double)term->args[0]->extent->low *
                      (rd_is_constant(term->args[0]->extent) ? 1 : RD_TYPICAL_AXIS);
    }
    struct bounds bounds = term->type == RD_WHOLE ? find_bounds(term) : unbounded;
    term->low = bounds.low;
    term->high = bounds.high;
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

static uint64_t hash_of(const rd_term *term)
{
    uint64_t hash = mix(mix(term->op * 4 + term->type, (uint64_t)term->tag), term->value.whole);
    hash = mix(hash, (uintptr_t)term->array);
    for (unsigned i = 0; i < term->count; i++)
        hash = mix(hash, term->args[i]->id);
    return hash;
}

static bool same(const rd_term *a, const rd_term *b)
{
    return a->op == b->op && a->type == b->type && a->tag == b->tag &&
           a->value.whole == b->value.whole && a->array == b->array && a->function == b->function &&
           a->name == b->name && a->count == b->count &&
           (!a->count || memcmp(a->args, b->args, a->count * sizeof(rd_term *)) == 0);
}

static void insert(rd_graph *graph, rd_term *term)
{
    rd_term **bucket = &graph->buckets[term->hash & (graph->bucket_count - 1)];
    term->next = *bucket;
    *bucket = term;
}

static void grow_table(rd_graph *graph)
{
    rd_term **old = graph->buckets;
    size_t old_count = graph->bucket_count;
    graph->bucket_count = old_count ? 4 * old_count : 1024;
    graph->buckets = rd_graph_allocate(graph, graph->bucket_count, sizeof(rd_term *));
    for (size_t i = 0; i < old_count; i++)
        for (rd_term *term = old[i], *next; term; term = next) {
            next = term->next;
            insert(graph, term);
        }
}

rd_term *rd_intern(rd_graph *graph, const rd_term *wanted)
{
    uint64_t hash = hash_of(wanted);
    rd_charge(graph, 20 + wanted->count);
    if (graph->term_count == graph->bucket_count)
        grow_table(graph);
    for (rd_term *known = graph->buckets[hash & (graph->bucket_count - 1)]; known;
         known = known->next)
        if (known->hash == hash && same(known, wanted))
            return known;

    rd_term *term = rd_graph_allocate(graph, 1, sizeof *term + wanted->count * sizeof(rd_term *));
    *term = (rd_term){.op = wanted->op,
                      .type = wanted->type,
                      .tag = wanted->tag,
                      .value = wanted->value,
                      .array = wanted->array,
                      .function = wanted->function,
                      .name = wanted->name,
                      .count = wanted->count,
                      .args = (rd_term **)(term + 1),
                      .graph = graph,
                      .id = graph->term_count++,
                      .hash = hash};
    for (unsigned i = 0; i < term->count; i++)
        term->args[i] = wanted->args[i];
    analyse(term);
    insert(graph, term);
    return term;
}

bool rd_uses(const rd_term *term, const rd_term *variable)
{
    for (unsigned i = 0; i < term->variable_count; i++)
        if (term->variables[i] == variable)
            return true;
    return false;
}

bool rd_is_closed(const rd_term *term)
{
    for (unsigned i = 0; i < term->variable_count; i++)
        if (term->variables[i]->summed)
            return false;
    return true;
}
