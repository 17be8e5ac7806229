/* crashes_test.c names lines of this file. */
#include <ringd/kernel.h>

RINGD_FN uint32_t read_word(uint64_t address)
{
    return *(volatile uint32_t *)address;
}

RINGD_HANDLER int poke(ringd_ctx *, const poke_request *in, poke_reply *out)
{
    out->word = read_word(in->address);
    return RINGD_OK;
}

RINGD_FN uint32_t descend(uint32_t depth, volatile uint32_t *above)
{
    volatile uint32_t here = *above;

    return RINGD_GPU || !depth ? here : descend(depth - 1, &here) + here;
}

RINGD_HANDLER int recurse(ringd_ctx *, const recurse_request *in, recurse_reply *out)
{
    out->word = descend(in->depth, &out->word);
    return RINGD_OK;
}
