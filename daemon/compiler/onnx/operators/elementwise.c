/* The operators that work on one element at a time. */
#include <math.h>

#include "daemon/compiler/onnx/operators/compose.h"

#define LIBM(name) (&(const struct rd_function){#name "f", #name, name})

enum {
    SWAPPED = 1, /* the variants of Less */
    OR_EQUAL = 2,
};

static const struct rd_function *const exp_less_1 = LIBM(expm1);

/* What an operator makes of one element. */
struct formula {
    rd_term *(*apply)(rd_node *n, rd_term *x);
};

#define FORMULA(name) (&(const struct formula){name})

static rd_term *parameter(rd_node *n, rd_term *like, const char *name, double otherwise)
{
    return rd_like(like, rd_float_attribute(n, name, otherwise));
}

static rd_term *is_negative(rd_term *x)
{
    return rd_less(x, rd_like(x, 0));
}

static rd_term *is_nan(rd_node *n, rd_term *x)
{
    (void)n;
    return rd_not(rd_equal(x, x));
}

static rd_term *is_inf(rd_node *n, rd_term *x)
{
    rd_term *above =
        rd_times(rd_equal(x, rd_like(x, INFINITY)), rd_int_attribute(n, "detect_positive", 1) != 0);
    rd_term *below = rd_times(rd_equal(x, rd_like(x, -INFINITY)),
                              rd_int_attribute(n, "detect_negative", 1) != 0);
    return rd_or(above, below);
}

static rd_term *absolute(rd_node *n, rd_term *x)
{
    (void)n;
    return x->type == RD_WHOLE ? rd_max(x, rd_negate(x)) : rd_apply(&rd_fabs, x);
}

static rd_term *negate(rd_node *n, rd_term *x)
{
    (void)n;
    return rd_negate(x);
}

static rd_term *invert(rd_node *n, rd_term *x)
{
    return n->inputs[0]->element == RD_BOOL ? rd_not(x) : rd_plus(rd_negate(x), -1);
}

static rd_term *reciprocal(rd_node *n, rd_term *x)
{
    (void)n;
    return rd_div(rd_like(x, 1), x);
}

static rd_term *sign(rd_node *n, rd_term *x)
{
    (void)n;
    return rd_select(is_negative(x), rd_like(x, -1),
                     rd_select(rd_less(rd_like(x, 0), x), rd_like(x, 1), x));
}

static rd_term *relu(rd_node *n, rd_term *x)
{
    (void)n;
    return rd_max(x, rd_like(x, 0));
}

static rd_term *leaky_relu(rd_node *n, rd_term *x)
{
    return rd_select(is_negative(x), rd_mul(x, parameter(n, x, "alpha", 0.01)), x);
}

static rd_term *thresholded_relu(rd_node *n, rd_term *x)
{
    return rd_select(rd_less(parameter(n, x, "alpha", 1), x), x, rd_like(x, 0));
}

static rd_term *exponential_below_0(rd_term *x, rd_term *exponent, rd_term *alpha)
{
    return rd_select(is_negative(x), rd_mul(alpha, rd_apply(exp_less_1, exponent)), x);
}

static rd_term *elu(rd_node *n, rd_term *x)
{
    return exponential_below_0(x, x, parameter(n, x, "alpha", 1));
}

static rd_term *celu(rd_node *n, rd_term *x)
{
    rd_term *alpha = parameter(n, x, "alpha", 1);
    return exponential_below_0(x, rd_div(x, alpha), alpha);
}

static rd_term *selu(rd_node *n, rd_term *x)
{
    return rd_mul(exponential_below_0(x, x, parameter(n, x, "alpha", 1.67326319217681884765625)),
                  parameter(n, x, "gamma", 1.05070102214813232421875));
}

static rd_term *ramp(rd_term *x, rd_term *slope, rd_term *offset)
{
    return rd_clamp(rd_add(rd_mul(x, slope), offset), rd_like(x, 0), rd_like(x, 1));
}

static rd_term *hard_sigmoid(rd_node *n, rd_term *x)
{
    return ramp(x, parameter(n, x, "alpha", 0.2), parameter(n, x, "beta", 0.5));
}

static rd_term *hard_swish(rd_node *n, rd_term *x)
{
    (void)n;
    return rd_mul(x, ramp(x, rd_like(x, 1.0 / 6), rd_like(x, 0.5)));
}

static rd_term *swish(rd_node *n, rd_term *x)
{
    return rd_mul(x, rd_apply(&rd_sigmoid, rd_mul(x, parameter(n, x, "alpha", 1))));
}

/* In the form that does not overflow. */
static rd_term *softplus(rd_node *n, rd_term *x)
{
    return rd_add(relu(n, x), rd_apply(&rd_log1p, rd_apply(&rd_exp, rd_negate(absolute(n, x)))));
}

