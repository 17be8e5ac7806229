/* What the store kernel and its callers agree on, beside the manifest's types. */
#pragma once

#define STORE_ACCOUNTS 65536u

/* An account's balance: the number of the last write that ran, and above it how many have. */
#define STORE_LAST(balance) ((uint32_t)(balance))
#define STORE_COUNT(balance) ((uint32_t)((balance) >> 32))
#define STORE_AFTER(balance, number) (((uint64_t)STORE_COUNT(balance) + 1) << 32 | (number))

enum {
    STORE_BAD_ADDRESS,
    STORE_TRAP,
    STORE_HANG,
};
