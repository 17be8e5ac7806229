/* Suggestions for misspelt words. */
#include "proto/base/suggest.h"

#include "tests/unit/support.h"

static const char *suggestion(const char *word)
{
    static const char *const keys[] = {"id", "mode", "grid", "source", "messages", "messaging"};
    struct rd_suggestion suggestion = {.word = word};

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        rd_suggest(&suggestion, keys[i]);
    return suggestion.best ? suggestion.best : "nothing";
}

Test(suggestion, a_typo_gets_the_word_that_was_meant)
{
    cr_expect_str_eq(suggestion("gird"), "grid");
    cr_expect_str_eq(suggestion("message"), "messages");
    cr_expect_str_eq(suggestion("sorce"), "source");
    cr_expect_str_eq(suggestion("MODE"), "mode");
}

Test(suggestion, an_unrelated_word_gets_no_suggestion)
{
    char long_word[200] = "";

    memset(long_word, 'm', sizeof long_word - 1);
    cr_expect_str_eq(suggestion("colour"), "nothing");
    cr_expect_str_eq(suggestion("x"), "nothing");
    cr_expect_str_eq(suggestion(""), "nothing");
    cr_expect_str_eq(suggestion(long_word), "nothing");
}
