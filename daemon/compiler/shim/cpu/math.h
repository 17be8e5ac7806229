/*
 * <math.h> for the CPU engine: the host's, without C++17's special functions, such as std::beta.
 * A GPU has none of those, and parsing them is a fifth of the time that a kernel takes to compile.
 */
#pragma GCC system_header

#if __has_include(<bits/c++config.h>)
#include <bits/c++config.h>
#undef _GLIBCXX_USE_STD_SPEC_FUNCS
#endif

#include_next <math.h>
