/* The operators of ai.onnx.ml for linear models, and for preparing features and labels. */
#include <math.h>

#include "daemon/compiler/onnx/operators/scoring.h"
#include "daemon/compiler/onnx/operators/tensor_data.h"

/* An attribute with one number for all features, or one for each. */
static rd_array *per_feature(rd_array *x, struct rd_numbers numbers)
{
    rd_array *values = rd_numbers_array(x->graph, numbers, x->element);
    if (!numbers.count)
        rd_reject(x->graph, "it needs a value for each feature");
    rd_broadcast_to(values, x->shape);
    return values;
}

/* In double precision if the input is, as taking the offset away may cancel most digits. */
static void lower_scaler(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 1, 2);
    struct rd_numbers offset = rd_numbers_of(n, "offset"), scale = rd_numbers_of(n, "scale");
    x = x->element == RD_F64 ? x : rd_converted(x, RD_F32);
    if (offset.count)
        x = rd_zip(RD_OP_SUB, x, per_feature(x, offset));
    if (scale.count)
        x = rd_zip(RD_OP_MUL, x, per_feature(x, scale));
    n->outputs[0] = rd_converted(x, RD_F32);
}

static void lower_normalizer(rd_node *n)
{
    static const char *const norms[] = {"MAX", "L1", "L2", NULL};
    rd_array *x = rd_converted(rd_input_of_rank(n, 0, 1, 2), RD_F32), *y = rd_array_like(x);
    unsigned kind = rd_choice_attribute(n, "norm", norms),
             axis = rd_axes_from(x, x->shape.count - 1);
    rd_array *norms_of_rows =
        kind == 0   ? rd_fold(RD_OP_MAX, x, axis)
        : kind == 1 ? rd_fold(RD_OP_ADD, rd_map(&rd_fabs, x), axis)
                    : rd_map(&rd_sqrt, rd_fold(RD_OP_ADD, rd_zip(RD_OP_MUL, x, x), axis));
    rd_term *value = rd_read(x, y->index), *norm = rd_read_broadcast(norms_of_rows, y->index);
    n->outputs[0] =
        rd_define(y, rd_select(rd_equal(norm, rd_like(norm, 0)), value, rd_div(value, norm)));
}

static void lower_binarizer(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *y = rd_array_like(x);
    rd_term *value = rd_read(x, y->index);
    value = value->type == RD_WHOLE ? rd_cast(RD_F64, value) : value;
    rd_term *threshold = rd_like(value, rd_float_attribute(n, "threshold", 0));
    n->outputs[0] = rd_define(y, rd_cast(x->element, rd_less(threshold, value)));
}

/* Equality, by which NaN equals NaN. */
static rd_term *matches(rd_term *a, rd_term *b)
{
    return rd_or(rd_equal(a, b), rd_not(rd_or(rd_equal(a, a), rd_equal(b, b))));
}

static void lower_imputer(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 1, 2), *y = rd_array_like(x);
    struct rd_numbers reals = rd_numbers_of(n, "imputed_value_floats");
    struct rd_numbers wholes = rd_numbers_of(n, "imputed_value_int64s");
    rd_term *value = rd_read(x, y->index);
    double real = rd_float_attribute(n, "replaced_value_float", 0);
    rd_term *whole = rd_int(n->graph, rd_int_attribute(n, "replaced_value_int64", 0));
    rd_term *missing = matches(value, rd_is_real(x->element) ? rd_like(value, real) : whole);
    rd_array *imputed = per_feature(x, reals.count ? reals : wholes);
    n->outputs[0] = rd_define(y, rd_select(missing, rd_read_broadcast(imputed, y->index), value));
}

static rd_array *linear_scores(rd_node *n)
{
    rd_graph *graph = n->graph;
    rd_array *x = rd_converted(rd_rows_input(n), RD_F32);
    struct rd_numbers coefficients = rd_numbers_of(n, "coefficients");
    struct rd_numbers intercepts = rd_numbers_of(n, "intercepts");
    int64_t features = rd_static_size(x->shape.at[1]);
    if (!features || !coefficients.count || coefficients.count % (size_t)features)
        rd_reject(graph, "its %zu coefficients are not rows of %lld features", coefficients.count,
                  (long long)features);

    struct rd_tuple shape =
        RD_TUPLE(rd_int(graph, (int64_t)coefficients.count / features), x->shape.at[1]);
    rd_array *weights = rd_reshaped(rd_numbers_array(graph, coefficients, RD_F32), shape);
    rd_array *scores = rd_matmul(x, rd_transposed(weights, (const unsigned[]){1, 0}));
    return intercepts.count ? rd_zip(RD_OP_ADD, scores, per_feature(scores, intercepts)) : scores;
}

static void lower_linear_regressor(rd_node *n)
{
    rd_array *scores = linear_scores(n);
    rd_same_size(scores->shape.at[1], rd_int(n->graph, rd_int_attribute(n, "targets", 1)));
    n->outputs[0] = rd_transformed(scores, rd_transform_attribute(n));
}

static void lower_linear_classifier(rd_node *n)
{
    rd_attribute(n, "multi_class"); /* the transform says all that follows from it */
    rd_classify(n, linear_scores(n), rd_class_labels(n, "classlabels_ints"),
                rd_transform_attribute(n), false);
}

/* A map from each label to its score is left as the matrix of scores, in the order of the labels.
 */
