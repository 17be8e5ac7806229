/* Calling kernels/vault.yaml, beside a model on the host of what it must hold. */
#ifndef RD_TEST_VAULT_H
#define RD_TEST_VAULT_H

#include "tests/system/harness/saved.h"

#define VAULT_ROWS 40000u
#define VAULT_KEYS 16u

struct store {
    uint32_t first, count, used, value, crash;
};

struct keep {
    uint32_t value, crash;
};

struct vault {
    ringd_queue *queue;
    unsigned seed;
    uint32_t used;
    uint32_t rows[VAULT_ROWS];
    uint8_t odd[5001], sheet[2200];
    uint32_t boxes[4 * VAULT_KEYS], box_count; /* by key; 0 for none */
};

/* Starts a daemon that never quarantines, with these top-level keys in the vault's manifest. */
struct vault *start_vault(const char *keys);

/* These give the call's status, and change the model only if that is RINGD_OK. */
int try_store(struct vault *vault, struct store store);
int try_keep(struct vault *vault, uint32_t key, struct keep keep);

/* A small write of either kind, which with `crash` ends halfway. */
int try_any_write(struct vault *vault, bool crash);

void assert_vault_matches(const struct vault *vault);

/* Kills both processes, and starts the daemon again. */
void crash_and_restart(struct vault *vault);

#endif
