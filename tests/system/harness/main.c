/* Criterion's runner, adapted to a GPU. */
#include "tests/system/harness.h"

#include <criterion/options.h>

int main(int argc, char **argv)
{
    struct criterion_test_set *tests = criterion_initialize();
    int status = 0;

    /* A GPU gives daemons turns of milliseconds, which slows every call a thousandfold. */
    if (on_gpu())
        criterion_options.jobs = 1;
    if (criterion_handle_args(argc, argv, true))
        status = !criterion_run_all_tests(tests);
    criterion_finalize(tests);
    return status;
}
