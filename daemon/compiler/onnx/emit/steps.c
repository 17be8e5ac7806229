/* The code of each kind of step: a loop of model/runtime.h or an operator of ops/, and lambdas. */
#include "daemon/compiler/onnx/emit/writer.h"
#include "daemon/compiler/onnx/ir/polynomial.h"

#define LONG_REDUCTION 32 /* worth a warp, if there are few of them */
#define FEW_REDUCTIONS 2048

/* The sum of a size over the batch. */
static const char *total(struct rd_writer *w, rd_term *size)
{
    return RD_TEXT(w, "b.total(%u) * %lld", rd_class_of(w->plan, size)->number,
                   (long long)rd_coefficient(size));
}

static void define_variable(struct rd_writer *w, rd_term *variable, rd_term *value)
{
    struct rd_definition_of *definition = rd_graph_allocate(w->graph, 1, sizeof *definition);
    *definition = (struct rd_definition_of){variable, value};
    RD_APPEND(w->graph, w->definitions, definition);
}

/* `name` counts through the batch as `local` does through a request, to below `size`. */
static rd_term *anchor(struct rd_writer *w, const char *name, rd_term *size, rd_term *local,
                       int64_t width)
{
    struct rd_anchor *anchor = rd_graph_allocate(w->graph, 1, sizeof *anchor);
    *anchor =
        (struct rd_anchor){size, rd_named(w->graph, RD_WHOLE, name, RD_MAX_SIZE / width), local};
    RD_APPEND(w->graph, w->anchors, anchor);
    return rd_sub(anchor->packed, rd_start_of(w, size));
}

/*
 * Starts a lambda whose first parameter counts through the batch, and stands for `variable`.
 * Returns the line that finds its request, which close_lambda() takes out if nothing needs it.
 */
static size_t open_lambda(struct rd_writer *w, const char *name, const char *others, rd_term *size,
                          rd_term *variable, int64_t width)
{
    rd_line(w, "auto %s = [=](int32_t i%s) {", name, others);
    rd_open_scope(w);
    w->anchors.count = w->definitions.count = 0;
    w->uses_request = false;
    define_variable(w, variable, anchor(w, "i", size, variable, width));
    rd_line(w, "const uint32_t r = b.find(%u, (uint32_t)i / %lld);",
            rd_class_of(w->plan, size)->number, (long long)rd_coefficient(size));
    return w->lines.count - 1;
}

static void close_lambda(struct rd_writer *w, size_t request_line)
{
    if (!w->uses_request)
        w->lines.items[request_line] = "";
    rd_close_scope(w);
    rd_line(w, "};");
}

static void write_stores(struct rd_writer *w, const rd_term *list)
{
    for (unsigned i = 0; i < list->count; i++) /* all are worked out before any changes an array */
        for (unsigned j = 0; j < 3; j++)
            rd_write_term(w, list->args[i]->args[j]);
    for (unsigned i = 0; i < list->count; i++) {
        rd_term *store = list->args[i];
        rd_line(w, "if (%s) {", rd_write_term(w, store->args[2]));
        rd_open_scope(w);
        rd_write_store(w, store->array, store->args[0], rd_write_term(w, store->args[1]));
        rd_close_scope(w);
        rd_line(w, "}");
    }
}

/* A thread takes an element. */
static void write_by_element(struct rd_writer *w, const rd_step *step)
{
    rd_term *size = rd_size(step->result), *flat = rd_step_variable(size, 1),
            *body = rd_body_at(step, flat);
    size_t lambda = open_lambda(w, "element", "", size, flat, 1);
    rd_write_reductions(w, body, NULL, false);
    if (body->op == RD_OP_LIST)
        write_stores(w, body);
    else
        rd_write_store(w, step->result, flat, rd_write_term(w, body));
    close_lambda(w, lambda);
    rd_line(w, "each_element(t, turn, %s, element);", total(w, size));
}

