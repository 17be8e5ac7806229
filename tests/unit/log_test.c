/* Whatever passes through the daemon's log stays one line of text. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <stdlib.h>

#include "daemon/broker/base/log.h"

static void capture(void)
{
    unsetenv("JOURNAL_STREAM");
    cr_redirect_stderr();
}

TestSuite(log, .init = capture);

Test(log, a_newline_cannot_forge_a_line)
{
    rd_log("no kernel '%s'", "x\nringd: ready\r");
    cr_assert_stderr_eq_str("ringd: no kernel 'x\\x0aringd: ready\\x0d'\n");
}

Test(log, what_steers_a_terminal_is_escaped)
{
    rd_log("%s", "\x1b[2J \x7f \xc2\x9b \xe2\x80\xa8 \xe2\x81\xa7x\xe2\x81\xa9");
    cr_assert_stderr_eq_str(
        "ringd: \\x1b[2J \\x7f \\xc2\\x9b \\xe2\\x80\\xa8 \\xe2\\x81\\xa7x\\xe2\\x81\\xa9\n");
}

Test(log, utf8_is_kept_and_other_bytes_are_escaped)
{
    rd_log("%s", "µs \xff ‘…’ \xe2\x80");
    cr_assert_stderr_eq_str("ringd: µs \\xff ‘…’ \\xe2\\x80\n");
}

Test(log, the_later_lines_of_a_report_are_marked_as_quoted)
{
    rd_log_report(RD_LOG_ERROR, "a", "a.cu:1: error\nready\n");
    cr_assert_stderr_eq_str("ringd: a.cu:1: error\nringd: > ready\n");
}
