/* Which changes of a manifest's states are allowed, and what a refusal says. */
#include <criterion/criterion.h>

#include "daemon/storage/fit.h"
#include "daemon/storage/state_types.h"
#include "proto/schema/convert.h"

enum {
    U64 = 8, /* the hashes of built-in types */
    F16,
    F32,
};

#define ROWS(rows) .name = "rows", .layout = F32, .shape = {rows, 4}, .bytes = 16 * (uint64_t)(rows)

static const struct rd_state_plan used = {.name = "used", .layout = U64, .bytes = 8};

/* What becomes of `rows`, of 3 x 4 floats, and of `used`. Empty if the change is allowed. */
static const char *refusal(struct rd_state_plan first, struct rd_state_plan second)
{
    static struct rd_kernel_plan was = {.state_count = 2}, now = {.state_count = 2};
    static struct rd_error err;

    was.states[0] = (struct rd_state_plan){ROWS(3)};
    was.states[1] = used;
    now.states[0] = first;
    now.states[1] = second;
    err = (struct rd_error){0};
    cr_expect_eq(rd_check_fit(&was, &now, &err), *err.text ? RINGD_E_HAS_STATE : 0);
    return err.text;
}

#define STATE(...) ((struct rd_state_plan){__VA_ARGS__})

Test(fit, states_may_change_places_grow_and_be_declared_unsaved)
{
    cr_expect_str_empty(refusal(used, STATE(ROWS(3))));
    cr_expect_str_empty(refusal(STATE(ROWS(5)), used));
    cr_expect_str_empty(refusal(STATE(ROWS(5), .unsaved_rows = 2), used));
    cr_expect_str_empty(
        refusal(STATE(.name = "rows", .shape = {1}, .bytes = 1, .unsaved_rows = 1), used));
}

Test(fit, a_refusal_says_what_would_be_lost)
{
    const struct {
        struct rd_state_plan state;
        const char *text;
    } cases[] = {
        {{.name = "other"}, "state 'rows' would be dropped"},
        {{ROWS(2)}, "state 'rows' would change its shape from [3, 4] to [2, 4]"},
        {{ROWS(5), .required = true}, "state 'rows' would change its shape from [3, 4] to [5, 4]"},
        {{.name = "rows", .layout = F32, .shape = {3, 5}, .bytes = 60},
         "state 'rows' would change its shape from [3, 4] to [3, 5]"},
        {{.name = "rows", .layout = F16, .shape = {3, 4}, .bytes = 24},
         "state 'rows' would change its type from f32 to f16"},
        {{ROWS(3), .per_key = 8}, "state 'rows' would change `per_key` from 0 to 8"},
        {{ROWS(3), .growable = true, .length = 1},
         "state 'rows' would change `length` from none to used"},
        {{ROWS(3), .unsaved_rows = 1}, "state 'rows' would change `saved_rows` from 3 to 2"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        cr_expect_str_eq(refusal(cases[i].state, used), cases[i].text);
}

Test(fit, a_scalar_widens_to_just_the_types_that_hold_all_of_its_values)
{
    static const char *const wider[][2] = {
        {"bool", "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 f32 f64 "},
        {"i8", "i8 i16 i32 i64 f16 f32 f64 "},
        {"i16", "i16 i32 i64 f32 f64 "},
        {"i32", "i32 i64 f64 "},
        {"i64", "i64 "},
        {"u8", "i16 i32 i64 u8 u16 u32 u64 f16 f32 f64 "},
        {"u16", "i32 i64 u16 u32 u64 f32 f64 "},
        {"u32", "i64 u32 u64 f64 "},
        {"u64", "u64 "},
        {"f16", "f16 f32 f64 "},
        {"f32", "f32 f64 "},
        {"f64", "f64 "},
    };
    const size_t count = sizeof wider / sizeof *wider;
    struct rd_error err;

    for (size_t i = 0; i < count; i++) {
        char found[100] = "", *end = found;

        for (size_t k = 0; k < count; k++)
            if (!rd_check_widening(rd_builtin_type(wider[i][0]), rd_builtin_type(wider[k][0]),
                                   &err))
                end = stpcpy(stpcpy(end, wider[k][0]), " ");
        cr_expect_str_eq(found, wider[i][1]);
    }
}

Test(fit, types_that_disagree_with_a_layout_are_not_taken)
{
    static struct rd_kernel_plan plan = {.state_count = 2,
                                         .states = {{"a", .layout = 12345}, {"b", .layout = F16}},
                                         .types = "pair x f32 0\npair y f32 4\na pair\n"};
    struct rd_state_types types;

    rd_read_state_types(&types, &plan);
    cr_expect_null(types.of[0]);
    cr_expect_str_eq(types.of[1]->name, "f16");
    rd_release_state_types(&types);
}
