/* A manifest's expressions: their values, and the cause of each refusal. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/compiler/manifest/expr.h"
#include "tests/unit/support.h"

#define LARGEST "9223372036854775807"

static const char *const metrics[] = {"ip", "cosine", "dim", NULL};
static const struct rd_param_item widths[] = {{.number = 8}, {.number = 32}, {.number = 4}};
static const struct rd_param_item cosine = {1, "cosine"}, half = {.text = "0.5"};

static const struct rd_param params[] = {
    {"dim", RD_PARAM_INT, .count = 1, .items = widths},
    {"layers", RD_PARAM_INT, .is_list = true, .count = 3, .items = widths},
    {"empty", RD_PARAM_INT, .is_list = true},
    {"absent", RD_PARAM_INT, .is_null = true},
    {"metric", RD_PARAM_WORD, .choices = metrics, .count = 1, .items = &cosine},
    {"label", RD_PARAM_WORD, .count = 1, .items = &cosine},
    {"rate", RD_PARAM_FLOAT, .count = 1, .items = &half},
};

static struct rd_expr_value result;
static struct rd_error err;

static int evaluate(const char *expression)
{
    static char text[4096];
    const struct rd_expr_names names = {params, COUNT_OF(params),
                                        .device = {132, 2048, 65536, 233472, 81090}};
    const char *cursor = text;
    snprintf(text, sizeof text, "%s}rest", expression);
    int status = rd_expr_evaluate(&cursor, &names, &result, &err);
    cr_expect(status || strcmp(cursor, "rest") == 0, "%s stopped at %s", expression, cursor);
    return status;
}

static void expect_number(const char *expression, int64_t number)
{
    cr_assert_eq(evaluate(expression), 0, "%s: %s", expression, err.text);
    cr_expect(!result.is_null && result.type == RD_PARAM_INT && result.number == number,
              "%s gave %" PRId64, expression, result.number);
}

static void expect_refusal(const char *expression, const char *cause)
{
    cr_assert_eq(evaluate(expression), RINGD_E_INVALID, "accepted %s", expression);
    expect_contains(err.text, cause);
}

Test(expr, operators_bind_and_round_as_in_c)
{
    expect_number("1 + 2 * 3", 7);
    expect_number("(1+2)*3", 9);
    expect_number("10 - 3 - 2", 5);
    expect_number("100 / 10 / 5", 2);
    expect_number("-7 / 2", -3);
    expect_number("-7 % 4", -3);
    expect_number("1 < 2 == 3 >= 3", 1);
    expect_number("2 <= 1 != 2 > 1", 1);
    expect_number("1 || 0 && 0", 1);
    expect_number("!5 + 1", 1);
    expect_number("0 ? 1 : 0 ? 2 : 3", 3);
    expect_number(" 0x10 + 010 ", 26);
}

Test(expr, names_give_parameters_items_and_the_processors)
{
    expect_number("dim * processors", 1056);
    expect_number("processor_threads", 2048);
    expect_number("processor_registers", 65536);
    expect_number("processor_shared_bytes", 233472);
    expect_number("gpu_mib", 81090);
    expect_number("layers[len(layers) - 1]", 4);
}

Test(expr, functions_take_numbers_and_lists_alike)
{
    expect_number("min(layers)", 4);
    expect_number("max(layers, 33, 2)", 33);
    expect_number("sum(layers, empty, 1)", 45);
}

Test(expr, an_empty_list_has_no_maximum)
{
    expect_refusal("max(empty)", "an empty list");
}

Test(expr, pow2_rounds_up)
{
    expect_number("pow2(0)", 1);
    expect_number("pow2(64)", 64);
    expect_number("pow2(65)", 128);
    expect_number("pow2(0x4000000000000000)", INT64_C(1) << 62);
}

Test(expr, words_compare_with_or_without_quotes)
{
    expect_number("metric == cosine", 1);
    expect_number("metric != 'ip'", 1);
    expect_number("metric == label", 1);
    expect_number("label == anything", 0);
    expect_number("metric == dim", 0);
}

Test(expr, comparing_with_a_word_that_is_not_among_the_choices_is_refused)
{
    expect_refusal("metric == cos", "'cos' is not among the choices");
}

Test(expr, a_condition_may_choose_between_words)
{
    cr_assert_eq(evaluate("dim > 4 ? 'f16' : 'f32'"), 0);
    cr_expect(result.len == 3 && memcmp(result.text, "f16", 3) == 0);
}

Test(expr, overflow_is_refused)
{
    static const char *const expressions[] = {LARGEST " + 1",
                                              "-2 - " LARGEST,
                                              "dim * " LARGEST,
                                              "-(-" LARGEST " - 1)",
                                              "(-" LARGEST " - 1) / -1",
                                              "(-" LARGEST " - 1) % -1",
                                              "sum(layers, " LARGEST ")",
                                              "pow2(0x4000000000000001)",
                                              "9223372036854775808"};
    for (size_t i = 0; i < COUNT_OF(expressions); i++)
        expect_refusal(expressions[i], "overflow");
}

Test(expr, division_by_zero_is_refused)
{
    expect_refusal("1 / (dim - 8)", "division by zero");
    expect_refusal("1 % 0", "division by zero");
}

Test(expr, an_index_outside_a_list_is_refused_with_its_length)
{
    expect_refusal("layers[3]", "index 3 is outside layers, whose length is 3");
    expect_refusal("layers[-1]", "index -1");
}

Test(expr, a_math_error_in_a_branch_not_taken_is_ignored)
{
    expect_number("len(empty) ? empty[0] : 5", 5);
    expect_number("0 && 1 / 0", 0);
    expect_number("1 || 1 / 0", 1);
}

Test(expr, an_unknown_name_is_refused_even_in_a_branch_not_taken)
{
    expect_refusal("1 ? 2 : dimm", "unknown parameter 'dimm'; did you mean 'dim'?");
}

Test(expr, any_mention_of_a_null_makes_the_value_null)
{
    cr_expect(evaluate("8 / absent") == 0 && result.is_null);
    cr_expect(evaluate("1 ? 2 : absent") == 0 && result.is_null);
}

Test(expr, only_whole_numbers_take_part_in_arithmetic)
{
    expect_refusal("rate * 2", "not a float");
    expect_refusal("1 + metric", "not a word");
    expect_refusal("label == dim", "compared with a word");
    expect_refusal("layers + 1", "as in layers[0]");
    expect_refusal("dim[0]", "dim is not a list");
    expect_refusal("len(dim)", "takes a list");
    expect_refusal("dim * 1.5", "whole");
}

Test(expr, bad_syntax_says_what_was_expected)
{
    expect_refusal("", "expected a value");
    expect_refusal("1 +", "expected a value");
    expect_refusal("(1", "expected ')'");
    expect_refusal("1 ? 2", "expected ':'");
    expect_refusal("dim 2", "expected '}' before '2}");
    expect_refusal("'a b'", "expected '''");
    expect_refusal("log(2)", "unknown function 'log'");
    expect_refusal("i", "`count`");
}

Test(expr, nesting_is_bounded)
{
    char deep[1001] = "";
    expect_refusal(memset(deep, '(', 1000), "levels deep");
    expect_refusal(memset(deep, '-', 1000), "levels deep");
}
