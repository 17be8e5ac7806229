/* Walks over terms. One that starts within another overwrites its marks, which costs only time. */
#include "daemon/compiler/onnx/ir/rewrite.h"

#include "daemon/compiler/onnx/ir/array.h"

#define MAX_NESTING 4000
#define FEW_ARGS 8

struct rewrite {
    uint64_t walk;
    rd_rewriter *rewriter;
    void *context;
    bool fully;
};

/* The term that is `like` with other arguments. */
static rd_term *rebuild(const rd_term *like, rd_term **args)
{
    rd_term *all = args[0];
    switch (like->op) {
    case RD_OP_READ:
        return rd_read(like->array, rd_tuple_of(like->count, args));
    case RD_OP_LOAD:
        return rd_element_at(like->array, args[0]);
    case RD_OP_CHECK:
        return rd_check(args[0], args[1], like->tag);
    case RD_OP_REDUCE:
        return rd_reduce(like->tag, args[0], args[1]);
    case RD_OP_SELECT:
        return rd_select(args[0], args[1], args[2]);
    case RD_OP_BRANCH:
        return rd_branch(args[0], args[1], args[2]);
    case RD_OP_CAST:
        return rd_cast(like->tag, args[0]);
    case RD_OP_FUNCTION:
        return rd_apply(like->function, args[0]);
    case RD_OP_ADDRESS:
    case RD_OP_STORE:
    case RD_OP_LIST:
    case RD_OP_CALL:
    case RD_OP_GROUP: {
        rd_term wanted = *like;
        wanted.args = args;
        return rd_make(wanted);
    }
    default:
        for (unsigned i = 1; i < like->count; i++)
            all = rd_binary(like->op, all, args[i]);
        return all;
    }
}

static rd_term *rewrite(const struct rewrite *r, rd_term *term);

static rd_term *rewrite_arguments(const struct rewrite *r, rd_term *term)
{
    rd_term *few[FEW_ARGS], **args = few;
    bool changed = false;
    if (term->count > FEW_ARGS)
        args = rd_graph_allocate(term->graph, term->count, sizeof(rd_term *));
    for (unsigned i = 0; i < term->count; i++) {
        args[i] = rewrite(r, term->args[i]);
        changed |= args[i] != term->args[i];
        if (i == 0 && (term->op == RD_OP_BRANCH || term->op == RD_OP_SELECT) &&
            rd_is_constant(args[0]))
            return rewrite(r, term->args[rd_is(args[0], 0) ? 2 : 1]);
    }
    return changed ? rebuild(term, args) : term;
}

static rd_term *rewrite(const struct rewrite *r, rd_term *term)
{
    rd_graph *graph = term->graph;
    if (term->walk == r->walk)
        return term->rewritten;
    rd_charge(graph, 2);
    if (++graph->nesting > MAX_NESTING)
        rd_reject(graph, "an expression nests too deep");
    rd_term *result = r->rewriter(term, r->context);
    if (!result)
        result = rewrite_arguments(r, term);
    else if (r->fully && result != term)
        result = rewrite(r, result);
    graph->nesting--;
    term->walk = r->walk;
    term->rewritten = result;
    return result;
}

rd_term *rd_rewrite(rd_term *term, rd_rewriter *rewriter, void *context)
{
    return rewrite(&(struct rewrite){++term->graph->walks, rewriter, context, false}, term);
}

rd_term *rd_rewrite_fully(rd_term *term, rd_rewriter *rewriter, void *context)
{
    return rewrite(&(struct rewrite){++term->graph->walks, rewriter, context, true}, term);
}

struct substitution {
    unsigned count;
    rd_term *const *variables, *const *values;
};

static rd_term *substitute(rd_term *term, void *context)
{
    const struct substitution *s = context;
    bool affected = false;
    for (unsigned i = 0; i < s->count; i++)
        if (rd_uses(term, s->variables[i])) {
            if (term == s->variables[i])
                return s->values[i];
            affected = true;
        }
    return affected ? NULL : term;
}

rd_term *rd_substitute(rd_term *term, unsigned count, rd_term *const *variables,
                       rd_term *const *values)
{
    return rd_rewrite(term, substitute, &(struct substitution){count, variables, values});
}

rd_term *rd_substitute_one(rd_term *term, rd_term *variable, rd_term *value)
{
    return rd_substitute(term, 1, &variable, &value);
}

static rd_term *replace(rd_term *term, void *context)
{
    rd_term **pair = context;
    return term == pair[0] ? pair[1] : NULL;
}

rd_term *rd_replace(rd_term *term, rd_term *part, rd_term *value)
{
    return rd_rewrite(term, replace, (rd_term *[]){part, value});
}

static rd_term *find(rd_term *term, uint64_t walk, bool (*wanted)(rd_term *, void *), void *context)
{
    if (term->walk == walk)
        return NULL;
    term->walk = walk;
    rd_charge(term->graph, 1);
    rd_term *found = wanted(term, context) ? term : NULL;
    for (unsigned i = 0; !found && i < term->count; i++)
        found = find(term->args[i], walk, wanted, context);
    return found;
}

rd_term *rd_find_part(rd_term *term, bool (*wanted)(rd_term *part, void *context), void *context)
{
    return find(term, ++term->graph->walks, wanted, context);
}
