/* Criterion's runner, adapted to a GPU and to sharing a process with NNG. */
#include "tests/system/harness.h"

#include <criterion/options.h>

/*
 * Criterion starts libgit2, for diffs that these tests never ask for. That corrupts the heap when
 * libgit2 and NNG bring different versions of mbedTLS, so these take the place of libgit2's own.
 */
int git_libgit2_init(void);
int git_libgit2_shutdown(void);

int git_libgit2_init(void)
{
    return 1;
}

int git_libgit2_shutdown(void)
{
    return 0;
}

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
