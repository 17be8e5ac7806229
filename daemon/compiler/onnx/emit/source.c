/* The handler's source: a function for each distinct step, and one that calls them in order. */
#include <string.h>

#include "daemon/compiler/onnx/emit/emit.h"
#include "daemon/compiler/onnx/emit/writer.h"
#include "daemon/compiler/onnx/ir/evaluate.h"
#include "daemon/compiler/onnx/ir/polynomial.h"

#define ONE_BLOCK_WORK 200000 /* operations for a typical row */

typedef RD_LIST(const char) texts;

/* Its steps are the cases of one switch, which a table drives: so each is compiled once, inline. */
struct source {
    struct rd_model_kernel *kernel;
    rd_graph *graph;
    texts functions; /* their bodies */
    texts program;   /* a line for each step */
    size_t words;    /* in those */
};

static struct rd_writer new_writer(struct source *s)
{
    struct rd_writer w = {
        .graph = s->graph, .plan = &s->kernel->plan, .weights = &s->kernel->weights};
    rd_open_scope(&w);
    return w;
}

static const char *finish(struct rd_writer *w)
{
    rd_close_scope(w);
    return rd_joined(w->graph, w->lines.items, w->lines.count, "");
}

/* Adds a step to the program, and its function unless there is one like it. */
static void add_step(struct source *s, struct rd_writer *w)
{
    rd_line(w, "return %zu;", w->arguments.count + 1);
    const char *text = RD_TEXT(
        w, "%s%s", rd_joined(s->graph, w->pointers.items, w->pointers.count, ""), finish(w));
    size_t number = 0;
    while (number < s->functions.count && strcmp(s->functions.items[number], text) != 0)
        number++;
    rd_charge(s->graph, (double)number * 10);
    if (number == s->functions.count)
        RD_APPEND(s->graph, s->functions, text);
    RD_APPEND(s->graph, s->program,
              RD_TEXT(w, "    %zu, %s%s\n", number,
                      rd_joined(s->graph, w->arguments.items, w->arguments.count, ", "),
                      w->arguments.count ? "," : ""));
    s->words += w->arguments.count + 1;
}

static void add_loop_end(struct source *s, const struct rd_sweep *loop, size_t start)
{
    struct rd_writer w = new_writer(s);
    rd_write_longest(&w, "times", loop->length);
    rd_line(&w, "if (++time < times)");
    rd_line(&w, "    return -(int32_t)%s;", rd_add_argument(&w, s->words - start));
    rd_line(&w, "time = 0;");
    add_step(s, &w);
}

static void write_program(struct source *s)
{
    const struct rd_plan *plan = &s->kernel->plan;
    const rd_step *before = NULL;
    size_t loop_start = 0;
    uint64_t turn = 0; /* so that the small maps of one level go to different warps */
    for (size_t i = 0; i < plan->steps.count; i++) {
        const rd_step *step = plan->steps.items[i];
        struct rd_writer w = new_writer(s);
        bool starts_loop = step->loop && (!before || before->loop != step->loop);
        bool waits = starts_loop || step->level != (before ? before->level : 0);
        loop_start = starts_loop ? s->words : loop_start;
        turn = waits ? 0 : turn;
        rd_write_step(&w, step, waits, turn);
        add_step(s, &w);
        turn += step->kind == RD_MAP
                    ? (uint64_t)rd_coefficient(rd_size(step->result)) / 32 % 1024 + 1
                    : 0;
        if (step->loop &&
            (i + 1 == plan->steps.count || plan->steps.items[i + 1]->loop != step->loop))
            add_loop_end(s, step->loop, loop_start);
        before = step;
    }
}

static const char *write_run(struct source *s)
{
    struct rd_writer w = new_writer(s);
    rd_line(&w, "int32_t time = 0;");
    rd_line(&w, "OPS_ROLLED");
    rd_line(&w, "for (int32_t at = 0; at < %zu; b.progress(ctx)) {", s->words);
    rd_line(&w, "    switch (program[at]) {");
    for (size_t i = 0; i < s->functions.count; i++)
        rd_line(&w, "    case %zu: at += step%zu(t, b, program + at + 1, time); break;", i, i);
    rd_line(&w, "    }");
    rd_line(&w, "}");
    return finish(&w);
}

static void read_axis(struct rd_writer *w, rd_term *symbol)
{
    RD_EACH_ITEM (struct rd_port, input, w->graph->inputs)
        for (unsigned axis = 0; axis < input->array->shape.count; axis++)
            if (input->array->shape.at[axis] == symbol) {
                rd_line(w, "axes[%d] = in->%s.shape[%u];", symbol->tag, input->member, axis);
                return;
            }
}

static struct rd_writer writer_with_axes(struct source *s)
{
    struct rd_writer w = new_writer(s);
    RD_EACH_ITEM (rd_term, symbol, s->graph->symbols)
        rd_name_term(&w, symbol, RD_TEXT(&w, "axes[%d]", symbol->tag));
    return w;
}

static const char *write_admit(struct source *s)
{
    struct rd_writer w = writer_with_axes(s);
    RD_EACH_ITEM (rd_term, symbol, s->graph->symbols)
        read_axis(&w, symbol);
    RD_EACH_ITEM (struct rd_requirement, requirement, s->graph->requirements) {
        rd_line(&w, "if (!%s)", rd_write_term(&w, requirement->condition));
        rd_line(&w, "    return %d;", requirement->status);
    }
    RD_EACH_ITEM (struct rd_size_class, class, w.plan->classes)
        rd_line(&w, "units[%u] = (uint32_t)%s;", class->number, rd_write_term(&w, class->unit));
    rd_line(&w, "return RINGD_OK;");
    return finish(&w);
}

