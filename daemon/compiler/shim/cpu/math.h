/*
 * <math.h> for the CPU engine: the host's, without C++17's special functions, such as std::beta.
 * A GPU has none of those, and parsing them is a fifth of the time that a kernel takes to compile.
 */
#pragma GCC system_header

#if __has_include(<bits/c++config.h>)
#include <bits/c++config.h>
#undef _GLIBCXX_USE_STD_SPEC_FUNCS
#endif

/* glibc declares these names of CUDA's intrinsics for itself, and exports none of them. */
#define __expf rd_libc_expf
#define __exp10f rd_libc_exp10f
#define __logf rd_libc_logf
#define __log2f rd_libc_log2f
#define __log10f rd_libc_log10f
#define __powf rd_libc_powf
#define __sinf rd_libc_sinf
#define __cosf rd_libc_cosf
#define __tanf rd_libc_tanf
#define __tanhf rd_libc_tanhf
#define __sincosf rd_libc_sincosf

#include_next <math.h>

#undef __expf
#undef __exp10f
#undef __logf
#undef __log2f
#undef __log10f
#undef __powf
#undef __sinf
#undef __cosf
#undef __tanf
#undef __tanhf
#undef __sincosf