/* A warp takes a row, and shares the reductions that are the same for all of it. */
static void write_by_row(struct rd_writer *w, const rd_step *step, rd_term *width)
{
    rd_term *rows = rd_quotient(rd_size(step->result), width);
    rd_term *row = rd_step_variable(rows, width->low), *column = rd_variable(width);
    rd_term *flat = rd_add(rd_mul(row, width), column), *body = rd_body_at(step, flat);
    size_t lambda = open_lambda(w, "row", "", rows, row, width->low);
    rd_write_reductions(w, body, column, true);
    const char *columns = rd_write_term(w, width);

    rd_line(w, "auto value = [=](int32_t column) {");
    rd_open_scope(w);
    rd_name_term(w, column, "column");
    rd_write_reductions(w, body, NULL, false);
    rd_line(w, "return %s;", rd_write_term(w, body));
    rd_close_scope(w);
    rd_line(w, "};");
    rd_line(w, "each_column(%s, value, [=](int32_t column, %s v) {", columns, rd_type_name(body));
    rd_open_scope(w);
    rd_name_term(w, column, "column");
    rd_write_store(w, step->result, flat, "v");
    rd_close_scope(w);
    rd_line(w, "});");
    close_lambda(w, lambda);
    rd_line(w, "each_row(t, turn, %s, row);", total(w, rows));
}

static bool is_shared_by_row(rd_term *part, void *last)
{
    return part->op == RD_OP_REDUCE && rd_is_closed(part) && !rd_uses(part, last);
}

static bool is_long_reduction(rd_term *part, void *context)
{
    (void)context;
    return part->op == RD_OP_REDUCE && rd_is_closed(part) &&
           part->args[0]->extent->high >= LONG_REDUCTION;
}

static void write_map(struct rd_writer *w, const rd_step *step)
{
    rd_term *last = rd_last_variable(step->result), *body = step->body;
    if (body->op != RD_OP_LIST && !rd_is_constant(last) &&
        rd_find_part(body, is_shared_by_row, last))
        write_by_row(w, step, last->extent);
    else if (body->op != RD_OP_LIST && rd_coefficient(rd_size(step->result)) <= FEW_REDUCTIONS &&
             rd_find_part(body, is_long_reduction, NULL))
        write_by_row(w, step, rd_int(w->graph, 1));
    else
        write_by_element(w, step);
}

/* These write a view for an operator, and give its name. */
static const char *matrix(struct rd_writer *w, rd_array *array, int64_t offset, int64_t stride)
{
    return RD_TEXT(w, "ops::matrix<%s, %lld>{%s + %lld}", rd_elements[array->kept_as].device_name,
                   (long long)stride, rd_pointer_to(w, array), (long long)offset);
}

static size_t open_view(struct rd_writer *w, const rd_step *step, const char *name,
                        const char *others)
{
    size_t lambda = open_lambda(w, name, RD_TEXT(w, ", int32_t column%s", others), step->rows,
                                step->row, step->width);
    rd_name_term(w, step->column, "column");
    return lambda;
}

/* Starts a view in two lambdas. The outer one works out the parts of `term` that a row shares. */
static size_t open_row(struct rd_writer *w, const rd_step *step, const char *name, rd_term *term)
{
    size_t lambda = open_lambda(w, name, "", step->rows, step->row, step->width);
    rd_write_parts_without(w, term, step->column);
    return lambda;
}

static void open_column(struct rd_writer *w, const rd_step *step, const char *others)
{
    rd_line(w, "return [=](int32_t column%s) {", others);
    rd_open_scope(w);
    rd_name_term(w, step->column, "column");
}

static const char *close_row(struct rd_writer *w, const char *name, size_t lambda)
{
    rd_close_scope(w);
    rd_line(w, "};");
    close_lambda(w, lambda);
    return RD_TEXT(w, "ops::by_rows(%s)", name);
}

