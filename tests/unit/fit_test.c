/* What a refusal says of states that differ. */
#include <criterion/criterion.h>

#include "daemon/storage/fit.h"

#define ROWS .name = "rows", .layout = 1, .scalar = "f32"

static void expect_difference(struct rd_state_plan first, struct rd_state_plan second,
                              const char *text)
{
    static struct rd_state_plan was[RD_MAX_STATES] = {{ROWS, .shape = {3, 4}}, {.name = "used"}};
    static struct rd_state_plan now[RD_MAX_STATES];
    struct rd_error err = {0};

    now[0] = first;
    now[1] = second;
    cr_expect_eq(rd_check_same_states(was, now, &err), RINGD_E_HAS_STATE);
    cr_expect_str_eq(err.text, text);
}

Test(fit, a_refusal_says_what_differs_between_the_states)
{
    const struct rd_state_plan rows = {ROWS, .shape = {3, 4}}, used = {.name = "used"};

    expect_difference(rows, (struct rd_state_plan){0}, "state 'used' would be dropped");
    expect_difference(used, rows, "state 'used' would come before 'rows', not after");
    expect_difference((struct rd_state_plan){ROWS, .shape = {5, 4}}, used,
                      "state 'rows' would change its shape from [3, 4] to [5, 4]");
    expect_difference((struct rd_state_plan){.name = "rows", .layout = 2, .scalar = "f16"}, used,
                      "state 'rows' would change its type from f32 to f16");
    expect_difference((struct rd_state_plan){ROWS, .shape = {3, 4}, .per_key = 8}, used,
                      "state 'rows' would change `per_key` from 0 to 8");
    expect_difference((struct rd_state_plan){ROWS, .shape = {3, 4}, .growable = true, .length = 1},
                      used, "state 'rows' would change `length` from none to used");
    expect_difference((struct rd_state_plan){ROWS, .shape = {3, 4}, .unsaved_rows = 1}, used,
                      "state 'rows' would change `saved_rows` from 3 to 2");
}
