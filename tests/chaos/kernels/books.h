/* What the books kernel and its callers agree on, beside the manifest's types. */
#pragma once

#define BOOKS_ACCOUNTS 65536u

/* An account's balance: the number of the last write that ran, and above it how many have. */
#define BOOKS_LAST(balance) ((uint32_t)(balance))
#define BOOKS_COUNT(balance) ((uint32_t)((balance) >> 32))
#define BOOKS_AFTER(balance, number) (((uint64_t)BOOKS_COUNT(balance) + 1) << 32 | (number))

enum {
    BOOKS_BAD_ADDRESS,
    BOOKS_TRAP,
    BOOKS_HANG,
};