static const char *computed_view(struct rd_writer *w, const rd_step *step)
{
    size_t lambda = open_row(w, step, "x", step->body);
    open_column(w, step, "");
    rd_line(w, "return %s;", rd_write_term(w, step->body));
    return close_row(w, "x", lambda);
}

static const char *result_view(struct rd_writer *w, const rd_step *step)
{
    if (step->result->storage == RD_IN_WORKSPACE && rd_is_row_major(step))
        return matrix(w, step->result, 0, step->width);
    size_t lambda = open_row(w, step, "result", step->place);
    bool replies = step->result->storage == RD_IN_REPLY;
    if (replies)
        rd_line(w, "const auto output = %s;", rd_output_of(w, step->result));
    open_column(w, step, ", float v");
    if (replies)
        rd_line(w, "output(%s, v);", rd_write_term(w, step->place));
    else
        rd_write_store(w, step->result, step->place, "v");
    return close_row(w, "result", lambda);
}

/* A product's input, where it lies in each request. */
static const char *input_view(struct rd_writer *w, const rd_step *step)
{
    bool packed = step->x->storage == RD_IN_REQUEST &&
                  step->depth * rd_elements[step->x->kept_as].bytes % 16 == 0;
    size_t lambda = open_view(w, step, "input", "");
    const char *first = rd_write_term(w, rd_times(step->row, step->depth));
    rd_line(w, "return %s + %s + column;", rd_pointer_to(w, step->x), first);
    close_lambda(w, lambda);
    return RD_TEXT(w, "ops::located<%s, ops::layout::%s>(input)",
                   rd_elements[step->x->kept_as].device_name, packed ? "packed" : "scattered");
}

static const char *factors(struct rd_writer *w, rd_array *values)
{
    return values ? rd_pointer_into_weights(w, RD_F32, rd_pack_floats(w->weights, values))
                  : "nullptr";
}

static const char *norm_arguments(struct rd_writer *w, const rd_step *step)
{
    const struct rd_layer_norm *norm = step->norm;
    const char *x = norm->x ? matrix(w, norm->x, 0, step->width) : computed_view(w, step);
    const char *gamma = factors(w, norm->gamma), *beta = factors(w, norm->beta);
    return RD_TEXT(w, "%s, %s, %s, %s, %s", x, gamma, beta,
                   rd_real_text(w, RD_SINGLE, norm->epsilon), result_view(w, step));
}

static void write_layer_norm(struct rd_writer *w, const rd_step *step, const char *team)
{
    const char *arguments = norm_arguments(w, step);
    rd_line(w, "ops::layer_norm<%lld>(%s, %s, %s);", (long long)step->width, team,
            total(w, step->rows), arguments);
}

/* The bounds spare the compiler the code for other counts. */
static const char *row_count(struct rd_writer *w, rd_term *rows, int64_t least, int64_t most)
{
    least = rows->low > least ? rows->low : least;
    most = rows->high < most / RD_MAX_BATCH ? rows->high * RD_MAX_BATCH : most;
    return RD_TEXT(w, "ops::rows<%lld, %lld>{%s}", (long long)least, (long long)most,
                   total(w, rows));
}

static const char *team_for(bool after_barrier)
{
    return after_barrier ? "t.synced()" : "t";
}

static const char *weights_view(struct rd_writer *w, const rd_step *step)
{
    enum rd_element element = w->graph->half ? RD_F16 : RD_F32;
    const char *weights = rd_pointer_into_weights(w, element, rd_pack_product(w->weights, step));
    return RD_TEXT(w, "ops::weights<%s, %lld>(%s, %s)", rd_elements[element].device_name,
                   (long long)step->depth, weights, factors(w, step->bias));
}

static const char *finish_view(struct rd_writer *w, const rd_step *step)
{
    if (step->body == step->sum)
        return "ops::none{}";
    size_t lambda = open_view(w, step, "finish", ", float sum");
    rd_line(w, "return %s;", rd_write_term(w, step->body));
    close_lambda(w, lambda);
    return "finish";
}