static const char *write_reserve(struct source *s)
{
    struct rd_writer w = writer_with_axes(s);
    if (s->kernel->search) {
        rd_line(&w, "reply *next = RINGD_FORWARD_OF(batch, r, nearest, 0);");
        rd_line(&w, "next->k = RINGD_IN(batch, r)->k;");
        rd_line(&w, "next->tag = RINGD_IN(batch, r)->tag;");
    } else {
        RD_EACH_ITEM (struct rd_port, output, s->graph->outputs) {
            const char *sizes = "";
            for (unsigned axis = 0; axis < output->array->shape.count; axis++)
                sizes =
                    RD_TEXT(&w, "%s, %s", sizes, rd_write_term(&w, output->array->shape.at[axis]));
            rd_line(&w, "if (!RINGD_RESERVE_TENSOR_ALONE(RINGD_OUT(batch, r), %s%s))",
                    output->member, sizes);
            rd_line(&w, "    return RINGD_E_TOO_BIG;");
        }
    }
    rd_line(&w, "return RINGD_OK;");
    return finish(&w);
}

static const char *write_plan(struct source *s)
{
    const struct rd_plan *plan = &s->kernel->plan;
    struct rd_writer w = new_writer(s);
    const char *bytes = "0";
    RD_EACH_ITEM (struct rd_size_class, class, plan->classes)
        if (class->bytes)
            bytes = RD_TEXT(&w, "c == %u ? %llu : %s", class->number,
                            (unsigned long long)class->bytes, bytes);
    rd_line(&w, "typedef %s reply;", s->kernel->search ? "nearest_message" : "infer_reply");
    rd_line(&w, "typedef %s session;",
            s->graph->states.count ? "ringd_state_type_session" : "void");
    rd_line(&w, "static constexpr uint32_t axes = %zu, classes = %zu;", s->graph->symbols.count,
            plan->classes.count);
    rd_line(&w, "static constexpr int32_t room = room_in_workspace(%llu);",
            (unsigned long long)plan->workspace_slack);
    rd_line(&w, "OPS_FN constexpr uint32_t bytes(uint32_t c) { return %s; }", bytes);
    rd_line(&w,
            "OPS_FN session *session_of(const ringd_ctx *ctx, infer_batch batch, uint32_t r) { "
            "return %s; }",
            s->graph->states.count ? "RINGD_STATE_OF(ctx, batch, r, session)" : "nullptr");
    rd_line(&w, "OPS_FN int admit(const infer_request *in, int32_t *axes, uint32_t *units);");
    rd_line(&w, "OPS_FN int reserve(infer_batch batch, uint32_t r, const int32_t *axes);");
    return finish(&w);
}

/* Its dynamic axes count as 1 if there is only one, which is then the batch. */
static double work_of(const rd_step *step)
{
    rd_term *size = rd_size(step->result);
    double elements =
        step->result->graph->symbols.count > 1 ? rd_typical(size) : (double)rd_coefficient(size);
    return elements * (step->body->cost + (double)step->depth + (step->attention ? 1000 : 0));
}

const char *rd_model_source(struct rd_model_kernel *kernel)
{
    rd_graph *graph = kernel->plan.graph;
    struct source s = {.kernel = kernel, .graph = graph};
    texts parts = {0};
    double work = 0;
    RD_EACH_ITEM (rd_step, step, kernel->plan.steps)
        work += work_of(step);
    kernel->one_block = work <= ONE_BLOCK_WORK;

    write_program(&s);
#define ADD(...) RD_APPEND(graph, parts, rd_format(graph->arena, __VA_ARGS__))
    ADD("/* Written by ringd from an ONNX model. */\n#include \"model/runtime.h\"\n\nnamespace "
        "model\n{\n");
    ADD("typedef ops::%s team;\n", kernel->one_block ? "block" : "grid");
    ADD("struct plan {\n%s};\n", write_plan(&s));
    ADD("OPS_METHOD int plan::admit(const infer_request *in, int32_t *axes, uint32_t "
        "*units)\n{\n%s}\n",
        write_admit(&s));
    ADD("OPS_METHOD int plan::reserve(infer_batch batch, uint32_t r, const int32_t "
        "*axes)\n{\n%s}\n",
        write_reserve(&s));
    for (size_t i = 0; i < s.functions.count; i++)
        ADD("MODEL_STEP int32_t step%zu(team t, requests<plan> b, const uint32_t *p, int32_t "
            "&time)\n{\n%s}\n",
            i, s.functions.items[i]);
    ADD("MODEL_TABLE uint32_t program[] = {\n%s    0};\n",
        rd_joined(graph, s.program.items, s.program.count, ""));
    ADD("OPS_FN void run(const ringd_ctx *ctx, team t, requests<plan> b)\n{\n%s}\n", write_run(&s));
    ADD("} // namespace model\n");
    ADD("RINGD_HANDLER int infer(ringd_ctx *ctx, infer_batch batch)\n{\n"
        "    model::serve<model::plan, model::team>(ctx, batch, [=](auto t, auto b) { "
        "model::run(ctx, t, b); });\n"
        "    return RINGD_OK;\n}\n");
    if (graph->states.count)
        ADD("RINGD_HANDLER int reset(ringd_ctx *ctx, const reset_request *, reset_reply *)\n{\n"
            "    RINGD_ONCE (ctx)\n        RINGD_DROP(ctx, session);\n    return RINGD_OK;\n}\n");
#undef ADD
    return rd_joined(graph, parts.items, parts.count, "\n");
}
