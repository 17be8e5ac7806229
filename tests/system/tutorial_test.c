/*
 * Follows docs/tutorial.md as a reader would. In a `console` block, each line after "$ " is run and
 * must print the lines below it, where "..." stands for anything. A `yaml` or `c` block is saved
 * under the name that the text before it gave last. The `sh` block's set-up is done here instead.
 */
#include "tests/system/harness.h"

#include <fnmatch.h>

/* A program that loads a sanitized libringd must be sanitized too. */
#ifdef __SANITIZE_ADDRESS__
#define CC_FLAGS "-fsanitize=address,undefined"
#else
#define CC_FLAGS "-Wall -Wextra -Werror"
#endif

static bool matches(const char *actual, const char *shown)
{
    char *pattern = allocate(2 * strlen(shown) + 1), *end = pattern;

    while (*shown) {
        if (strncmp(shown, "...", 3) == 0) {
            *end++ = '*';
            shown += 3;
        } else {
            *end++ = '\\';
            *end++ = *shown++;
        }
    }
    return fnmatch(pattern, actual, 0) == 0;
}

static struct outcome run_in_shell(const char *command)
{
    static const char setup[] = "export PATH=\"$1/bin:$PATH\" LD_LIBRARY_PATH=\"$1/lib\"\n"
                                "export PKG_CONFIG_PATH=\"$1/lib/pkgconfig\"\n"
                                "cc() { command cc " CC_FLAGS " \"$@\"; }\n"
                                "cd \"$2\" && eval \"$3\"";

    return run_program(LIST("sh", "-c", setup, "sh", build_path("."), temp_path("."), command));
}

/* Returns how many commands the block had. */
static unsigned follow_console(char *block)
{
    unsigned commands = 0;

    for (; *block; commands++) {
        const char *command = strsep(&block, "\n") + strlen("$ ");
        const char *shown = "";

        while (*block && strncmp(block, "$ ", 2) != 0)
            shown = text("%s%s\n", shown, strsep(&block, "\n"));

        struct outcome outcome = run_in_shell(command);
        cr_assert(matches(outcome.all, shown), "`%s` printed\n%sand not\n%s", command, outcome.all,
                  shown);
        ASSERT_EQ(outcome.status != 0, strncmp(shown, "ringctl: ", 9) == 0);
    }
    return commands;
}

/* Ends *rest at the next fence, moves it past the fence, and returns what came before. */
static char *up_to_fence(char **rest)
{
    char *before = *rest, *fence = strstr(before, "```");

    *rest = fence ? fence + 3 : NULL;
    if (fence)
        *fence = '\0';
    return before;
}

static const char *last_name_in(char *prose)
{
    char *closing = strrchr(prose, '`');

    cr_assert(closing, "no file is named in: %s", prose);
    *closing = '\0';
    return strrchr(prose, '`') + 1;
}

SYSTEM_TEST(tutorial, every_step_of_the_tutorial_does_what_the_page_shows)
{
    char *rest = read_text(source_path("docs/tutorial.md"));
    unsigned commands = 0;

    if (run_in_shell("command -v pkg-config && env cc --version").status != 0)
        cr_skip_test("the tutorial needs cc and pkg-config");
    daemon_start_unconfigured();

    for (char *prose = up_to_fence(&rest); rest; prose = up_to_fence(&rest)) {
        char *block = up_to_fence(&rest);
        const char *language = strsep(&block, "\n");

        cr_assert(rest && block, "a block is not closed");
        if (strcmp(language, "console") == 0)
            commands += follow_console(block);
        else if (strcmp(language, "sh") != 0)
            write_text(last_name_in(prose), block);
    }
    cr_assert(commands > 0, "the tutorial has no commands");
}
