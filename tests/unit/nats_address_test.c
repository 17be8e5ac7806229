/* NATS addresses. */
#include <criterion/criterion.h>
#include <string.h>

#include "proto/nats/nats.h"

Test(nats_address, every_part_of_an_address_is_read)
{
    struct rd_nats_address address = {0};
    struct rd_error err;

    cr_assert_eq(rd_nats_parse(&address, "tls+nats://me:a%2Fb@c@one.test,[::1]:5/gpu-0", &err), 0);
    cr_assert_str_eq(address.user, "me");
    cr_assert_str_eq(address.password, "a/b@c");
    cr_assert_str_eq(address.daemon, "gpu-0");
    cr_assert_eq(address.count, 2);
    cr_assert(address.servers[0].port == 4222 && !strcmp(address.servers[0].host, "one.test"));
    cr_assert(address.servers[1].port == 5 && !strcmp(address.servers[1].host, "::1"));
    cr_assert(address.servers[0].tls && address.servers[1].tls);
}

Test(nats_address, a_lone_secret_is_a_token)
{
    struct rd_nats_address address = {0};
    struct rd_error err;

    cr_assert_eq(rd_nats_parse(&address, "nats://secret@host/", &err), 0);
    cr_assert(!*address.user && !strcmp(address.password, "secret") && !*address.daemon);
}

Test(nats_address, a_malformed_address_is_refused_without_showing_its_secret)
{
    const char *const wrong[] = {
        "nats://secret@",         "nats://secret@host:",
        "nats://secret@host:0",   "nats://secret@h:65536",
        "nats://secret@a,",       "nats://secret@[::1",
        "nats://secret%4@host",   "nats://secret@host/a.b",
        "nats://secret@host/>",   "nats://secret@two words",
        "tcp://secret@host:4222", "nats://secret@a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a",
    };
    struct rd_error err;

    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        cr_assert_eq(rd_nats_parse(&(struct rd_nats_address){0}, wrong[i], &err), RINGD_E_INVALID,
                     "%s", wrong[i]);
        cr_assert_null(strstr(err.text, "secret"));
    }
}
