/* <stddef.h> for NVRTC, which has size_t, ptrdiff_t and NULL built in. */
#pragma once

/* NVRTC has no __builtin_offsetof; this is its front end's way to the same constant. */
#ifndef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type *)0)->member))
#endif
