/* Sums, products and quotients of integer terms. Coefficients wrap, as the values do. */
#include "daemon/compiler/onnx/ir/polynomial.h"

#include <stdlib.h>

#define MAX_FACTORS 12
#define MAX_SUMMANDS 48

struct monomial {
    uint64_t coefficient;
    unsigned count;
    rd_term *factors[MAX_FACTORS];
};

struct polynomial {
    unsigned count;
    struct monomial summands[MAX_SUMMANDS];
};

static unsigned summand_count(const rd_term *term)
{
    return term->op == RD_OP_ADD ? term->count : 1;
}

static struct monomial summand(rd_term *term, unsigned index)
{
    struct monomial m = {.coefficient = 1};
    term = term->op == RD_OP_ADD ? term->args[index] : term;
    for (unsigned i = 0; i < (term->op == RD_OP_MUL ? term->count : 1); i++) {
        rd_term *factor = term->op == RD_OP_MUL ? term->args[i] : term;
        if (rd_is_constant(factor))
            m.coefficient = (uint64_t)factor->value.whole;
        else
            m.factors[m.count++] = factor;
    }
    return m;
}

static unsigned degree(rd_term *term)
{
    unsigned highest = 0;
    for (unsigned i = 0; i < summand_count(term); i++) {
        unsigned count = summand(term, i).count;
        highest = count > highest ? count : highest;
    }
    return highest;
}

/* By their factors alone. The constant comes last. */
static int compare(const void *left, const void *right)
{
    const struct monomial *a = left, *b = right;
    for (unsigned i = 0; i < a->count && i < b->count; i++)
        if (a->factors[i] != b->factors[i])
            return a->factors[i]->id < b->factors[i]->id ? -1 : 1;
    return (int)b->count - (int)a->count;
}

static void add(struct polynomial *p, struct monomial m)
{
    for (unsigned i = 0; i < p->count; i++)
        if (compare(&p->summands[i], &m) == 0) {
            p->summands[i].coefficient += m.coefficient;
            return;
        }
    p->summands[p->count++] = m;
}

static struct monomial multiply(const struct monomial *a, const struct monomial *b)
{
    struct monomial m = {.coefficient = a->coefficient * b->coefficient};
    for (unsigned i = 0, j = 0; i < a->count || j < b->count;) {
        bool from_a = j == b->count || (i < a->count && a->factors[i]->id < b->factors[j]->id);
        m.factors[m.count++] = from_a ? a->factors[i++] : b->factors[j++];
    }
    return m;
}

/* Divides `m` if that leaves no remainder. */
static bool divide(struct monomial *m, const struct monomial *divisor)
{
    int64_t top = (int64_t)m->coefficient, bottom = (int64_t)divisor->coefficient;
    if (bottom <= 0 || top % bottom)
        return false;
    struct monomial rest = {.coefficient = (uint64_t)(top / bottom)};
    unsigned found = 0;
    for (unsigned i = 0; i < m->count; i++)
        if (found < divisor->count && m->factors[i] == divisor->factors[found])
            found++;
        else
            rest.factors[rest.count++] = m->factors[i];
    if (found == divisor->count)
        *m = rest;
    return found == divisor->count;
}

static rd_term *join(rd_graph *graph, enum rd_op op, unsigned count, rd_term **args)
{
    if (count < 2)
        return count ? args[0] : rd_int(graph, op == RD_OP_MUL);
    return rd_intern(graph, &(rd_term){.op = op, .type = RD_WHOLE, .count = count, .args = args});
}

static rd_term *product_term(rd_graph *graph, const struct monomial *m)
{
    rd_term *args[MAX_FACTORS + 1];
    unsigned count = 0;
    if (m->coefficient != 1)
        args[count++] = rd_int(graph, (int64_t)m->coefficient);
    for (unsigned i = 0; i < m->count; i++)
        args[count++] = m->factors[i];
    return join(graph, RD_OP_MUL, count, args);
}

static rd_term *sum_term(rd_graph *graph, struct polynomial *p)
{
    rd_term *args[MAX_SUMMANDS];
    unsigned count = 0;
    qsort(p->summands, p->count, sizeof *p->summands, compare);
    for (unsigned i = 0; i < p->count; i++)
        if (p->summands[i].coefficient)
            args[count++] = product_term(graph, &p->summands[i]);
    return join(graph, RD_OP_ADD, count, args);
}

/* What is too large to expand becomes an atom. */
static rd_term *as_atom(rd_term *term)
{
    if (term->op != RD_OP_ADD && term->op != RD_OP_MUL)
        return term;
    return rd_intern(term->graph,
                     &(rd_term){.op = RD_OP_GROUP, .type = RD_WHOLE, .count = 1, .args = &term});
}

