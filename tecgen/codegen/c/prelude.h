#include <float.h>
#include <limits.h>
#include <math.h>
#include <string.h>

/* The code relies on IEEE arithmetic: on NaN, on infinities, and on each rounding as written. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(_M_FP_FAST) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile this file without -ffast-math, -Ofast, /fp:fast and their parts."
#endif
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#endif
#if defined(FLT_EVAL_METHOD) && FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16
#if defined(__i386__) && defined(__GNUC__) && !defined(__clang__)
#pragma GCC target("sse2", "fpmath=sse")
#elif defined(__s390__) && defined(__GNUC__) && __GNUC__ >= 10
#pragma GCC optimize("excess-precision=fast")
#else
#error "This compiler keeps excess precision. On x86, add -msse2 -mfpmath=sse."
#endif
#endif
#if INT_MAX < 2147483647 || DBL_MANT_DIG != 53
#error "This file needs an int of 32 bits, and a double of 64."
#endif

/* a * b + c, in one step where the machine has that. */
#if defined(FP_FAST_FMA) || defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__aarch64__)
#define TG_HAS_FMA
#define tg_mad(a, b, c) fma(a, b, c)
#else
#define tg_mad(a, b, c) ((a) * (b) + (c))
#endif
#if defined(FP_FAST_FMAF) || defined(__FP_FAST_FMAF) || defined(TG_HAS_FMA)
#define TG_HAS_FMAF
#define tg_madf(a, b, c) fmaf(a, b, c)
#else
#define tg_madf(a, b, c) ((a) * (b) + (c))
#endif

/* Where gcc vectorizes a product of complex numbers, it fuses that in spite of the pragma. */
#if defined(__GNUC__) && !defined(__clang__) && defined(TG_HAS_FMA)
#define TG_COMPLEX \
    __attribute__((optimize("fp-contract=off", "no-tree-slp-vectorize", "no-tree-loop-vectorize")))
#else
#define TG_COMPLEX
#endif

/* Each stage keeps a stack frame of its own, so that they do not add up. */
#if defined(__GNUC__)
#define TG_STAGE __attribute__((noinline)) static
#define TG_RESTRICT __restrict
#elif defined(_MSC_VER)
#define TG_STAGE __declspec(noinline) static
#define TG_RESTRICT __restrict
#else
#define TG_STAGE static
#define TG_RESTRICT
#endif
