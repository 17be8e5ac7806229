/* The host's model of kernels/vault.cu. */
#include "tests/system/harness/vault.h"

#include <sys/param.h>

#define ROW_WORDS UINT64_C(80)

struct vault *start_vault(const char *keys)
{
    struct vault *vault = allocate(sizeof *vault);

    daemon_start_configured(text(
        "kernels: [\"%s\"]\nquarantine: {caller_faults: 0, kernel_faults: 0, probation_ms: 0}\n",
        *keys ? variant("vault", keys) : manifest("vault")));
    vault->queue = open_queue(LANE, "vault");
    vault->seed = 1;
    return vault;
}

int try_store(struct vault *vault, struct store store)
{
    const ringd_reply *reply;
    int status = ringd_call(vault->queue, REQUEST(vault->queue, "store", .key = 0), &store,
                            sizeof store, &reply, PATIENCE_US);

    if (status)
        return status;
    for (uint32_t row = vault->used; row < store.used; row++)
        vault->rows[row] = 1;
    for (uint32_t row = store.first; row < store.first + store.count; row++)
        vault->rows[row] = store.value;
    vault->used = store.used;
    vault->odd[5000 - store.value % 3 * 2400] += (uint8_t)store.value;
    vault->sheet[2199 - store.value % 2 * 2000] += (uint8_t)store.value;
    return RINGD_OK;
}

int try_keep(struct vault *vault, uint32_t key, struct keep keep)
{
    const ringd_reply *reply;
    int status = ringd_call(vault->queue, REQUEST(vault->queue, "keep", .key = key), &keep,
                            sizeof keep, &reply, PATIENCE_US);

    if (status)
        return status;
    ASSERT_EQ(*(const uint32_t *)reply->data, vault->boxes[key]);
    vault->box_count += (keep.value != 0) - (vault->boxes[key] != 0);
    vault->boxes[key] = keep.value;
    return RINGD_OK;
}

/* Few values, so that writes often bring back what a page or a slot held before. */
int try_any_write(struct vault *vault, bool crash)
{
    uint32_t draw = (uint32_t)rand_r(&vault->seed), value = (uint32_t)rand_r(&vault->seed) % 4;
    uint32_t used = draw % 3 ? MAX(vault->used, 8) : 8 + draw / 3 % 24, key = draw / 2 % 64;

    if (rand_r(&vault->seed) % 2)
        return try_store(vault,
                         (struct store){draw % (used - 3), draw / 7 % 4, used, value, crash});
    while (vault->box_count == VAULT_KEYS && !vault->boxes[key])
        key = (key + 1) % COUNT(vault->boxes);
    return try_keep(vault, key, (struct keep){value * 0x010101, crash});
}

void assert_vault_matches(const struct vault *vault)
{
    ringd_queue *queue = vault->queue;
    uint64_t digest = 0;

    for (uint64_t row = 0; row < vault->used; row++) /* the sum of its words' odd numbers */
        digest += (2 * row + 1) * ROW_WORDS * ROW_WORDS * vault->rows[row];
    for (uint64_t i = 0; i < sizeof vault->odd; i++)
        digest += (2 * i + 1) * vault->odd[i];
    for (uint64_t i = 0; i < sizeof vault->sheet; i++)
        digest += (2 * i + 1) * vault->sheet[i];
    ASSERT_EQ(*(const uint64_t *)call(queue, REQUEST(queue, "digest", .key = 0), NULL, 0), digest);
    for (uint32_t key = 0; key < COUNT(vault->boxes); key++)
        ASSERT_EQ(*(const uint32_t *)call(queue, REQUEST(queue, "peek", .key = key), NULL, 0),
                  vault->boxes[key]);
}

void crash_and_restart(struct vault *vault)
{
    kill_without_saving();
    ringd_close(vault->queue);
    start_again();
    vault->queue = open_queue(LANE, "vault");
}
