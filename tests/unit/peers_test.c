/* The places and windows of the broker's connections. */
#include <criterion/criterion.h>

#include "daemon/broker/calls/peers.h"

static const struct rd_identity root = {.transport = RD_VIA_IPC};
static struct rd_error err;
static struct rd_quotas quotas;
static struct rd_peers peers;
static struct rd_peer *peer;

static void open_peer(void)
{
    const struct rd_limits limits = {.connections = 1,
                                     .reply_bytes = 1 << 20,
                                     .connection_messages = 2,
                                     .connection_bytes = 100};

    pthread_mutex_init(&quotas.lock, NULL);
    rd_quotas_set_limits(&quotas, &limits);
    rd_peers_init(&peers, &quotas);
    rd_peers_set_limits(&peers, &limits);
    peer = rd_peer_open(&peers, &root, false);
}

TestSuite(peers, .init = open_peer);

static void answer(size_t request_bytes)
{
    cr_assert(rd_peer_reply(peer, request_bytes, 1));
    rd_peer_sent(peer, 1);
}

Test(peers, one_past_the_limit_is_refused_until_another_leaves_but_the_admin_never)
{
    struct rd_peer *late = rd_peer_open(&peers, &root, false),
                   *admin = rd_peer_open(&peers, &root, true);

    cr_assert_eq(rd_peer_admit(late, &err), RINGD_E_LIMIT);
    cr_assert(strstr(err.text, "limits.connections"));
    cr_assert_eq(rd_peer_admit(admin, &err), RINGD_OK);
    rd_peer_close(peer);
    cr_assert_eq(rd_peer_admit(late, &err), RINGD_OK);
    cr_assert_eq(rd_peers_count(&peers), 1);
    rd_peer_close(late);
    rd_peer_close(admin);
}

Test(peers, a_full_window_of_messages_is_busy_until_one_is_answered)
{
    cr_assert_eq(rd_peer_receive(peer, 1, &err), RINGD_OK);
    cr_assert_eq(rd_peer_receive(peer, 1, &err), RINGD_OK);
    cr_assert_eq(rd_peer_receive(peer, 1, &err), RINGD_E_BUSY);
    answer(1);
    answer(1);
    cr_assert_eq(rd_peer_receive(peer, 1, &err), RINGD_OK);
}

Test(peers, a_message_larger_than_the_window_runs_alone)
{
    cr_assert_eq(rd_peer_receive(peer, 5000, &err), RINGD_OK);
    cr_assert_eq(rd_peer_receive(peer, 1, &err), RINGD_E_BUSY);
    cr_assert(strstr(err.text, "limits.connection_bytes"));
}

Test(peers, a_caller_with_one_request_at_a_time_is_never_busy)
{
    cr_assert_eq(rd_peer_receive(peer, 1, &err), RINGD_OK);
    cr_assert(rd_peer_reply(peer, 1, 5000));
    cr_assert_eq(rd_peer_receive(peer, 1, &err), RINGD_OK, "before its reply is known to be sent");
}

Test(peers, one_that_never_reads_is_busy_and_then_closed)
{
    unsigned busy = 0;

    do
        busy += rd_peer_receive(peer, 1, &err) == RINGD_E_BUSY;
    while (rd_peer_reply(peer, 1, 1) && busy < 10000);
    cr_assert(busy > 0 && busy < 10000, "%u", busy);
}

Test(peers, far_past_the_budget_for_replies_a_connection_gets_only_small_ones)
{
    struct rd_peer *hoarder = rd_peer_open(&peers, &root, true);

    rd_peer_hold_replies(hoarder, 100 << 20);
    rd_peer_receive(peer, 1, &err);
    answer(1);
    rd_peer_receive(peer, 1, &err);
    cr_assert_not(rd_peer_reply(peer, 1, 1 << 20));
}

static void copy_facts(const struct rd_peer_info *info, void *copy)
{
    *(struct rd_peer_info *)copy = *info;
}

Test(peers, only_the_latest_fallbacks_are_kept_and_as_plain_text)
{
    struct rd_peer_info info;

    for (char kernel[] = "a"; *kernel <= 'f'; ++*kernel)
        rd_peer_note_fallback(peer, kernel, "no lane");
    rd_peer_note_fallback(peer, "f", "\033[2J\nagain");
    rd_peers_each(&peers, copy_facts, &info);
    cr_assert_eq(info.fallback_count, RD_MAX_FALLBACKS);
    cr_assert_str_eq(info.fallbacks[0].kernel, "c");
    cr_assert_str_eq(info.fallbacks[RD_MAX_FALLBACKS - 1].reason, "?[2J?again");
}