static rd_term *softsign(rd_node *n, rd_term *x)
{
    return rd_div(x, rd_add(rd_like(x, 1), absolute(n, x)));
}

static rd_term *mish(rd_node *n, rd_term *x)
{
    return rd_mul(x, rd_apply(&rd_tanh, softplus(n, x)));
}

static rd_term *gelu(rd_node *n, rd_term *x)
{
    if (rd_choice_attribute(n, "approximate", (const char *[]){"none", "tanh", NULL})) {
        rd_term *cubic = rd_add(x, rd_mul(rd_mul(rd_mul(x, x), x), rd_like(x, 0.044715)));
        return rd_mul(x, rd_apply(&rd_sigmoid, rd_mul(cubic, rd_like(x, 2 * sqrt(M_2_PI)))));
    }
    rd_term *step = rd_apply(&rd_erf, rd_mul(x, rd_like(x, M_SQRT1_2)));
    return rd_mul(rd_mul(x, rd_like(x, 0.5)), rd_add(step, rd_like(x, 1)));
}

static rd_term *shrink(rd_node *n, rd_term *x)
{
    rd_term *real = x->type == RD_WHOLE ? rd_cast(RD_F64, x) : x;
    rd_term *limit = parameter(n, real, "lambd", 0.5), *bias = parameter(n, real, "bias", 0);
    rd_term *above = rd_select(rd_less(limit, real), rd_sub(real, bias), rd_like(real, 0));
    return rd_cast_like(x, rd_select(rd_less(real, rd_negate(limit)), rd_add(real, bias), above));
}

static rd_term *clip(rd_node *n, rd_term *x)
{
    static const char *const names[] = {"min", "max"};
    for (size_t i = 0; i < 2; i++)
        if (rd_optional_input(n, i + 1) || rd_attribute(n, names[i]))
            x = rd_binary(i ? RD_OP_MIN : RD_OP_MAX, x,
                          rd_optional_input(n, i + 1) ? rd_scalar(n->inputs[i + 1])
                                                      : parameter(n, x, names[i], 0));
    return x;
}

static void lower_function(rd_node *n)
{
    n->outputs[0] = rd_map(n->op->detail, rd_input(n, 0));
}

/* The variant says whether the result is a bool. */
static void lower_formula(rd_node *n)
{
    const struct formula *formula = n->op->detail;
    rd_array *x = rd_input(n, 0),
             *y = rd_array_new(n->graph, n->op->variant ? RD_BOOL : x->element, x->shape);
    n->outputs[0] = rd_define(y, formula->apply(n, rd_read(x, y->index)));
}

static void lower_binary(rd_node *n)
{
    n->outputs[0] = rd_zip(n->op->variant, rd_input(n, 0), rd_input(n, 1));
}

static void lower_variadic(rd_node *n)
{
    n->outputs[0] = rd_input(n, 0);
    for (size_t i = 1; i < n->input_count; i++)
        n->outputs[0] = rd_zip(n->op->variant, n->outputs[0], rd_input(n, i));
}

static void lower_mean(rd_node *n)
{
    lower_variadic(n);
    rd_term *count = rd_int(n->graph, (int64_t)n->input_count);
    n->outputs[0] = rd_zip(RD_OP_DIV, n->outputs[0], rd_scalar_array(n->outputs[0], count));
}

/* A new array of the shape that all inputs broadcast to, and their elements at its index. */
static rd_array *broadcast_inputs(rd_node *n, enum rd_element element, size_t count,
                                  rd_term **values)
{
    struct rd_tuple shape = {0};
    for (size_t i = 0; i < count; i++)
        shape = rd_broadcast(shape, rd_input(n, i)->shape);
    rd_array *y = rd_array_new(n->graph, element, shape);
    for (size_t i = 0; i < count; i++)
        values[i] = rd_read_broadcast(n->inputs[i], y->index);
    return y;
}

static void lower_compare(rd_node *n)
{
    rd_term *x[2];
    rd_array *y = broadcast_inputs(n, RD_BOOL, 2, x);
    bool swapped = n->op->variant & SWAPPED;
    rd_term *less = rd_less(x[swapped], x[!swapped]);
    if (n->op->variant & OR_EQUAL)
        less = x[0]->type == RD_WHOLE ? rd_not(rd_less(x[!swapped], x[swapped]))
                                      : rd_or(less, rd_equal(x[0], x[1]));
    n->outputs[0] = rd_define(y, less);
}