rd_term *rd_polynomial_add(rd_term *a, rd_term *b)
{
    struct polynomial sum;
    sum.count = 0;
    if (summand_count(a) + summand_count(b) > MAX_SUMMANDS) {
        a = as_atom(a);
        b = as_atom(b);
    }
    for (unsigned i = 0; i < summand_count(a); i++)
        add(&sum, summand(a, i));
    for (unsigned i = 0; i < summand_count(b); i++)
        add(&sum, summand(b, i));
    return sum_term(a->graph, &sum);
}

rd_term *rd_polynomial_mul(rd_term *a, rd_term *b)
{
    struct polynomial product;
    product.count = 0;
    if (summand_count(a) * summand_count(b) > MAX_SUMMANDS || degree(a) + degree(b) > MAX_FACTORS) {
        a = as_atom(a);
        b = as_atom(b);
    }
    for (unsigned i = 0; i < summand_count(a); i++)
        for (unsigned j = 0; j < summand_count(b); j++) {
            struct monomial left = summand(a, i), right = summand(b, j);
            add(&product, multiply(&left, &right));
        }
    return sum_term(a->graph, &product);
}

/* Splits `dividend` into *whole times `divisor`, plus what is returned. */
static rd_term *take_multiples(rd_term *dividend, rd_term *divisor, rd_term **whole)
{
    struct polynomial parts[2];
    struct monomial by = summand(divisor, 0);
    parts[0].count = parts[1].count = 0;
    for (unsigned i = 0; i < summand_count(dividend); i++) {
        struct monomial m = summand(dividend, i);
        bool divided = divisor->op != RD_OP_ADD && divide(&m, &by);
        add(&parts[divided], m);
    }
    *whole = sum_term(dividend->graph, &parts[1]);
    return sum_term(dividend->graph, &parts[0]);
}

rd_term *rd_exact_quotient(rd_term *dividend, rd_term *divisor)
{
    rd_term *whole;
    return rd_is(take_multiples(dividend, divisor, &whole), 0) ? whole : NULL;
}

/* An upper bound in which each variable is at its extent, or NULL. */
static rd_term *at_extents(rd_term *term)
{
    rd_term *sum = rd_int(term->graph, 0);
    for (unsigned i = 0; i < summand_count(term); i++) {
        struct monomial m = summand(term, i);
        rd_term *product = rd_int(term->graph, (int64_t)m.coefficient);
        for (unsigned j = 0; j < m.count; j++) {
            rd_term *factor = m.factors[j];
            if (factor->low < 0)
                return NULL;
            if (factor->op == RD_OP_VARIABLE)
                factor = (int64_t)m.coefficient > 0 ? rd_plus(factor->extent, -1) : rd_like(sum, 0);
            product = rd_polynomial_mul(product, factor);
        }
        sum = rd_polynomial_add(sum, product);
    }
    return sum;
}

static bool may_wrap(const rd_term *term)
{
    return term->low < INT64_MIN / 2 || term->high > INT64_MAX / 2;
}

bool rd_always_less(rd_term *a, rd_term *b)
{
    if (a->high < b->low)
        return true;
    if (may_wrap(a) || may_wrap(b) || ((a->depends | b->depends) & RD_ON_DATA))
        return false;
    rd_term *bound = at_extents(rd_sub(a, b));
    return bound && bound->high < 0;
}

/* What the device divides is never a wrapped value, if it is made of sizes and indices. */
static bool is_exact(const rd_term *term)
{
    return !may_wrap(term) || (!(term->depends & RD_ON_MEMORY) && term->op != RD_OP_CAST);
}

rd_term *rd_polynomial_quotient(rd_term *dividend, rd_term *divisor)
{
    rd_graph *graph = dividend->graph;
    rd_term *whole = rd_int(graph, 0), *rest = dividend, *part;
    if (is_exact(dividend))
        rest = take_multiples(dividend, divisor, &whole);

    if (rest->low >= 0 && rd_always_less(rest, divisor))
        part = rd_int(graph, 0);
    else if (rest->op == RD_OP_QUOTIENT && rest->args[1]->low > 0 &&
             !may_wrap(rd_mul(rest->args[1], divisor)))
        part = rd_quotient(rest->args[0], rd_mul(rest->args[1], divisor));
    else
        part = rd_intern(graph, &(rd_term){.op = RD_OP_QUOTIENT,
                                           .type = RD_WHOLE,
                                           .count = 2,
                                           .args = (rd_term *[]){rest, divisor}});
    return rd_polynomial_add(whole, part->low == part->high ? rd_int(graph, part->low) : part);
}

int64_t rd_coefficient(const rd_term *product)
{
    const rd_term *first = product->op == RD_OP_MUL ? product->args[0] : product;
    return rd_is_constant(first) ? first->value.whole : 1;
}

int64_t rd_constant_summand(const rd_term *sum)
{
    const rd_term *last = sum->op == RD_OP_ADD ? sum->args[sum->count - 1] : sum;
    return rd_is_constant(last) ? last->value.whole : 0;
}
