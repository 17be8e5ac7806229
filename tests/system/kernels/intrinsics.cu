#include <ringd/kernel.h>

#define CHECK(condition) \
    if (!(condition))    \
    return __LINE__
#define NEAR(value, expected) CHECK(fabs((double)(value) - (expected)) < 1e-4)

/* Arguments come from `one`, so that the engine computes them and not the compiler. */
RINGD_FN uint32_t check_reals(float one)
{
    float two = one + one, sine, cosine;

    NEAR(__expf(one), 2.718282);
    NEAR(__exp10f(one), 10);
    NEAR(__logf(two), 0.693147);
    NEAR(__log2f(two * two), 2);
    NEAR(__log10f(100 * one), 2);
    NEAR(__powf(two, 3), 8);
    NEAR(__sinf(one), 0.841471);
    NEAR(__cosf(one), 0.540302);
    NEAR(__tanf(one), 1.557408);
    __sincosf(one, &sine, &cosine);
    NEAR(sine - cosine, 0.301169);
    NEAR(__fdividef(one, two) + fdividef(one, 4), 0.75);
    NEAR(rsqrt(4.0 * one) + __frsqrt_rn(16 * one) + rcbrtf(8 * one), 1.25);
    NEAR(normcdff(one), 0.841345);
    CHECK(sinpif(one) == 0 && sinpi(-2.5 * one) == -1 && cospif(one) == -1 &&
          cospi(one / 2.0) == 0);
    CHECK(__saturatef(two) == 1 && __saturatef(-one) == 0 && __saturatef(one / 2) == 0.5f);
    CHECK(__fadd_rn(one, 2) == 3 && __fsub_rn(one, 2) == -1 && __fmul_rn(two, 3) == 6);
    CHECK(__fdiv_rn(one, 4) == 0.25f && __frcp_rn(two) == 0.5f && __fsqrt_rn(9 * one) == 3);
    CHECK(__fmaf_rn(two, 3, 1) == 7 && __dadd_rn(one, 1e-10) > 1);
    CHECK(__float2int_rn(2.5f * one) == 2 && __float2int_rz(-2.7f * one) == -2);
    CHECK(__float2int_ru(2.1f * one) == 3 && __float2int_rd(-2.1f * one) == -3);
    CHECK(__float2int_rn(1e20f * one) == INT32_MAX && __float2uint_rn(-one) == 0);
    CHECK(__double2ll_rz(-1e30 * one) == INT64_MIN && __float2ull_rz(1e30f * one) == UINT64_MAX);
    CHECK(__float_as_uint(one) == 0x3f800000 && __int_as_float(0x40000000) == two);
    CHECK(__longlong_as_double(__double_as_longlong(one) + 1) > 1);
    return 0;
}

RINGD_FN uint32_t check_integers(int one)
{
    unsigned bit = one;

    CHECK(__popc(0xf0f * bit) == 8 && __popcll(0ull - bit) == 64);
    CHECK(__clz(one) == 31 && __clz(one - 1) == 32 && __clzll(one) == 63);
    CHECK(__ffs(8 * one) == 4 && __ffs(one - 1) == 0 && __ffsll((long long)one << 40) == 41);
    CHECK(__brev(6 * bit) == 0x60000000 && __brevll(bit) == 1ull << 63);
    CHECK(__mulhi(-one, 5) == -1 && __umulhi(bit << 31, 6) == 3);
    CHECK(__mul64hi(-one, 5) == -1 && __umul64hi((unsigned long long)bit << 63, 6) == 3);
    CHECK(__sad(-one, 4, 10) == 15 && __usad(bit, 4, 10) == 13);
    CHECK(__dp4a(0x01ff0203 * one, 0x01020304, 100) == 117);
    CHECK(__dp4a(0x01ff0203 * bit, 0x01020304u, 100u) == 629);
    CHECK(__byte_perm(0x33221100 * bit, 0x77665544, 0x0527) == 0x00552277);
    CHECK(__funnelshift_l(bit << 31, 1, 33) == 3 && __funnelshift_r(2, bit, 1) == 0x80000001);
    return 0;
}

RINGD_FN uint32_t check_memory(int *word, float *sum)
{
    CHECK(atomicAdd(word, 5) == 0 && atomicSub(word, 7) == 5 && atomicMax(word, 6) == -2);
    CHECK(atomicMin(word, 3) == 6 && atomicOr(word, 12) == 3 && atomicAnd(word, 6) == 15);
    CHECK(atomicXor(word, 3) == 6 && atomicCAS(word, 4, 9) == 5 && atomicCAS(word, 5, 9) == 5);
    CHECK(atomicExch(word, 0) == 9);
    __threadfence();
    CHECK(atomicAdd(sum, 0.5f) == 0 && atomicExch(sum, 0.0f) == 0.5f && __ldg(word) == 0);
    return 0;
}

RINGD_HANDLER int check(ringd_ctx *ctx, const check_request *in, check_reply *out)
{
    RINGD_ONCE (ctx)
        out->failed_line = max(max(check_reals(in->one), check_integers(in->one)),
                               check_memory(RINGD_STATE(ctx, words), RINGD_STATE(ctx, sums)));
    return RINGD_OK;
}