static void lower_pow(rd_node *n)
{
    rd_term *x[2];
    rd_array *y = broadcast_inputs(n, rd_input(n, 0)->element, 2, x);
    rd_term *base = x[0]->type == RD_WHOLE && x[1]->type != RD_WHOLE ? rd_cast(RD_F64, x[0]) : x[0];
    n->outputs[0] =
        rd_define(y, rd_cast_like(x[0], rd_binary(RD_OP_POW, base, rd_cast_like(base, x[1]))));
}

static void lower_mod(rd_node *n)
{
    rd_term *x[2];
    rd_array *y = broadcast_inputs(n, rd_input(n, 0)->element, 2, x);
    rd_term *rest = rd_binary(RD_OP_FMOD, x[0], x[1]), *zero = rd_like(rest, 0);
    if (rd_int_attribute(n, "fmod", 0) == 0 && rest->type == RD_WHOLE) {
        rest = rd_remainder(x[0], x[1]);
    } else if (rd_int_attribute(n, "fmod", 0) == 0) { /* it takes the divisor's sign, also at 0 */
        rd_term *differs = rd_binary(RD_OP_XOR, is_negative(rest), is_negative(x[1]));
        rest = rd_select(rd_equal(rest, zero), rd_select(is_negative(x[1]), rd_negate(zero), zero),
                         rd_select(differs, rd_add(rest, x[1]), rest));
    }
    n->outputs[0] = rd_define(y, rest);
}

static void lower_shift(rd_node *n)
{
    bool right = rd_choice_attribute(n, "direction", (const char *[]){"LEFT", "RIGHT", NULL});
    n->outputs[0] =
        rd_zip(right ? RD_OP_SHIFT_RIGHT : RD_OP_SHIFT_LEFT, rd_input(n, 0), rd_input(n, 1));
}

static void lower_prelu(rd_node *n)
{
    rd_term *x[2];
    rd_array *y = broadcast_inputs(n, rd_input(n, 0)->element, 2, x);
    n->outputs[0] = rd_define(y, rd_select(is_negative(x[0]), rd_mul(x[0], x[1]), x[0]));
}

static void lower_where(rd_node *n)
{
    rd_term *x[3];
    rd_array *y = broadcast_inputs(n, rd_input(n, 1)->element, 3, x), *test = n->inputs[0],
             *other = n->inputs[2];
    /* PyTorch's attention gives zeros where every key is masked, and so does the fused one. */
    if (other->softmax_of && rd_is(x[1], 0) && rd_size(y) == rd_size(other) &&
        y->shape.count == other->shape.count && test->shape.count == other->shape.count &&
        test->body == is_nan(n, rd_read(other, test->index)))
        y->softmax_of = other->softmax_of;
    n->outputs[0] = rd_define(y, rd_select(x[0], x[1], x[2]));
}

static void lower_cast(rd_node *n)
{
    rd_attribute(n, "saturate"); /* these two are for 8-bit floats */
    rd_attribute(n, "round_mode");
    n->outputs[0] =
        rd_converted(rd_input(n, 0), n->op->most_inputs == 2
                                         ? rd_input(n, 1)->element
                                         : rd_element_of(n->graph, rd_int_attribute(n, "to", 0)));
}

static void lower_identity(rd_node *n)
{
    n->outputs[0] = rd_input(n, 0);
}

static void lower_dropout(rd_node *n)
{
    rd_attribute(n, "ratio");
    rd_attribute(n, "seed");
    bool drops_none = rd_optional_input(n, 1) && rd_is(rd_scalar(n->inputs[1]), 0);
    if (rd_optional_input(n, 2) && !rd_is(rd_scalar(n->inputs[2]), 0) && !drops_none)
        rd_reject(n->graph, "training is not supported; export the model in evaluation mode");
    lower_identity(n);
    if (rd_wants_output(n, 1))
        n->outputs[1] =
            rd_define(rd_array_new(n->graph, RD_BOOL, n->inputs[0]->shape), rd_int(n->graph, 1));
}

