/* The headers that stand in for what NVRTC and the host compiler each lack. */
#include <math.h>
#include <string.h>

#include "tests/compiler/harness.h"

COMPILER_SUITE(headers);

Test(headers, the_usual_standard_headers_compile_cleanly_for_both_engines)
{
    save_with_options(
        "", HASTY,
        "#include <assert.h>\n#include <float.h>\n#include <limits.h>\n#include <math.h>\n"
        "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n"
        "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"
        "#include <cassert>\n#include <cfloat>\n#include <climits>\n#include <cmath>\n"
        "#include <cstddef>\n#include <cstdint>\n#include <cstdio>\n#include <cstdlib>\n"
        "#include <cstring>\n#include <cuda_fp16.h>\n"
        "static_assert(offsetof(m_request, v) == 4 && sizeof(std::uint64_t) == 8);\n"
        "static_assert(UINT64_MAX == ~UINT64_C(0) && INT32_MIN == -2147483648LL);\n"
        "static_assert(FLT_MAX == 3.40282347e38f && DBL_EPSILON == 2.220446049250313e-16);\n"
        "static_assert(M_PI == 3.141592653589793 && INFINITY > FLT_MAX);\n"
        "static float helper(__half h) { h += h * __float2half(2); return -h; }\n" HANDLER(
            "char text[4] = \"ab\"; memmove(text + 1, text, 2);\n"
            "out->y = isnan(in->x) ? NAN : std::sqrt(in->x) + helper(in->x);\n"
            "out->z = strlen(text) + std::memcmp(in, out, 4) + abs(-1);"));
    cr_expect_str_empty(text_of(compile(CPU), "warnings"));
    need_nvrtc();
    cr_expect_str_empty(text_of(compile(SM_90), "warnings"));
}

Test(headers, the_cpu_has_no_mathematical_functions_that_only_its_library_brings)
{
    save_kernel(MANIFEST, "#include <cmath>\n" HANDLER("out->y = std::riemann_zeta(in->x);"));
    expect_error(CPU, "compile", "/k.cu:", "riemann_zeta");
}

struct half_probe {
    float (*value)(unsigned short bits);
    unsigned short (*nearest)(double value);
    unsigned short (*to_zero)(float value);
    unsigned short (*down)(float value);
    unsigned short (*up)(float value);
};

/* By the definition of binary16; 0x7c00 gives 65536, which is where rounding puts infinity. */
static double magnitude(unsigned bits)
{
    return bits < 1024 ? ldexp(bits, -24) : ldexp(1024 + bits % 1024, (int)(bits / 1024) - 25);
}

/* Checks the half `bits`, and the way from it to the next one further from zero. */
static bool rounds_correctly(const struct half_probe *h, unsigned short bits)
{
    bool negative = bits >> 15;
    double sign = negative ? -1 : 1;
    double here = sign * magnitude(bits & 0x7fff), next = sign * magnitude((bits & 0x7fff) + 1);
    double middle = (here + next) / 2;
    float just_past = nextafterf((float)here, (float)next);
    return h->value(bits) == here && h->nearest(here) == bits && h->up((float)here) == bits &&
           h->down((float)here) == bits && h->nearest(nextafter(middle, here)) == bits &&
           h->nearest(middle) == bits + bits % 2 &&
           h->nearest(nextafter(middle, next)) == bits + 1 &&
           h->to_zero(nextafterf((float)next, 0)) == bits && h->up(just_past) == bits + !negative &&
           h->down(just_past) == bits + negative;
}

Test(headers, every_half_converts_and_rounds_correctly_on_the_cpu)
{
    save_kernel(MANIFEST,
                "#include <cuda_fp16.h>\n"
                "#define TO(T, f) (void *)+[](T v) { return __half_as_ushort(f(v)); }\n"
                "static float value(unsigned short b) { return __ushort_as_half(b); }\n" PROBE
                "void *const probe[] = {(void *)value, TO(double, __double2half),\n"
                "    TO(float, __float2half_rz), TO(float, __float2half_rd),\n"
                "    TO(float, __float2half_ru)};\n" HANDLER(""));
    const struct half_probe *h = image_symbol(compile(CPU), "probe");
    for (unsigned bits = 0; bits < 0x10000; bits++)
        if ((bits & 0x7c00) != 0x7c00 && !rounds_correctly(h, (unsigned short)bits))
            cr_assert_fail("wrong around 0x%04x", bits);
    cr_expect(isinf(h->value(0x7c00)) && isnan(h->value(0x7c01)) &&
              isnan(h->value(h->nearest(NAN))));
    cr_expect(h->nearest(-INFINITY) == 0xfc00 && h->nearest(1e9) == 0x7c00);
    cr_expect_eq(h->to_zero(1e9F), 0x7bff);
}

Test(headers, a_source_may_bring_its_own_stand_ins_for_intrinsics)
{
    hurry_host_compiler();
    save_kernel(MANIFEST,
                "static inline int __popc(unsigned) { return 100; }\n"
                "inline float __expf(float) { return 20; }\n"
                "static inline float __sinf(float) { return 0; }\n"
                "template <class T> T __ldg(const T *) { return 3; }\n"
                "template <class T> T atomicAdd(T *, T) { return 0; }\n"
                "#define __logf(x) 0\n"
                "static int sum() { int x = 0; return __popc(1) + __expf(0) + __ldg(&x) + "
                "atomicAdd(&x, 1) + x + __logf(9) + __sinf(1); }\n" PROBE
                "const int probe = sum();\n" HANDLER(""));
    cr_expect_eq(*(const int *)image_symbol(compile(CPU), "probe"), 123);
}
