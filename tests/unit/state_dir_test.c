/* Which state directory a daemon chooses. Choosing makes nothing. */
#include <criterion/criterion.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/broker/base/state_dir.h"

static struct rd_state_dir state_dir;

static const char *chosen_for(const char *given, const char *runtime_dir)
{
    struct rd_error err;

    cr_assert_eq(rd_state_dir_find(&state_dir, given, runtime_dir, &err), 0, "%s", err.text);
    return state_dir.path;
}

Test(state_dir, each_runtime_directory_has_its_own_however_it_is_spelled)
{
    bool root = geteuid() == 0;
    const char *usual = root ? "/var/lib/ringd" : "/tmp/xdg/ringd";
    char first[PATH_MAX];

    unsetenv("STATE_DIRECTORY");
    setenv("XDG_STATE_HOME", "/tmp/xdg", 1);
    setenv("XDG_RUNTIME_DIR", "/run/user/1/", 1);
    cr_assert_str_eq(chosen_for(NULL, root ? "/run/ringd/" : "/run/user/1/ringd"), usual);
    snprintf(first, sizeof first, "%s", chosen_for(NULL, "/a/run"));
    cr_assert_eq(strstr(first, usual), first);
    cr_assert_str_neq(chosen_for(NULL, "/b/run"), first);
    cr_assert_eq(chdir("/"), 0);
    cr_assert_str_eq(chosen_for(NULL, "./a//run/"), first);
}

Test(state_dir, systemds_first_comes_before_the_default_and_after_a_choice)
{
    setenv("STATE_DIRECTORY", "/tmp/first:/tmp/second", 1);
    cr_assert_str_eq(chosen_for(NULL, "/a/run"), "/tmp/first");
    cr_assert_str_eq(chosen_for("/tmp/mine/", "/a/run"), "/tmp/mine");
}

Test(state_dir, a_file_in_its_place_is_named)
{
    struct rd_error err;

    cr_assert_neq(rd_state_dir_find(&state_dir, "/dev/null", "/a/run", &err), 0);
    cr_assert(strstr(err.text, "/dev/null") && strstr(err.text, "--state-dir"), "%s", err.text);
}