const struct rd_operator rd_elementwise_operators[] = {
    {"Abs", lower_formula, 1, false, FORMULA(absolute)},
    {"Acos", lower_function, 1, 0, LIBM(acos)},
    {"Acosh", lower_function, 1, 0, LIBM(acosh)},
    {"Add", lower_binary, 2, RD_OP_ADD, NULL},
    {"And", lower_binary, 2, RD_OP_AND, NULL},
    {"Asin", lower_function, 1, 0, LIBM(asin)},
    {"Asinh", lower_function, 1, 0, LIBM(asinh)},
    {"Atan", lower_function, 1, 0, LIBM(atan)},
    {"Atanh", lower_function, 1, 0, LIBM(atanh)},
    {"BitShift", lower_shift, 2, 0, NULL},
    {"BitwiseAnd", lower_binary, 2, RD_OP_AND, NULL},
    {"BitwiseNot", lower_formula, 1, false, FORMULA(invert)},
    {"BitwiseOr", lower_binary, 2, RD_OP_OR, NULL},
    {"BitwiseXor", lower_binary, 2, RD_OP_XOR, NULL},
    {"Cast", lower_cast, 1, 0, NULL},
    {"CastLike", lower_cast, 2, 0, NULL},
    {"Ceil", lower_function, 1, 0, &rd_ceil},
    {"Celu", lower_formula, 1, false, FORMULA(celu)},
    {"Clip", lower_formula, 3, false, FORMULA(clip)},
    {"Cos", lower_function, 1, 0, LIBM(cos)},
    {"Cosh", lower_function, 1, 0, LIBM(cosh)},
    {"Div", lower_binary, 2, RD_OP_DIV, NULL},
    {"Dropout", lower_dropout, 3, 0, NULL},
    {"Elu", lower_formula, 1, false, FORMULA(elu)},
    {"Equal", lower_binary, 2, RD_OP_EQUAL, NULL},
    {"Erf", lower_function, 1, 0, &rd_erf},
    {"Exp", lower_function, 1, 0, &rd_exp},
    {"Expm1", lower_function, 1, 0, LIBM(expm1)},
    {"Floor", lower_function, 1, 0, &rd_floor},
    {"Gelu", lower_formula, 1, false, FORMULA(gelu)},
    {"Greater", lower_compare, 2, SWAPPED, NULL},
    {"GreaterOrEqual", lower_compare, 2, SWAPPED | OR_EQUAL, NULL},
    {"HardSigmoid", lower_formula, 1, false, FORMULA(hard_sigmoid)},
    {"HardSwish", lower_formula, 1, false, FORMULA(hard_swish)},
    {"Identity", lower_identity, 1, 0, NULL},
    {"IsInf", lower_formula, 1, true, FORMULA(is_inf)},
    {"IsNaN", lower_formula, 1, true, FORMULA(is_nan)},
    {"LeakyRelu", lower_formula, 1, false, FORMULA(leaky_relu)},
    {"Less", lower_compare, 2, 0, NULL},
    {"LessOrEqual", lower_compare, 2, OR_EQUAL, NULL},
    {"Log", lower_function, 1, 0, &rd_log},
    {"Log1p", lower_function, 1, 0, &rd_log1p},
    {"Max", lower_variadic, RD_MANY, RD_OP_MAX, NULL},
    {"Mean", lower_mean, RD_MANY, RD_OP_ADD, NULL},
    {"Min", lower_variadic, RD_MANY, RD_OP_MIN, NULL},
    {"Mish", lower_formula, 1, false, FORMULA(mish)},
    {"Mod", lower_mod, 2, 0, NULL},
    {"Mul", lower_binary, 2, RD_OP_MUL, NULL},
    {"Neg", lower_formula, 1, false, FORMULA(negate)},
    {"Not", lower_formula, 1, true, FORMULA(invert)},
    {"Or", lower_binary, 2, RD_OP_OR, NULL},
    {"PRelu", lower_prelu, 2, 0, NULL},
    {"Pow", lower_pow, 2, 0, NULL},
    {"Reciprocal", lower_formula, 1, false, FORMULA(reciprocal)},
    {"Relu", lower_formula, 1, false, FORMULA(relu)},
    {"Round", lower_function, 1, 0, &rd_round},
    {"Selu", lower_formula, 1, false, FORMULA(selu)},
    {"Shrink", lower_formula, 1, false, FORMULA(shrink)},
    {"Sigmoid", lower_function, 1, 0, &rd_sigmoid},
    {"Sign", lower_formula, 1, false, FORMULA(sign)},
    {"Sin", lower_function, 1, 0, LIBM(sin)},
    {"Sinh", lower_function, 1, 0, LIBM(sinh)},
    {"Softplus", lower_formula, 1, false, FORMULA(softplus)},
    {"Softsign", lower_formula, 1, false, FORMULA(softsign)},
    {"Sqrt", lower_function, 1, 0, &rd_sqrt},
    {"Sub", lower_binary, 2, RD_OP_SUB, NULL},
    {"Sum", lower_variadic, RD_MANY, RD_OP_ADD, NULL},
    {"Swish", lower_formula, 1, false, FORMULA(swish)},
    {"Tan", lower_function, 1, 0, LIBM(tan)},
    {"Tanh", lower_function, 1, 0, &rd_tanh},
    {"ThresholdedRelu", lower_formula, 1, false, FORMULA(thresholded_relu)},
    {"Where", lower_where, 3, 0, NULL},
    {"Xor", lower_binary, 2, RD_OP_XOR, NULL},
    {0},
};
