/* <string.h> for NVRTC, which has memcpy and memset built in. */
#pragma once

inline __device__ void *memmove(void *to, const void *from, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        size_t at = to < from ? i : n - 1 - i;
        ((char *)to)[at] = ((const char *)from)[at];
    }
    return to;
}

inline __device__ int memcmp(const void *a, const void *b, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (int order = ((const unsigned char *)a)[i] - ((const unsigned char *)b)[i])
            return order;
    return 0;
}

inline __device__ size_t strlen(const char *text)
{
    size_t n = 0;
    while (text[n])
        n++;
    return n;
}

inline __device__ int strcmp(const char *a, const char *b)
{
    return memcmp(a, b, strlen(a) + 1);
}