static void lower_zip_map(rd_node *n)
{
    rd_array *scores = rd_rows_input(n);
    rd_same_size(scores->shape.at[1], rd_size(rd_class_labels(n, "classlabels_int64s")));
    n->outputs[0] = scores;
}

static void lower_feature_extractor(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 1, RD_MAX_AXES), *indices = rd_input(n, 1);
    if (rd_is_real(indices->element))
        rd_reject(n->graph, "its indices are not integers");
    if (x->shape.count == 1)
        x = rd_reshaped(x, RD_TUPLE(rd_int(n->graph, 1), x->shape.at[0]));

    unsigned last = x->shape.count - 1;
    rd_array *y = rd_array_new(n->graph, x->element,
                               rd_put(x->shape, 1U << last, RD_TUPLE(rd_size(indices))));
    rd_term *index = rd_check(rd_read_flat(indices, y->index.at[last]), x->shape.at[last],
                              rd_status_for(n->graph, "an index is outside '%s'",
                                            rd_shown(n->graph, n->proto->inputs[0])));
    n->outputs[0] = rd_define(y, rd_read(x, rd_put(y->index, 1U << last, RD_TUPLE(index))));
}

/* Where `key` last is among `keys`, or their number if it is not there. */
static rd_term *place_among(rd_array *keys, rd_term *key)
{
    rd_term *count = rd_size(keys), *k = rd_variable(count), *none = rd_int(keys->graph, -1);
    rd_term *place =
        rd_reduce(RD_OP_MAX, k, rd_select(matches(rd_read(keys, RD_TUPLE(k)), key), k, none));
    return rd_select(rd_less(none, place), rd_max(place, rd_int(keys->graph, 0)), count);
}

static void lower_one_hot_encoder(rd_node *n)
{
    rd_graph *graph = n->graph;
    rd_array *x = rd_converted(rd_input(n, 0), RD_I64);
    struct rd_numbers listed = rd_numbers_of(n, "cats_int64s");
    if (!listed.count)
        rd_reject(graph, "its categories must be integers");
    rd_array *categories = rd_numbers_array(graph, listed, RD_I64);
    rd_array *y = rd_array_new(graph, RD_F32, rd_tuple_join(x->shape, categories->shape));
    rd_term *value = rd_read(x, rd_tuple_part(y->index, 0, x->shape.count)),
            *column = y->index.at[x->shape.count];
    rd_term *is_hot = rd_equal(value, rd_read(categories, RD_TUPLE(column)));
    if (!rd_int_attribute(n, "zeros", 1)) {
        int status = rd_status_for(graph, "'%s' has a category that the model does not know",
                                   rd_shown(graph, n->proto->inputs[0]));
        is_hot =
            rd_equal(column, rd_check(place_among(categories, value), rd_size(categories), status));
    }
    n->outputs[0] = rd_define(y, rd_cast(RD_F32, is_hot));
}

/* A LabelEncoder's keys or values, unless they are strings. */
static struct rd_numbers encoder_list(rd_node *n, const char *side)
{
    static const char *const forms[] = {"int64s", "floats", "tensor"};
    struct rd_numbers list = {0};
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        struct rd_numbers given =
            rd_numbers_of(n, rd_format(n->graph->arena, "%s_%s", side, forms[i]));
        list = given.count ? given : list;
    }
    if (!list.count)
        rd_reject(n->graph, "its %s must be numbers", side);
    return list;
}

static void lower_label_encoder(rd_node *n)
{
    rd_graph *graph = n->graph;
    rd_array *x = rd_input(n, 0),
             *keys = rd_numbers_array(graph, encoder_list(n, "keys"), x->element);
    struct rd_numbers listed = encoder_list(n, "values");
    rd_array *values = rd_numbers_array(graph, listed, listed.element),
             *given = rd_tensor_attribute(n, "default_tensor");
    double real = rd_float_attribute(n, "default_float", -0.0);
    rd_term *fallback = rd_int(graph, rd_int_attribute(n, "default_int64", -1));
    rd_attribute(n, "default_string");
    if (given)
        fallback = rd_cast(listed.element, rd_scalar(given));
    else if (rd_is_real(listed.element))
        fallback = rd_like(values->body, real);

    rd_term *count = rd_same_size(rd_size(keys), rd_size(values));
    rd_array *places = rd_array_new(graph, RD_I64, x->shape),
             *y = rd_array_new(graph, listed.element, x->shape);
    rd_term *place =
        rd_read(rd_define(places, place_among(keys, rd_read(x, places->index))), y->index);
    rd_term *value = rd_read(values, RD_TUPLE(rd_min(place, rd_plus(count, -1))));
    n->outputs[0] = rd_define(y, rd_select(rd_less(place, count), value, fallback));
}

const struct rd_operator rd_tabular_operators[] = {
    {"ArrayFeatureExtractor", lower_feature_extractor, 2, 0, NULL},
    {"Binarizer", lower_binarizer, 1, 0, NULL},
    {"Imputer", lower_imputer, 1, 0, NULL},
    {"LabelEncoder", lower_label_encoder, 1, 0, NULL},
    {"LinearClassifier", lower_linear_classifier, 1, 0, NULL},
    {"LinearRegressor", lower_linear_regressor, 1, 0, NULL},
    {"Normalizer", lower_normalizer, 1, 0, NULL},
    {"OneHotEncoder", lower_one_hot_encoder, 1, 0, NULL},
    {"Scaler", lower_scaler, 1, 0, NULL},
    {"ZipMap", lower_zip_map, 1, 0, NULL},
    {0},
};