static void write_convolution(struct rd_writer *w, const rd_step *step, const char *team)
{
    const struct rd_convolution *c = step->convolution;
    const int64_t *pairs[] = {c->in, c->kernel, c->stride, c->dilation, c->before, c->out};
    const char *sizes = RD_TEXT(w, "%lld, %lld", (long long)c->channels, (long long)step->width);
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        sizes = RD_TEXT(w, "%s, %lld, %lld", sizes, (long long)pairs[i][0], (long long)pairs[i][1]);
    const char *x = rd_pointer_to(w, step->x), *weights = weights_view(w, step),
               *work = rd_pointer_to(w, c->work);
    const char *y = rd_pointer_to(w, step->result), *finish = finish_view(w, step);
    rd_line(w, "ops::convolve<convolution<%s>>(%s, %s, %s, %s, %s, %s, %s, %s);", sizes, team,
            row_count(w, c->images, 1, RD_MAX_SIZE), x, weights, work, y, finish,
            step->residual ? rd_pointer_to(w, step->residual) : "ops::none{}");
}

static const char *gates_view(struct rd_writer *w, const rd_step *step)
{
    size_t lambda = open_view(w, step, "cell", ", const float (&sums)[4]");
    write_stores(w, step->body);
    close_lambda(w, lambda);
    return "ops::gates(cell)";
}

/* The arguments of ops::dense() after its input. */
static const char *product_arguments(struct rd_writer *w, const rd_step *step)
{
    bool stores = step->body->op == RD_OP_LIST;
    const char *weights = weights_view(w, step),
               *y = stores ? gates_view(w, step) : result_view(w, step);
    const char *finish = stores ? "ops::none{}" : finish_view(w, step);
    return RD_TEXT(w, "%s, %s, %s, %s", weights, y, finish,
                   step->residual ? matrix(w, step->residual, 0, step->width) : "ops::none{}");
}

static void write_dense(struct rd_writer *w, const rd_step *step, const char *team,
                        const char *rows, const char *x, const char *rest)
{
    rd_line(w, "ops::dense<%lld, %lld>(%s, %s, %s, %s);", (long long)step->depth,
            (long long)step->width, team, rows, x, rest);
}

/* For few rows each block works out the input itself, and it is stored only for later steps. */
static void write_mapped_product(struct rd_writer *w, const rd_step *step, bool after_barrier)
{
    const char *rest = product_arguments(w, step);
    rd_step input = {.rows = step->rows,
                     .row = step->row,
                     .column = rd_variable(rd_int(w->graph, step->depth)),
                     .width = step->depth};
    input.body = rd_body_at(step->prologue, rd_add(rd_times(input.row, input.width), input.column));
    rd_line(w, "auto fill = [=](uint32_t turn) {");
    rd_open_scope(w);
    write_map(w, step->prologue);
    rd_close_scope(w);
    rd_line(w, "};");

    rd_line(w, "if (%s <= %d) {", total(w, step->rows), RD_FEW_ROWS);
    rd_open_scope(w);
    const char *x = computed_view(w, &input);
    write_dense(w, step, team_for(after_barrier), row_count(w, step->rows, 1, RD_FEW_ROWS), x,
                rest);
    if (step->x->readers)
        rd_line(w, "fill(t.blocks() * 7 / 8); /* the last blocks are the likeliest to be idle */");
    rd_close_scope(w);
    rd_line(w, "} else {");
    rd_open_scope(w);
    if (after_barrier)
        rd_line(w, "t.sync();");
    rd_line(w, "fill(0);");
    write_dense(w, step, team_for(true), row_count(w, step->rows, RD_FEW_ROWS + 1, RD_MAX_SIZE),
                matrix(w, step->x, 0, step->depth), rest);
    rd_close_scope(w);
    rd_line(w, "}");
}

static void write_product(struct rd_writer *w, const rd_step *step, const char *team)
{
    const char *x = step->prologue
                        ? RD_TEXT(w, "ops::normalised(%s)", norm_arguments(w, step->prologue))
                    : step->x->storage == RD_IN_WORKSPACE ? matrix(w, step->x, 0, step->depth)
                                                          : input_view(w, step);
    write_dense(w, step, team, row_count(w, step->rows, 1, RD_MAX_SIZE), x,
                product_arguments(w, step));
}

void rd_write_longest(struct rd_writer *w, const char *name, rd_term *size)
{
    if (rd_is_constant(size)) {
        rd_line(w, "const int32_t %s = %s;", name, rd_write_term(w, size));
        return;
    }
    rd_line(w, "const int32_t %s = b.largest([=](uint32_t r) {", name);
    rd_open_scope(w);
    rd_line(w, "return %s;", rd_write_term(w, size));
    rd_close_scope(w);
    rd_line(w, "});");
}

static const char *mask_view(struct rd_writer *w, const rd_step *step)
{
    const struct rd_attention *a = step->attention;
    if (rd_is(step->body, 0))
        return "ops::none{}";
    size_t lambda = open_lambda(w, "mask", ", int32_t head, int32_t query, int32_t key",
                                a->sequences, a->sequence, 1);
    rd_term *first = rd_mul(a->sequence, a->length);
    rd_name_term(w, a->head, "head");
    define_variable(w, a->query,
                    rd_sub(anchor(w, "query", step->rows, rd_add(first, a->query), 1), first));
    define_variable(w, a->key,
                    rd_sub(anchor(w, "key", step->rows, rd_add(first, a->key), 1), first));
    rd_line(w, "return %s;", rd_write_term(w, step->body));
    close_lambda(w, lambda);
    return "mask";
}

static void write_attention(struct rd_writer *w, const rd_step *step, const char *team)
{
    const struct rd_attention *a = step->attention;
    const char *views[4];
    /* This is also asked for the sequence after the last, which no request has. */
    rd_term *sequence = rd_step_variable(rd_plus(a->sequences, 1), 1);
    size_t lambda = open_lambda(w, "first_row", "", a->sequences, sequence, 1);
    rd_term *first = rd_is_constant(a->length)
                         ? rd_mul(w->anchors.items[0]->packed, a->length)
                         : rd_add(rd_start_of(w, step->rows), rd_mul(sequence, a->length));
    rd_line(w, "return (uint32_t)%s;", rd_write_term(w, first));
    close_lambda(w, lambda);

    rd_write_longest(w, "longest", a->length);
    for (int i = 0; i < 3; i++)
        views[i] = matrix(w, a->operands[i].array, a->operands[i].offset, a->operands[i].stride);
    views[3] = result_view(w, step);
    const char *mask = mask_view(w, step);
    rd_line(w,
            "ops::attention<%lld, %lld>(%s, ops::sequences(first_row, %s, longest), %s, %s, %s);",
            (long long)a->heads, (long long)a->head_size, team, total(w, a->sequences),
            rd_joined(w->graph, views, 4, ", "), rd_real_text(w, RD_SINGLE, a->scale), mask);
}

void rd_write_step(struct rd_writer *w, const rd_step *step, bool after_barrier, uint64_t turn)
{
    const char *team = team_for(after_barrier);
    if (step->kind == RD_MAP) {
        if (after_barrier)
            rd_line(w, "t.sync();");
        rd_line(w, "const uint32_t turn = %s;", rd_add_argument(w, turn));
        write_map(w, step);
    } else if (step->kind == RD_LAYER_NORM) {
        write_layer_norm(w, step, team);
    } else if (step->kind == RD_ATTENTION) {
        write_attention(w, step, team);
    } else if (step->convolution) {
        write_convolution(w, step, team);
    } else if (step->prologue && step->prologue->kind == RD_MAP) {
        write_mapped_product(w, step, after_barrier);
    } else {
        write_product(w, step, team);
    }
}
