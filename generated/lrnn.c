/* Kernels made by rnngen. lrnn: Locally recurrent network: each hidden unit hears only its own past
 * lrnn.h describes the functions, and `rnngen derive` the notation.
 *
 * The recursions, each under its equations:
 *     line  678  forward_block    Forward equations and loss, for k rising
 *     line  714  backward_block   Gradient, for k falling
 *     line  768  tangent_block    Psi recursions, for k rising
 *     line  789  curvature_block  Hessian times v: Psi of the gradient, for k falling
 *     line  857  gauss_block      Gauss-Newton product, for k falling
 *     line  912  local_row        One row of one step's Jacobian
 *     line  951  simulate_block   The outputs alone, for k rising
 * Before them come the helpers that they use, and the workspace's layout. After them come the public functions.
 *
 * A name ends in its role. z_at(k) is z(k) on the tape, z_k is this step's, and z_i is the vector of it from
 * element i on. What is _prepared or _packed comes from the weights, once for each call. */

#include "lrnn.h"

/* ---- IEEE arithmetic: the code tests for NaN and infinity, and relies on the order of its roundings ---- */

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(_M_FP_FAST) || \
    defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#error "rnngen needs IEEE arithmetic: build this file without -ffast-math, -Ofast and their parts, or add -fno-fast-math after them."
#endif

#if defined(__GNUC__) && !defined(__TINYC__)
/* Clang, and GCC before 12, have no macro for most of these options. So this function, which nothing calls, asks
   the optimiser whether it knows what IEEE arithmetic leaves open. If it does not, the body is empty. */
static __attribute__((used)) void require_ieee(float x) {
    const union { float value; __UINT32_TYPE__ bits; }
        same = {x}, plus_zero = {x + 0}, there_and_back = {x + 3 - 3}, third = {x / 3}, by_a_third = {x * (1.0f / 3)};
    if (__builtin_constant_p(x != x) || __builtin_constant_p(x * x == __builtin_inff()) ||
            __builtin_constant_p(plus_zero.bits == same.bits) || __builtin_constant_p(there_and_back.bits == same.bits) ||
            __builtin_constant_p(third.bits == by_a_third.bits))
        __asm__(".error \"rnngen needs IEEE arithmetic: build this file without -ffast-math, -Ofast and their parts, or add -fno-fast-math after them.\"");
}
#endif

typedef char build_this_file_without_fsingle_precision_constant[sizeof 0.1 == sizeof(double) ? 1 : -1];

/* ---- SIMD layer: `vec` holds LANES values of type `real` ---- */

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__) && !defined(__TINYC__)
#define RNNGEN_GNU 1
#else
#define RNNGEN_GNU 0
#endif

#if RNNGEN_GNU && !defined(__clang__)
/* This pass carries a vector from one turn of a loop to a later one, past a store that overlaps part of it. */
#pragma GCC optimize("no-predictive-commoning")
/* Lanes past a signal's end hold anything, and reach no result. This must precede every macro that loads. */
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

/* The widest vector that the target has. Define RNNGEN_VECTOR_BYTES as 0, 16, 32 or 64 to use another. */
#if RNNGEN_GNU && defined(__AVX512F__)
#define RNNGEN_TARGET_BYTES 64
#elif RNNGEN_GNU && defined(__AVX2__)
#define RNNGEN_TARGET_BYTES 32
#elif RNNGEN_GNU && (defined(__SSE2__) || (defined(__aarch64__) && defined(__ARM_NEON)))
#define RNNGEN_TARGET_BYTES 16
#else
#define RNNGEN_TARGET_BYTES 0
#endif
#ifndef RNNGEN_VECTOR_BYTES
#define RNNGEN_VECTOR_BYTES RNNGEN_TARGET_BYTES
#endif

#if RNNGEN_VECTOR_BYTES == 0
#define LANES 1
#elif RNNGEN_VECTOR_BYTES == 16 && RNNGEN_GNU
#define LANES 2
#elif RNNGEN_VECTOR_BYTES == 32 && RNNGEN_GNU
#define LANES 4
#elif RNNGEN_VECTOR_BYTES == 64 && RNNGEN_GNU
#define LANES 8
#else
#error "RNNGEN_VECTOR_BYTES must be 0, or with GCC or Clang 16, 32 or 64"
#endif

#if defined(__aarch64__) || (defined(__AVX512F__) && (RNNGEN_VECTOR_BYTES == 64 || defined(__AVX512VL__)))
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

/* Where a vec is one register, RNNGEN_BINARY(x86 name, AArch64 name) spells the instruction %0 = f(%1, %2). */
#if LANES > 1 && RNNGEN_VECTOR_BYTES <= RNNGEN_TARGET_BYTES
#if defined(__aarch64__)
#define RNNGEN_REGISTER "w"
#define RNNGEN_BINARY(x86, arm) arm " %0.2d, %1.2d, %2.2d" : "=w"(y) : "w"(a), "w"(b)
#elif defined(__AVX__)
#define RNNGEN_REGISTER "v"
#define RNNGEN_BINARY(x86, arm) "v" x86 "pd {%2, %1, %0|%0, %1, %2}" : "=v"(y) : "v"(a), "v"(b)
#else
#define RNNGEN_REGISTER "x"
#define RNNGEN_BINARY(x86, arm) x86 "pd {%2, %0|%0, %2}" : "=x"(y) : "0"(a), "x"(b)
#endif
#elif LANES > 1
#pragma GCC diagnostic ignored "-Wpsabi" /* no vec crosses the edge of this file */
#endif

/* Unoptimised, forced inlining makes huge functions that take tens of seconds to compile. */
#ifdef __OPTIMIZE__
#define RNNGEN_INLINING always_inline, unused
#else
#define RNNGEN_INLINING unused
#endif

#if RNNGEN_GNU && defined(__clang__)
/* Without a stated width, Clang may split a 512-bit vector in two. */
#define INLINE static inline __attribute__((RNNGEN_INLINING, min_vector_width(8 * RNNGEN_VECTOR_BYTES)))
#define NOINLINE static __attribute__((noinline, unused, min_vector_width(8 * RNNGEN_VECTOR_BYTES)))
#define UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed" /* a loop left rolled is still right */
#elif RNNGEN_GNU
#define INLINE static inline __attribute__((RNNGEN_INLINING))
#define NOINLINE static __attribute__((noinline, unused))
#define UNROLL _Pragma("GCC unroll 32")
#elif defined(_MSC_VER)
#define INLINE static __forceinline
#define NOINLINE static __declspec(noinline)
#define UNROLL
#else
#define INLINE static inline
#define NOINLINE static
#define UNROLL
#endif
#ifndef __OPTIMIZE__
/* Nothing is unrolled then, and GCC's sanitisers would warn of it. */
#undef UNROLL
#define UNROLL
#endif

typedef double real;

#if LANES > 1
typedef real vec __attribute__((vector_size(RNNGEN_VECTOR_BYTES)));
typedef real vec_unaligned __attribute__((vector_size(RNNGEN_VECTOR_BYTES), aligned(8)));
typedef uint64_t vec_bits __attribute__((vector_size(RNNGEN_VECTOR_BYTES)));
#else
typedef real vec;
typedef real vec_unaligned;
typedef uint64_t vec_bits;
#endif

/* OF_LANES(f, x) initialises a vec with f(0, x), f(1, x), ... */
#if LANES > 1
#define OF_LANES(f, x) {RNNGEN_EACH(f, x)}
#else
#define OF_LANES(f, x) f(0, x)
#endif
#if LANES == 2
#define RNNGEN_EACH(f, x) f(0, x), f(1, x)
#elif LANES == 4
#define RNNGEN_EACH(f, x) f(0, x), f(1, x), f(2, x), f(3, x)
#elif LANES == 8
#define RNNGEN_EACH(f, x) f(0, x), f(1, x), f(2, x), f(3, x), f(4, x), f(5, x), f(6, x), f(7, x)
#endif
#define RNNGEN_SAME(lane, x) x
#define RNNGEN_PARTNER(lane, distance) (lane ^ distance)

/* Each lane takes element pick(lane, n) of a and b, end to end. n is a constant. */
#ifdef __clang__
#define MIX(a, b, pick, n) __builtin_shufflevector(a, b, RNNGEN_EACH(pick, n))
#else
#define MIX(a, b, pick, n) __builtin_shuffle(a, b, (vec_bits){RNNGEN_EACH(pick, n)})
#endif

INLINE vec v_load(const real *p) { return *(const vec_unaligned *)p; }
INLINE void v_store(real *p, vec x) { *(vec_unaligned *)p = x; }
INLINE vec v_splat(real x) { vec y = OF_LANES(RNNGEN_SAME, x); return y; }

#if LANES > 1
INLINE real v_first(vec x) { return x[0]; }
#else
INLINE real v_first(vec x) { return x; }
#endif

#if LANES > 1
INLINE vec_bits v_to_bits(vec x) { return (vec_bits)x; }
INLINE vec v_from_bits(vec_bits x) { return (vec)x; }
#else
INLINE vec_bits v_to_bits(vec x) { vec_bits y; memcpy(&y, &x, sizeof y); return y; }
INLINE vec v_from_bits(vec_bits x) { vec y; memcpy(&y, &x, sizeof y); return y; }
#endif

/* x in the lanes where the mask is set, and y in the others. A mask is a comparison, or all ones and zeros. */
INLINE vec v_select(vec_bits mask, vec x, vec y) {
#if LANES == 1
    return mask ? x : y;
#elif !defined(__clang__) && RNNGEN_VECTOR_BYTES == 32 && RNNGEN_TARGET_BYTES == 32
    return __builtin_ia32_blendvpd256(y, x, (vec)mask);
#else
    return (vec)((mask & (vec_bits)x) | (~mask & (vec_bits)y));
#endif
}

INLINE vec v_if_lt(vec a, vec b, vec x, vec y) { return v_select((vec_bits)(a < b), x, y); }

INLINE vec v_if_eq(vec a, vec b, vec x, vec y) { return v_select((vec_bits)(a == b), x, y); }

/* The first n lanes of x, then zeros, for any n above zero. */
INLINE vec v_within(vec x, int n) {
#if LANES > 1
    const vec lane = OF_LANES(RNNGEN_PARTNER, 0);
    if (n < LANES) return (vec)((vec_bits)x & (vec_bits)(lane < v_splat((real)n)));
#endif
    (void)n;
    return x;
}

/* The sum of the lanes, in every lane. */
INLINE vec v_sum(vec x) {
#if LANES > 1
    x += MIX(x, x, RNNGEN_PARTNER, 1);
#endif
#if LANES > 2
    x += MIX(x, x, RNNGEN_PARTNER, 2);
#endif
#if LANES > 4
    x += MIX(x, x, RNNGEN_PARTNER, 4);
#endif
    return x;
}

#if defined(RNNGEN_REGISTER) && (defined(__FMA__) || defined(__aarch64__) || RNNGEN_VECTOR_BYTES == 64)
#define RNNGEN_FUSED 1
#elif LANES == 1 && RNNGEN_GNU && (defined(__FMA__) || defined(__aarch64__) || defined(__FP_FAST_FMA))
#define RNNGEN_FUSED 1
#else
#define RNNGEN_FUSED 0
#endif

/* a b + c, fused wherever the target can: the strict C modes would not fuse the plain expression. */
INLINE vec v_fma(vec a, vec b, vec c) {
#if defined(__clang__)
#pragma STDC FP_CONTRACT ON
    return a * b + c;
#elif LANES == 1 && RNNGEN_GNU && defined(__FP_FAST_FMA)
    return __builtin_fma(a, b, c);
#elif defined(RNNGEN_REGISTER) && defined(__aarch64__)
    return __builtin_aarch64_fmav2df(a, b, c);
#elif defined(RNNGEN_REGISTER) && RNNGEN_VECTOR_BYTES == 64
    return __builtin_ia32_vfmaddpd512_mask(a, b, c, 0xff, 4); /* every lane, current rounding */
#elif defined(RNNGEN_REGISTER) && RNNGEN_VECTOR_BYTES == 32 && defined(__FMA__)
    return __builtin_ia32_vfmaddpd256(a, b, c);
#elif defined(RNNGEN_REGISTER) && defined(__FMA__)
    return __builtin_ia32_vfmaddpd(a, b, c);
#else
    return a * b + c;
#endif
}

/* c x, but 0 where x is 0, even if c is infinite or NaN. */
INLINE vec v_guard(vec c, vec x) {
#if LANES > 1
    return (vec)((vec_bits)(c * x) & (vec_bits)(x != v_splat(0)));
#else
    return x == 0 ? 0 : c * x;
#endif
}

/* From fp_enter on, subnormal numbers count as zero, rounding is to nearest and nothing traps. fp_leave
   restores the caller's modes and flags. The pair orders only loads and stores, so the work between
   them must take its inputs from memory and leave its results there. */
#if RNNGEN_GNU && defined(__x86_64__)
typedef uint32_t fp_mode;
INLINE void fp_leave(fp_mode mode) { __asm__ __volatile__("ldmxcsr %0" : : "m"(mode) : "memory"); }
INLINE fp_mode fp_enter(void) {
    fp_mode mode;
    __asm__ __volatile__("stmxcsr %0" : "=m"(mode) : : "memory");
    fp_leave((mode & 0x3fu) | 0x9fc0u);
    return mode;
}
#elif RNNGEN_GNU && defined(__aarch64__)
typedef struct { uint64_t control, status; } fp_mode;
INLINE fp_mode fp_enter(void) {
    fp_mode mode;
    __asm__ __volatile__("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(mode.control), "=r"(mode.status) : : "memory");
    __asm__ __volatile__("msr fpcr, %0" : : "r"((mode.control & ~(uint64_t)0xc09f00) | 0x1000000u) : "memory");
    return mode;
}
INLINE void fp_leave(fp_mode mode) {
    __asm__ __volatile__("msr fpcr, %0\n\tmsr fpsr, %1" : : "r"(mode.control), "r"(mode.status) : "memory");
}
#elif defined(_MSC_VER) && defined(_M_X64)
#include <xmmintrin.h>
typedef unsigned fp_mode;
INLINE fp_mode fp_enter(void) { fp_mode mode = _mm_getcsr(); _mm_setcsr(0x9fc0u); return mode; }
INLINE void fp_leave(fp_mode mode) { _mm_setcsr(mode); }
#else
typedef int fp_mode;
INLINE fp_mode fp_enter(void) { return 0; }
INLINE void fp_leave(fp_mode mode) { (void)mode; }
#endif

/* ---- Vector maths ---- */

/* b, held below a. A NaN in b is passed through. */
INLINE vec v_at_most(vec a, vec b) {
#ifdef RNNGEN_BINARY
    vec y;
    __asm__(RNNGEN_BINARY("min", "fmin"));
    return y;
#else
    return v_if_lt(a, b, a, b);
#endif
}

/* b, held above a. A NaN in b is passed through. */
INLINE vec v_at_least(vec a, vec b) {
#ifdef RNNGEN_BINARY
    vec y;
    __asm__(RNNGEN_BINARY("max", "fmax"));
    return y;
#else
    return v_if_lt(b, a, a, b);
#endif
}

INLINE vec v_clamp(vec x, vec low, vec high) { return v_at_most(high, v_at_least(low, x)); }

/* x, rounded to `real` and hidden from a compiler that would cancel (x + c) - c. */
INLINE vec v_settled(vec x) {
#if defined(RNNGEN_REGISTER)
    __asm__("" : "+" RNNGEN_REGISTER(x));
#elif defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(_M_FP_FAST) || FLT_EVAL_METHOD == 2
    volatile vec stored = x;
    x = stored;
#endif
    return x;
}

/* Adding this rounds to an integer n, and leaves n plus the exponent's bias in the low bits. */
#define RNNGEN_ROUNDER v_splat(6755399441056767.0)
INLINE vec v_rounded(vec x, vec scale) { return v_settled(v_fma(x, scale, RNNGEN_ROUNDER)); }
INLINE vec v_integer(vec rounded) { return v_settled(rounded - RNNGEN_ROUNDER); }
INLINE vec v_two_to(vec rounded) { return v_from_bits(v_to_bits(rounded) << 52); }

/* With x = n ln(2)/2 + r, s = 2^n and tanh r = odd / even, the addition formula gives
   tanh x = ((s + 1) odd + (s - 1) even) / ((s + 1) even + (s - 1) odd). */
INLINE vec v_tanh(vec x) {
    const vec held = v_clamp(x, v_splat(-20.0), v_splat(20.0));
    const vec rounded = v_rounded(held, v_splat(2.8853900817779268)), s = v_two_to(rounded);
    const vec r = v_fma(v_integer(rounded), v_splat(-0.34657359027997264), held), z = r * r;
    const vec plus = v_splat(1.0) + s, minus = v_splat(1.0) - s;
    const vec p = v_fma(z, v_splat(0.0010574181377531503), v_splat(0.11109935882765341));
    const vec q = v_fma(z, v_splat(0.01586831552662067), v_splat(0.44443269216098097));
#if RNNGEN_FUSED
    const vec even = v_fma(z, q, v_splat(1.0)), plus_r = plus * r, minus_r = minus * r;
    /* Settled, or Clang 11 negates both sides of the quotient and loses the sign of zero. */
    const vec above = v_settled(v_fma(-minus, even, v_fma(plus_r * z, p, plus_r)));
    return above / v_fma(plus, even, -v_fma(minus_r * z, p, minus_r));
#else
    const vec odd = v_fma(r * z, p, r), excess = z * q; /* even - 1: small terms first, to round less */
    return (plus * odd - minus * excess - minus) / (plus * excess - minus * odd + plus);
#endif
}

/* ---- Arrays ---- */

#define CEIL(n, d) (((n) + (d) - 1) / (d))
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define PAD(n) (CEIL(n, LANES) * LANES)

/* Reals per element of a signal, and elements per vector. */
#define CELL 1
#define UNITS (LANES / CELL)

#define LINE (64 / (int)sizeof(real))
/* Whole cache lines for n reals and one vector more: loads and stores run past an array's end. */
#define ROOM(n) (CEIL((n) + LANES, LINE) * LINE)
/* A stride that does not map all its rows to a few sets of the cache. */
#define STAGGER(n) ((n) + ((n) && (n) % (4 * LINE) == 0 ? LINE : 0))

#if RNNGEN_GNU
#define TEMPORARY(name, n) real name[PAD(n) + LANES] __attribute__((aligned(LANES * sizeof(real))))
#else
#define TEMPORARY(name, n) real name[n]
#endif

/* Touches nothing past the n reals. A call to memcpy costs more than a short copy. */
INLINE void copy_exactly(real *restrict to, const real *restrict from, int n) {
    if (n < LANES || n > 32 * LANES) {
        memcpy(to, from, (size_t)n * sizeof(real));
        return;
    }
    UNROLL for (int i = 0; i + LANES < n; i += LANES) v_store(to + i, v_load(from + i));
    v_store(to + n - LANES, v_load(from + n - LANES));
}

INLINE void copy_rows(real *to, ptrdiff_t to_row, const real *from, ptrdiff_t from_row, ptrdiff_t rows, size_t width) {
    for (ptrdiff_t r = 0; r < rows; r++) memcpy(to + r * to_row, from + r * from_row, width * sizeof(real));
}

NOINLINE void add_sums(real *totals, const real *sums, int n) {
    for (int i = 0; i < n; i++) totals[i] += sums[i];
}

/* Takes n reals from each of `count` sequences, `apart` reals apart; zeros if there is no source. */
NOINLINE void read_cells(real *to, const real *from, size_t at, size_t apart, size_t count, size_t n) {
    if (!from) {
        memset(to, 0, n * CELL * sizeof(real));
        return;
    }
    (void)apart, (void)count;
    memcpy(to, from + at, n * sizeof(real));
}

NOINLINE void write_cells(real *to, const real *from, size_t at, size_t apart, size_t count, size_t n) {
    if (!to) return;
    (void)apart, (void)count;
    memcpy(to + at, from, n * sizeof(real));
}

/* ---- Matrix kernels ---- */

/* Each running sum is a variable of its own: compilers leave parts of an array in memory. */
#define FIRST_SUMS(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11)
#if REGISTERS == 16
#define ACCUMULATORS 12
#define EACH_SUM(f) FIRST_SUMS(f)
#else
#define ACCUMULATORS 24
#define EACH_SUM(f) FIRST_SUMS(f) f(12) f(13) f(14) f(15) f(16) f(17) f(18) f(19) f(20) f(21) f(22) f(23)
#endif
#define LIST_SUM(n) sum##n,

/* The size of equal parts of n, none above `most`. */
#define EVENLY(n, most) CEIL(n, CEIL(n, most))

/* Left to itself, GCC loads a vector again for each use. */
INLINE vec in_register(vec x) {
#ifdef RNNGEN_REGISTER
    __asm__("" : "+" RNNGEN_REGISTER(x));
#endif
    return x;
}

INLINE vec dot(const real *a, const real *b, int n) {
    vec even = v_splat(0), odd = v_splat(0);
    int i = 0;
    for (; i + 2 * LANES <= n; i += 2 * LANES) {
        even = v_fma(v_load(a + i), v_load(b + i), even);
        odd = v_fma(v_load(a + i + LANES), v_load(b + i + LANES), odd);
    }
    if (i + LANES <= n) even = v_fma(v_load(a + i), v_load(b + i), even);
    if (n % LANES) odd += v_within(v_load(a + n - n % LANES) * v_load(b + n - n % LANES), n % LANES);
    return v_sum(n < LANES ? odd : n == LANES ? even : even + odd);
}

/* These cut n into parts of `size` and run the statement on each, with its start `at` and its length `part`.
   As macros, they spare the compiler the cases that a size does not have. */
#define WHOLE_PARTS(at, part, n, size, statement) \
    for (ptrdiff_t at = 0; at + (size) <= (n); at += (size)) { const int part = (size); statement; }
#define LAST_PART(at, part, n, size, statement) \
    if ((n) % (size)) { const int part = ((n) - 1) % (size) + 1; const ptrdiff_t at = (n) - part; statement; }
#define IN_PARTS(first, then, at, part, n, size, statement) \
    do { const int at##size_ = (size); first(at, part, n, at##size_, statement) then(at, part, n, at##size_, statement) } while (0)
#define FIRST_TO_LAST(...) IN_PARTS(WHOLE_PARTS, LAST_PART, __VA_ARGS__)
#define LAST_THEN_REST(...) IN_PARTS(LAST_PART, WHOLE_PARTS, __VA_ARGS__)

#define STRIP (REGISTERS == 16 ? 3 : 4) /* vectors across a tile of sums */
#define TILE_LOAD(i) (i >= vectors ? v_splat(0) : rows > 1 ? in_register(v_load(b + i * LANES)) : v_load(b + i * LANES))
#define ZERO_SUM(n) vec sum##n = v_splat(0);
#define WIDEST(rows) ((rows) == 1 ? 8 : (rows) == 2 ? 4 : STRIP)
/* A tile leaves registers for its row of B and for one element of A. */
#define TILE_HEIGHT(rows, vectors) \
    EVENLY(rows, (vectors) > 7 ? 1 : LEAST(LEAST(ACCUMULATORS, REGISTERS - 1 - (vectors)) / (vectors), 8))

/* Each of A's `depth` columns is `run` neighbouring reals, which meet as many rows of B. */
INLINE void multiply_tile(real *c, ptrdiff_t c_row, const real *a, ptrdiff_t a_row, ptrdiff_t a_column,
        const real *b, ptrdiff_t b_row, int rows, ptrdiff_t depth, int run, int columns, int add) {
    const int vectors = CEIL(columns, LANES);
#define MULTIPLY_ADD(n) if (n < rows * vectors) \
    sum##n = v_fma(v_splat(a[n / vectors * a_row]), row[n % vectors], sum##n);
    EACH_SUM(ZERO_SUM)
    for (ptrdiff_t k = 0; k < depth; k++, a += a_column - run)
        for (int j = 0; j < run; j++, a++, b += b_row) {
            const vec row[] = {TILE_LOAD(0), TILE_LOAD(1), TILE_LOAD(2), TILE_LOAD(3), TILE_LOAD(4), TILE_LOAD(5), TILE_LOAD(6), TILE_LOAD(7)};
            EACH_SUM(MULTIPLY_ADD)
        }
    const vec sums[] = {EACH_SUM(LIST_SUM)};
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int i = 0; i < vectors; i++) {
            real *to = c + r * c_row + i * LANES;
            const vec sum = sums[r * vectors + i];
            v_store(to, add ? v_load(to) + v_within(sum, columns - i * LANES) : sum);
        }
    }
}

#define multiply_strip(c, c_row, a, a_row, a_column, b, b_row, rows, depth, run, columns, add) \
    FIRST_TO_LAST(r_, height_, rows, TILE_HEIGHT(rows, CEIL(columns, LANES)), \
        multiply_tile((c) + r_ * (c_row), c_row, (a) + r_ * (a_row), a_row, a_column, b, b_row, height_, depth, run, columns, add))

/* C = A B or C += A B. A row's last vector spills past it, so the last strip goes first and rows go in order. */
#define multiply(c, c_row, a, a_row, a_column, b, b_row, rows, depth, columns, add) \
    LAST_THEN_REST(j_, width_, columns, EVENLY(CEIL(columns, LANES), WIDEST(rows)) * LANES, \
        multiply_strip((c) + j_, c_row, a, a_row, a_column, (b) + j_, b_row, rows, depth, 1, width_, add))

/* ---- The workspace ---- */

enum {
    INPUTS = 1, OUTPUTS = 1, WEIGHTS = 21, STATE = 5,
    DERIVATIVES = 21, /* the weights that a gradient covers */
    BLOCK = 128 /* steps that a sweep takes at a time */
};

/* Of the forward sweep. */
enum {
    target_offset = ROOM(BLOCK),
    scale_offset = target_offset + ROOM(BLOCK),
    error_y_offset = PAD(5),
    FORWARD_TAPE_ROW = STAGGER(PAD(error_y_offset + 1)),
    forward_tape_rows_offset = scale_offset + ROOM(BLOCK),
    FORWARD_TAPE = forward_tape_rows_offset + ROOM((BLOCK + 1) * FORWARD_TAPE_ROW),
    FORWARD_SCRATCH = ROOM(PAD(1)),
    B_column_1_offset = ROOM(5),
    FORWARD_SHARED = B_column_1_offset + ROOM(5),
    FORWARD_TOTALS = ROOM(1)
};

#define u_at(k) (forward + (k))
#define target_at(k) (forward + target_offset + (k))
#define scale_at(k) (forward + scale_offset + (k))
#define z_at(k) (forward + forward_tape_rows_offset + ((k) + 1) * FORWARD_TAPE_ROW)
#define error_y_at(k) (forward + forward_tape_rows_offset + error_y_offset + ((k) + 1) * FORWARD_TAPE_ROW)
#define half_square_error_y_sums (scratch)
#define B_column_0_prepared (shared)
#define B_column_1_prepared (shared + B_column_1_offset)

/* Of the backward sweep. */
enum {
    BACKWARD_TAPE_ROW = STAGGER(PAD(5)),
    BACKWARD_TAPE = ROOM((BLOCK + 1) * BACKWARD_TAPE_ROW),
    delta_s_times_u_offset = ROOM(PAD(5)),
    delta_s_offset = delta_s_times_u_offset + ROOM(PAD(5)),
    delta_y_times_z_offset = delta_s_offset + ROOM(PAD(5)),
    delta_y_offset = delta_y_times_z_offset + ROOM(PAD(5)),
    BACKWARD_SCRATCH = delta_y_offset + ROOM(PAD(1)),
    BACKWARD_SHARED = 0,
    BACKWARD_TOTALS = ROOM(21)
};

#define delta_z_from_later_at(k) (backward + ((k) + 1) * BACKWARD_TAPE_ROW)
#define z_times_delta_s_sums (scratch)
#define delta_s_times_u_sums (scratch + delta_s_times_u_offset)
#define delta_s_sums (scratch + delta_s_offset)
#define delta_y_times_z_sums (scratch + delta_y_times_z_offset)
#define delta_y_sums (scratch + delta_y_offset)

/* Of the tangent sweep. */
enum {
    TANGENT_TAPE_ROW = STAGGER(PAD(5)),
    TANGENT_TAPE = ROOM((BLOCK + 1) * TANGENT_TAPE_ROW),
    TANGENT_SCRATCH = 0,
    V_B_column_1_offset = ROOM(5),
    TANGENT_SHARED = V_B_column_1_offset + ROOM(5),
    TANGENT_TOTALS = ROOM(0)
};

#define Psi_z_at(k) (tangent + ((k) + 1) * TANGENT_TAPE_ROW)
#define V_B_column_0_prepared (shared)
#define V_B_column_1_prepared (shared + V_B_column_1_offset)

/* Of the curvature sweep. */
enum {
    CURVATURE_TAPE_ROW = STAGGER(PAD(5)),
    CURVATURE_TAPE = ROOM((BLOCK + 1) * CURVATURE_TAPE_ROW),
    Psi_delta_s_times_u_offset = ROOM(PAD(5)),
    Psi_delta_s_offset = Psi_delta_s_times_u_offset + ROOM(PAD(5)),
    Psi_delta_y_term_offset = Psi_delta_s_offset + ROOM(PAD(5)),
    Psi_delta_y_offset = Psi_delta_y_term_offset + ROOM(PAD(5)),
    CURVATURE_SCRATCH = Psi_delta_y_offset + ROOM(PAD(1)),
    CURVATURE_SHARED = 0,
    CURVATURE_TOTALS = ROOM(21)
};

#define Psi_delta_z_from_later_at(k) (curvature + ((k) + 1) * CURVATURE_TAPE_ROW)
#define Psi_delta_A_term_sums (scratch)
#define Psi_delta_s_times_u_sums (scratch + Psi_delta_s_times_u_offset)
#define Psi_delta_s_sums (scratch + Psi_delta_s_offset)
#define Psi_delta_y_term_sums (scratch + Psi_delta_y_term_offset)
#define Psi_delta_y_sums (scratch + Psi_delta_y_offset)

/* Of the gauss sweep. */
enum {
    GAUSS_TAPE_ROW = STAGGER(PAD(5)),
    GAUSS_TAPE = ROOM((BLOCK + 1) * GAUSS_TAPE_ROW),
    gamma_s_times_u_offset = ROOM(PAD(5)),
    gamma_s_offset = gamma_s_times_u_offset + ROOM(PAD(5)),
    Psi_delta_y_times_z_offset = gamma_s_offset + ROOM(PAD(5)),
    Psi_delta_y_for_gauss_offset = Psi_delta_y_times_z_offset + ROOM(PAD(5)),
    GAUSS_SCRATCH = Psi_delta_y_for_gauss_offset + ROOM(PAD(1)),
    GAUSS_SHARED = 0,
    GAUSS_TOTALS = ROOM(21)
};

#define gamma_z_from_later_at(k) (gauss + ((k) + 1) * GAUSS_TAPE_ROW)
#define z_times_gamma_s_sums (scratch)
#define gamma_s_times_u_sums (scratch + gamma_s_times_u_offset)
#define gamma_s_sums (scratch + gamma_s_offset)
#define Psi_delta_y_times_z_sums (scratch + Psi_delta_y_times_z_offset)
#define Psi_delta_y_for_gauss_sums (scratch + Psi_delta_y_for_gauss_offset)

/* Of the local sweep. */
enum {
    LOCAL_TAPE_ROW = STAGGER(PAD(5)),
    LOCAL_TAPE = ROOM((BLOCK + 1) * LOCAL_TAPE_ROW),
    LOCAL_SCRATCH = 0,
    LOCAL_SHARED = 0,
    LOCAL_TOTALS = ROOM(21)
};

/* Of the simulate sweep. */
enum {
    target_for_simulate_offset = ROOM(BLOCK),
    scale_for_simulate_offset = target_for_simulate_offset + ROOM(BLOCK),
    outputs_offset = scale_for_simulate_offset + ROOM(BLOCK),
    SIMULATE_TAPE_ROW = STAGGER(PAD(5)),
    simulate_tape_rows_offset = outputs_offset + ROOM(BLOCK),
    SIMULATE_TAPE = simulate_tape_rows_offset + ROOM((BLOCK + 1) * SIMULATE_TAPE_ROW),
    SIMULATE_SCRATCH = 0,
    B_column_1_for_simulate_offset = ROOM(5),
    SIMULATE_SHARED = B_column_1_for_simulate_offset + ROOM(5),
    SIMULATE_TOTALS = ROOM(0)
};

#define u_for_simulate_at(k) (simulate + (k))
#define outputs_at(k) (simulate + outputs_offset + (k))
#define z_for_simulate_at(k) (simulate + simulate_tape_rows_offset + ((k) + 1) * SIMULATE_TAPE_ROW)
#define B_column_0_for_simulate_prepared (shared)
#define B_column_1_for_simulate_prepared (shared + B_column_1_for_simulate_offset)

/* Hands out a workspace piece by piece. With no memory behind it, it only counts. */
typedef struct { real *base; size_t used; } carver;

INLINE carver start_carving(void *work) {
    carver pieces = {work ? (real *)((char *)work + (0 - (uintptr_t)work) % 64) : NULL, 0};
    return pieces;
}

INLINE real *carve(carver *pieces, size_t reals) {
    real *piece = pieces->base ? pieces->base + pieces->used : NULL;
    pieces->used += ROOM(reals);
    return piece;
}

INLINE size_t carved_size(const carver *pieces) { return pieces->used * sizeof(real) + 64; }

/* What a sweep keeps: its prepared weights, its sums over the steps, its state between blocks, and its tape. */
typedef struct { real *shared, *totals, *state, *tape; } sweep;
INLINE sweep carve_sweep(carver *pieces, size_t shared, size_t totals, size_t tape) {
    sweep s;
    s.shared = carve(pieces, shared);
    s.totals = carve(pieces, totals);
    s.state = carve(pieces, STATE * CELL);
    s.tape = carve(pieces, tape);
    return s;
}

/* ---- The forward sweep ---- */

NOINLINE void forward_prepare(real *restrict shared, const real *restrict w) {
    for (int j = 0; j < 5; j++) B_column_0_prepared[j] = w[2 * j + 5];
    for (int j = 0; j < 5; j++) B_column_1_prepared[j] = w[2 * j + 6];
}

/* Forward equations and loss, for k rising:
 *     s(k) = A * z(k-1) + B [u(k); 1]
 *     z(k) = tanh(s(k))
 *     y(k) = C [z(k); 1]
 *     error{y(k)} = (y(k) - target{y(k)}) * scale{y(k)}
 *     E = sum_k(0.5 * error{y(k)}^2) */
NOINLINE void forward_block(const real *restrict shared, const real *restrict w, real *restrict scratch,
        real *restrict state, real *restrict forward_totals, real *restrict forward, ptrdiff_t steps) {
    copy_rows(z_at(-1), FORWARD_TAPE_ROW, state, 5, 1, 5);
    memset(half_square_error_y_sums, 0, sizeof(real) * PAD(1));
    for (ptrdiff_t k = 0; k < steps; k++) {
        UNROLL for (int i = 0; i < 5; i += LANES) {
            /* s(k) = A * z(k-1) + B [u(k); 1] */
            const vec s_i = v_fma(v_load(w + i), v_load(z_at(k - 1) + i),
                    v_fma(v_load(B_column_0_prepared + i), v_splat(u_at(k)[0]), v_load(B_column_1_prepared + i)));
            /* z(k) = tanh(s(k)) */
            v_store(z_at(k) + i, v_tanh(s_i));
        }
        const vec C_part_times_z_k = dot(w + 15, z_at(k), 5);
        /* y(k) = C [z(k); 1] */
        const vec y_k = v_splat(w[20]) + C_part_times_z_k;
        /* error{y(k)} = (y(k) - target{y(k)}) * scale{y(k)} */
        const vec error_y_k = v_guard(y_k - v_splat(target_at(k)[0]), v_splat(scale_at(k)[0]));
        error_y_at(k)[0] = v_first(error_y_k);
        half_square_error_y_sums[0] += v_first(v_splat(0.5) * error_y_k * error_y_k);
    }
    copy_rows(state, 5, z_at(steps - 1), FORWARD_TAPE_ROW, 1, 5);
    add_sums(forward_totals, half_square_error_y_sums, 1);
}

NOINLINE void forward_finish(const real *restrict forward_totals, real *restrict result) {
    result[0] = forward_totals[0];
}

/* ---- The backward sweep ---- */

/* Gradient, for k falling:
 *     delta{y(k)} = error{y(k)} * scale{y(k)}
 *     delta{z(k)} = A * delta{s(k+1)} + C[:, 0:5]^T delta{y(k)}
 *     delta{s(k)} = (1 - z(k)^2) * delta{z(k)}
 *     dE/dA = sum_k(z(k-1) * delta{s(k)})
 *     dE/dB = sum_k(delta{s(k)} [u(k); 1]^T)
 *     dE/dC = sum_k(delta{y(k)} [z(k); 1]^T) */
NOINLINE void backward_block(const real *restrict w, real *restrict scratch, real *restrict state,
        real *restrict backward_totals, real *restrict backward, const real *restrict forward, ptrdiff_t steps) {
    copy_rows(delta_z_from_later_at(steps - 1), BACKWARD_TAPE_ROW, state, 5, 1, 5);
    memset(z_times_delta_s_sums, 0, sizeof(real) * PAD(5));
    memset(delta_s_times_u_sums, 0, sizeof(real) * PAD(5));
    memset(delta_s_sums, 0, sizeof(real) * PAD(5));
    memset(delta_y_times_z_sums, 0, sizeof(real) * PAD(5));
    memset(delta_y_sums, 0, sizeof(real) * PAD(1));
    for (ptrdiff_t k = steps - 1; k >= 0; k--) {
        /* delta{y(k)} = error{y(k)} * scale{y(k)} */
        const vec delta_y_k = v_guard(v_splat(error_y_at(k)[0]), v_splat(scale_at(k)[0]));
        UNROLL for (int i = 0; i < 5; i += LANES) {
            /* delta{z(k)} = A * delta{s(k+1)} + C[:, 0:5]^T delta{y(k)} */
            const vec delta_z_i = v_fma(v_load(w + i + 15), delta_y_k, v_load(delta_z_from_later_at(k) + i));
            /* delta{s(k)} = (1 - z(k)^2) * delta{z(k)} */
            const vec delta_s_i = v_fma(-v_load(z_at(k) + i), v_load(z_at(k) + i), v_splat(1.0)) * delta_z_i;
            v_store(delta_z_from_later_at(k - 1) + i, v_load(w + i) * delta_s_i);
            v_store(z_times_delta_s_sums + i, v_load(z_times_delta_s_sums + i) + v_load(z_at(k - 1) + i) * delta_s_i);
            v_store(delta_s_times_u_sums + i, v_load(delta_s_times_u_sums + i) + delta_s_i * v_splat(u_at(k)[0]));
            v_store(delta_s_sums + i, v_load(delta_s_sums + i) + delta_s_i);
            v_store(delta_y_times_z_sums + i, v_load(delta_y_times_z_sums + i) + delta_y_k * v_load(z_at(k) + i));
        }
        delta_y_sums[0] += v_first(delta_y_k);
    }
    copy_rows(state, 5, delta_z_from_later_at(-1), BACKWARD_TAPE_ROW, 1, 5);
    add_sums(backward_totals, z_times_delta_s_sums, 5);
    add_sums(backward_totals + 5, delta_s_times_u_sums, 5);
    add_sums(backward_totals + 10, delta_s_sums, 5);
    add_sums(backward_totals + 15, delta_y_times_z_sums, 5);
    add_sums(backward_totals + 20, delta_y_sums, 1);
}

NOINLINE void backward_finish(const real *restrict backward_totals, real *restrict result) {
    copy_exactly(result, backward_totals, 5);
    for (int j = 0; j < 5; j++) result[2 * j + 5] = backward_totals[j + 5];
    for (int j = 0; j < 5; j++) result[2 * j + 6] = backward_totals[j + 10];
    copy_exactly(result + 15, backward_totals + 15, 5);
    result[20] = backward_totals[20];
}

/* ---- The tangent sweep ---- */

NOINLINE void tangent_prepare(real *restrict shared, const real *restrict v) {
    for (int j = 0; j < 5; j++) V_B_column_0_prepared[j] = v[2 * j + 5];
    for (int j = 0; j < 5; j++) V_B_column_1_prepared[j] = v[2 * j + 6];
}

/* Psi recursions, for k rising:
 *     Psi{s(k)} = z(k-1) * V_A + A * Psi{z(k-1)} + V_B [u(k); 1]
 *     Psi{z(k)} = (1 - z(k)^2) * Psi{s(k)}
 *     Psi{y(k)} = C [Psi{z(k)}; 0] + V_C [z(k); 1] */
NOINLINE void tangent_block(const real *restrict shared, const real *restrict w, const real *restrict v,
        real *restrict state, real *restrict tangent, const real *restrict forward, ptrdiff_t steps) {
    copy_rows(Psi_z_at(-1), TANGENT_TAPE_ROW, state, 5, 1, 5);
    for (ptrdiff_t k = 0; k < steps; k++)
        UNROLL for (int i = 0; i < 5; i += LANES) {
            /* Psi{s(k)} = z(k-1) * V_A + A * Psi{z(k-1)} + V_B [u(k); 1] */
            const vec Psi_s_i = v_fma(v_load(w + i), v_load(Psi_z_at(k - 1) + i),
                    v_fma(v_load(z_at(k - 1) + i), v_load(v + i),
                    v_fma(v_load(V_B_column_0_prepared + i), v_splat(u_at(k)[0]), v_load(V_B_column_1_prepared + i))));
            /* Psi{z(k)} = (1 - z(k)^2) * Psi{s(k)} */
            v_store(Psi_z_at(k) + i, v_fma(-v_load(z_at(k) + i), v_load(z_at(k) + i), v_splat(1.0)) * Psi_s_i);
        }
    copy_rows(state, 5, Psi_z_at(steps - 1), TANGENT_TAPE_ROW, 1, 5);
}

/* ---- The curvature sweep ---- */

/* Hessian times v: Psi of the gradient, for k falling:
 *     Psi{delta{y(k)}} = Psi{y(k)} * scale{y(k)} * scale{y(k)}
 *     Psi{delta{z(k)}} = delta{s(k+1)} * V_A + A * Psi{delta{s(k+1)}} + C[:, 0:5]^T Psi{delta{y(k)}} + V_C[:, 0:5]^T delta{y(k)}
 *     Psi{delta{s(k)}} = -2 * delta{z(k)} * z(k) * Psi{z(k)} + (1 - z(k)^2) * Psi{delta{z(k)}}
 *     Hv{A} = sum_k(delta{s(k)} * Psi{z(k-1)} + z(k-1) * Psi{delta{s(k)}})
 *     Hv{B} = sum_k(Psi{delta{s(k)}} [u(k); 1]^T)
 *     Hv{C} = sum_k(delta{y(k)} [Psi{z(k)}; 0]^T + Psi{delta{y(k)}} [z(k); 1]^T) */
NOINLINE void curvature_block(const real *restrict w, const real *restrict v, real *restrict scratch,
        real *restrict state, real *restrict curvature_totals, real *restrict curvature, const real *restrict forward,
        const real *restrict backward, const real *restrict tangent, ptrdiff_t steps) {
    copy_rows(Psi_delta_z_from_later_at(steps - 1), CURVATURE_TAPE_ROW, state, 5, 1, 5);
    memset(Psi_delta_A_term_sums, 0, sizeof(real) * PAD(5));
    memset(Psi_delta_s_times_u_sums, 0, sizeof(real) * PAD(5));
    memset(Psi_delta_s_sums, 0, sizeof(real) * PAD(5));
    memset(Psi_delta_y_term_sums, 0, sizeof(real) * PAD(5));
    memset(Psi_delta_y_sums, 0, sizeof(real) * PAD(1));
    for (ptrdiff_t k = steps - 1; k >= 0; k--) {
        const vec V_C_part_times_z_k = dot(v + 15, z_at(k), 5);
        const vec C_part_times_Psi_z_k = dot(w + 15, Psi_z_at(k), 5);
        /* Psi{y(k)} = C [Psi{z(k)}; 0] + V_C [z(k); 1] */
        const vec Psi_y_k = v_splat(v[20]) + V_C_part_times_z_k + C_part_times_Psi_z_k;
        /* Psi{delta{y(k)}} = Psi{y(k)} * scale{y(k)} * scale{y(k)} */
        const vec Psi_delta_y_k = v_guard(v_guard(Psi_y_k, v_splat(scale_at(k)[0])), v_splat(scale_at(k)[0]));
        /* delta{y(k)} = error{y(k)} * scale{y(k)} */
        const vec delta_y_k = v_guard(v_splat(error_y_at(k)[0]), v_splat(scale_at(k)[0]));
        UNROLL for (int i = 0; i < 5; i += LANES) {
            const vec delta_s_term_i = v_fma(-v_load(z_at(k) + i), v_load(z_at(k) + i), v_splat(1.0));
            /* Psi{delta{z(k)}} = delta{s(k+1)} * V_A + A * Psi{delta{s(k+1)}} + C[:, 0:5]^T Psi{delta{y(k)}} + V_C[:, 0:5]^T delta{y(k)} */
            const vec Psi_delta_z_i = v_fma(v_load(w + i + 15), Psi_delta_y_k, v_load(v + i + 15) * delta_y_k) +
                    v_load(Psi_delta_z_from_later_at(k) + i);
            /* delta{z(k)} = A * delta{s(k+1)} + C[:, 0:5]^T delta{y(k)} */
            const vec delta_z_i = v_fma(v_load(w + i + 15), delta_y_k, v_load(delta_z_from_later_at(k) + i));
            const vec Psi_delta_s_term_i = delta_z_i * -v_fma(v_load(z_at(k) + i), v_load(Psi_z_at(k) + i),
                    v_load(z_at(k) + i) * v_load(Psi_z_at(k) + i));
            /* Psi{delta{s(k)}} = -2 * delta{z(k)} * z(k) * Psi{z(k)} + (1 - z(k)^2) * Psi{delta{z(k)}} */
            const vec Psi_delta_s_i = v_fma(delta_s_term_i, Psi_delta_z_i, Psi_delta_s_term_i);
            /* delta{s(k)} = (1 - z(k)^2) * delta{z(k)} */
            const vec delta_s_i = delta_s_term_i * delta_z_i;
            v_store(Psi_delta_z_from_later_at(k - 1) + i,
                    v_fma(v_load(w + i), Psi_delta_s_i, delta_s_i * v_load(v + i)));
            v_store(Psi_delta_A_term_sums + i, v_load(Psi_delta_A_term_sums + i) +
                    v_fma(v_load(z_at(k - 1) + i), Psi_delta_s_i, delta_s_i * v_load(Psi_z_at(k - 1) + i)));
            v_store(Psi_delta_s_times_u_sums + i, v_load(Psi_delta_s_times_u_sums + i) +
                    Psi_delta_s_i * v_splat(u_at(k)[0]));
            v_store(Psi_delta_s_sums + i, v_load(Psi_delta_s_sums + i) + Psi_delta_s_i);
            v_store(Psi_delta_y_term_sums + i, v_load(Psi_delta_y_term_sums + i) +
                    v_fma(Psi_delta_y_k, v_load(z_at(k) + i), delta_y_k * v_load(Psi_z_at(k) + i)));
        }
        Psi_delta_y_sums[0] += v_first(Psi_delta_y_k);
    }
    copy_rows(state, 5, Psi_delta_z_from_later_at(-1), CURVATURE_TAPE_ROW, 1, 5);
    add_sums(curvature_totals, Psi_delta_A_term_sums, 5);
    add_sums(curvature_totals + 5, Psi_delta_s_times_u_sums, 5);
    add_sums(curvature_totals + 10, Psi_delta_s_sums, 5);
    add_sums(curvature_totals + 15, Psi_delta_y_term_sums, 5);
    add_sums(curvature_totals + 20, Psi_delta_y_sums, 1);
}

NOINLINE void curvature_finish(const real *restrict curvature_totals, real *restrict result) {
    copy_exactly(result, curvature_totals, 5);
    for (int j = 0; j < 5; j++) result[2 * j + 5] = curvature_totals[j + 5];
    for (int j = 0; j < 5; j++) result[2 * j + 6] = curvature_totals[j + 10];
    copy_exactly(result + 15, curvature_totals + 15, 5);
    result[20] = curvature_totals[20];
}

/* ---- The gauss sweep ---- */

/* Gauss-Newton product, for k falling:
 *     gamma{y(k)} = Psi{delta{y(k)}}
 *     gamma{z(k)} = A * gamma{s(k+1)} + C[:, 0:5]^T Psi{delta{y(k)}}
 *     gamma{s(k)} = (1 - z(k)^2) * gamma{z(k)}
 *     JtJv{A} = sum_k(z(k-1) * gamma{s(k)})
 *     JtJv{B} = sum_k(gamma{s(k)} [u(k); 1]^T)
 *     JtJv{C} = sum_k(Psi{delta{y(k)}} [z(k); 1]^T) */
NOINLINE void gauss_block(const real *restrict w, const real *restrict v, real *restrict scratch, real *restrict state,
        real *restrict gauss_totals, real *restrict gauss, const real *restrict forward, const real *restrict tangent,
        ptrdiff_t steps) {
    copy_rows(gamma_z_from_later_at(steps - 1), GAUSS_TAPE_ROW, state, 5, 1, 5);
    memset(z_times_gamma_s_sums, 0, sizeof(real) * PAD(5));
    memset(gamma_s_times_u_sums, 0, sizeof(real) * PAD(5));
    memset(gamma_s_sums, 0, sizeof(real) * PAD(5));
    memset(Psi_delta_y_times_z_sums, 0, sizeof(real) * PAD(5));
    memset(Psi_delta_y_for_gauss_sums, 0, sizeof(real) * PAD(1));
    for (ptrdiff_t k = steps - 1; k >= 0; k--) {
        const vec V_C_part_times_z_k = dot(v + 15, z_at(k), 5);
        const vec C_part_times_Psi_z_k = dot(w + 15, Psi_z_at(k), 5);
        /* Psi{y(k)} = C [Psi{z(k)}; 0] + V_C [z(k); 1] */
        const vec Psi_y_k = v_splat(v[20]) + V_C_part_times_z_k + C_part_times_Psi_z_k;
        /* Psi{delta{y(k)}} = Psi{y(k)} * scale{y(k)} * scale{y(k)} */
        const vec Psi_delta_y_k = v_guard(v_guard(Psi_y_k, v_splat(scale_at(k)[0])), v_splat(scale_at(k)[0]));
        UNROLL for (int i = 0; i < 5; i += LANES) {
            /* gamma{z(k)} = A * gamma{s(k+1)} + C[:, 0:5]^T Psi{delta{y(k)}} */
            const vec gamma_z_i = v_fma(v_load(w + i + 15), Psi_delta_y_k, v_load(gamma_z_from_later_at(k) + i));
            /* gamma{s(k)} = (1 - z(k)^2) * gamma{z(k)} */
            const vec gamma_s_i = v_fma(-v_load(z_at(k) + i), v_load(z_at(k) + i), v_splat(1.0)) * gamma_z_i;
            v_store(gamma_z_from_later_at(k - 1) + i, v_load(w + i) * gamma_s_i);
            v_store(z_times_gamma_s_sums + i, v_load(z_times_gamma_s_sums + i) + v_load(z_at(k - 1) + i) * gamma_s_i);
            v_store(gamma_s_times_u_sums + i, v_load(gamma_s_times_u_sums + i) + gamma_s_i * v_splat(u_at(k)[0]));
            v_store(gamma_s_sums + i, v_load(gamma_s_sums + i) + gamma_s_i);
            v_store(Psi_delta_y_times_z_sums + i, v_load(Psi_delta_y_times_z_sums + i) +
                    Psi_delta_y_k * v_load(z_at(k) + i));
        }
        Psi_delta_y_for_gauss_sums[0] += v_first(Psi_delta_y_k);
    }
    copy_rows(state, 5, gamma_z_from_later_at(-1), GAUSS_TAPE_ROW, 1, 5);
    add_sums(gauss_totals, z_times_gamma_s_sums, 5);
    add_sums(gauss_totals + 5, gamma_s_times_u_sums, 5);
    add_sums(gauss_totals + 10, gamma_s_sums, 5);
    add_sums(gauss_totals + 15, Psi_delta_y_times_z_sums, 5);
    add_sums(gauss_totals + 20, Psi_delta_y_for_gauss_sums, 1);
}

NOINLINE void gauss_finish(const real *restrict gauss_totals, real *restrict result) {
    copy_exactly(result, gauss_totals, 5);
    for (int j = 0; j < 5; j++) result[2 * j + 5] = gauss_totals[j + 5];
    for (int j = 0; j < 5; j++) result[2 * j + 6] = gauss_totals[j + 10];
    copy_exactly(result + 15, gauss_totals + 15, 5);
    result[20] = gauss_totals[20];
}

/* ---- The local sweep ---- */

/* One row of one step's Jacobian. */
INLINE void local_row(const real *restrict w, real *restrict slopes, real *restrict local_totals,
        const real *restrict forward, const real *restrict seed, ptrdiff_t k) {
    const vec slope_by_y_k = v_guard(v_splat(seed[5]), v_splat(scale_at(k)[0]));
    TEMPORARY(slope_by_s_k, 5);
    TEMPORARY(z_times_slope_by_s_k, 5);
    TEMPORARY(slope_by_s_times_u_k, 5);
    TEMPORARY(slope_by_y_times_z_k, 5);
    UNROLL for (int i = 0; i < 5; i += LANES) {
        const vec slope_by_z_i = v_fma(v_load(w + i + 15), slope_by_y_k, v_load(seed + i));
        const vec slope_by_s_i = v_fma(-v_load(z_at(k) + i), v_load(z_at(k) + i), v_splat(1.0)) * slope_by_z_i;
        v_store(slope_by_s_k + i, slope_by_s_i);
        v_store(z_times_slope_by_s_k + i, v_load(z_at(k - 1) + i) * slope_by_s_i);
        v_store(slope_by_s_times_u_k + i, slope_by_s_i * v_splat(u_at(k)[0]));
        v_store(slope_by_y_times_z_k + i, slope_by_y_k * v_load(z_at(k) + i));
        v_store(slopes + i, v_load(slopes + i) + v_within(v_load(w + i) * slope_by_s_i, 5 - i));
    }
    UNROLL for (int i = 0; i < 5; i += LANES) v_store(local_totals + i, v_load(z_times_slope_by_s_k + i));
    UNROLL for (int i = 0; i < 5; i += LANES) v_store(local_totals + i + 5, v_load(slope_by_s_times_u_k + i));
    UNROLL for (int i = 0; i < 5; i += LANES) v_store(local_totals + i + 10, v_load(slope_by_s_k + i));
    UNROLL for (int i = 0; i < 5; i += LANES) v_store(local_totals + i + 15, v_load(slope_by_y_times_z_k + i));
    local_totals[20] = v_first(slope_by_y_k);
}

NOINLINE void local_finish(const real *restrict local_totals, real *restrict result) {
    copy_exactly(result, local_totals, 5);
    for (int j = 0; j < 5; j++) result[2 * j + 5] = local_totals[j + 5];
    for (int j = 0; j < 5; j++) result[2 * j + 6] = local_totals[j + 10];
    copy_exactly(result + 15, local_totals + 15, 5);
    result[20] = local_totals[20];
}

/* ---- The simulate sweep ---- */

NOINLINE void simulate_prepare(real *restrict shared, const real *restrict w) {
    for (int j = 0; j < 5; j++) B_column_0_for_simulate_prepared[j] = w[2 * j + 5];
    for (int j = 0; j < 5; j++) B_column_1_for_simulate_prepared[j] = w[2 * j + 6];
}

/* The outputs alone, for k rising. */
NOINLINE void simulate_block(const real *restrict shared, const real *restrict w, real *restrict state,
        real *restrict simulate, ptrdiff_t steps) {
    copy_rows(z_for_simulate_at(-1), SIMULATE_TAPE_ROW, state, 5, 1, 5);
    for (ptrdiff_t k = 0; k < steps; k++) {
        UNROLL for (int i = 0; i < 5; i += LANES) {
            /* s(k) = A * z(k-1) + B [u(k); 1] */
            const vec s_i = v_fma(v_load(w + i), v_load(z_for_simulate_at(k - 1) + i),
                    v_fma(v_load(B_column_0_for_simulate_prepared + i), v_splat(u_for_simulate_at(k)[0]),
                    v_load(B_column_1_for_simulate_prepared + i)));
            /* z(k) = tanh(s(k)) */
            v_store(z_for_simulate_at(k) + i, v_tanh(s_i));
        }
        const vec C_part_times_z_k = dot(w + 15, z_for_simulate_at(k), 5);
        /* y(k) = C [z(k); 1] */
        const vec y_k = v_splat(w[20]) + C_part_times_z_k;
        outputs_at(k)[0] = v_first(y_k);
    }
    copy_rows(state, 5, z_for_simulate_at(steps - 1), SIMULATE_TAPE_ROW, 1, 5);
}

/* ---- Public functions ---- */

size_t lrnn_lanes(void) { return CELL; }

/* ---- Simulation ---- */

typedef struct { real *w, *scratch; sweep simulate; size_t size; } simulation;

INLINE simulation carve_simulation(void *work) {
    carver pieces = start_carving(work);
    simulation s;
    s.w = carve(&pieces, WEIGHTS);
    s.scratch = carve(&pieces, SIMULATE_SCRATCH);
    s.simulate = carve_sweep(&pieces, SIMULATE_SHARED, SIMULATE_TOTALS, SIMULATE_TAPE);
    s.size = carved_size(&pieces);
    return s;
}

size_t lrnn_simulate_bytes(void) { return carve_simulation(NULL).size; }

void lrnn_simulate(const real *w, size_t sequences, size_t steps, const real *u, const real *target,
        real *state, real *y, void *work) {
    const fp_mode mode = fp_enter();
    const simulation memory = carve_simulation(work), *const a = &memory;
    real *const simulate = a->simulate.tape;
    memcpy(a->w, w, WEIGHTS * sizeof(real));
    simulate_prepare(a->simulate.shared, a->w);
    (void)target;
    for (size_t first = 0; first < sequences; first += CELL) {
        const size_t count = LEAST(CELL, sequences - first);
        read_cells(a->simulate.state, state, first * STATE, STATE, count, STATE);
        for (size_t done = 0; done < steps; done += BLOCK) {
            const size_t rows = LEAST(BLOCK, steps - done), sample = first * steps + done;
            read_cells(u_for_simulate_at(0), u, sample * INPUTS, steps * INPUTS, count, rows * INPUTS);
            simulate_block(a->simulate.shared, a->w, a->simulate.state, simulate, (ptrdiff_t)rows);
            write_cells(y, outputs_at(0), sample * OUTPUTS, steps * OUTPUTS, count, rows * OUTPUTS);
        }
        write_cells(state, a->simulate.state, first * STATE, STATE, count, STATE);
    }
    fp_leave(mode);
}

/* ---- Training data ---- */

/* The sequences that share a vector: `count` of them from number `first` on. */
typedef struct { size_t first, count, sample, steps; } group;

INLINE group group_at(const lrnn_job *job, size_t first) {
    group g = {first, LEAST(CELL, job->sequences - first), first * job->steps, job->steps};
    if (job->starts) {
        g.sample = job->starts[first];
        g.steps = job->starts[first + 1] - g.sample;
    }
    return g;
}

/* Copies some steps' data to a block of the tape. A missing target and a spare lane get the scale zero. */
NOINLINE void load_block(real *forward, const lrnn_job *job, const group *g, size_t done, size_t rows) {
    const size_t sample = g->sample + done, n = rows * OUTPUTS;
    real *const target = target_at(0), *const scale = scale_at(0);
    read_cells(u_at(0), job->u, sample * INPUTS, g->steps * INPUTS, g->count, rows * INPUTS);
    read_cells(target, job->target, sample * OUTPUTS, g->steps * OUTPUTS, g->count, n);
    if (job->scale) read_cells(scale, job->scale, sample * OUTPUTS, g->steps * OUTPUTS, g->count, n);
    const vec live = v_splat(1);
    for (size_t i = 0; i < n * CELL; i += LANES) {
        const vec known = job->scale ? live * v_load(scale + i) : live, y = v_load(target + i);
        v_store(scale + i, v_if_eq(y, y, known, v_splat(0)));
    }
}

/* ---- Loss, gradient and second-order products ---- */

typedef struct {
    real *w, *v, *scratch, *loss, *checkpoints;
    sweep forward, backward, tangent, curvature, gauss;
    size_t segment; /* blocks that the tape holds of one group; a longer group is recomputed from checkpoints */
    int resident;   /* every block of every group has a place on the tape, which then outlasts a call */
    size_t size;
} arena;

enum { CHECKPOINT = 2 * STATE * CELL };

NOINLINE void carve_arena(arena *a, const lrnn_job *job) {
    const size_t per_block = (size_t)FORWARD_TAPE + BACKWARD_TAPE + TANGENT_TAPE;
    const size_t capacity = job->budget ? job->budget / sizeof(real) / per_block : SIZE_MAX;
    size_t longest = 1, all = 0, scratch = 0;
    for (size_t first = 0; first < job->sequences; first += CELL) {
        const size_t blocks = CEIL(group_at(job, first).steps, BLOCK);
        if (blocks > longest) longest = blocks;
        all += blocks;
    }
    a->resident = all <= capacity;
    a->segment = longest;
    if (longest > capacity) for (a->segment = 1; a->segment * a->segment < longest && a->segment < capacity;) a->segment++;

    carver pieces = start_carving(job->work);
    a->loss = carve(&pieces, 2);
    a->w = carve(&pieces, WEIGHTS);
    a->v = carve(&pieces, DERIVATIVES);
    a->checkpoints = carve(&pieces, CEIL(longest, a->segment) * CHECKPOINT);
    a->forward = carve_sweep(&pieces, FORWARD_SHARED, FORWARD_TOTALS, (size_t)FORWARD_TAPE * (a->resident ? all : a->segment));
    if (scratch < FORWARD_SCRATCH) scratch = FORWARD_SCRATCH;
    a->backward = carve_sweep(&pieces, BACKWARD_SHARED, BACKWARD_TOTALS, (size_t)BACKWARD_TAPE * (a->resident ? all : 1));
    if (scratch < BACKWARD_SCRATCH) scratch = BACKWARD_SCRATCH;
    a->tangent = carve_sweep(&pieces, TANGENT_SHARED, TANGENT_TOTALS, (size_t)TANGENT_TAPE * a->segment);
    a->curvature = carve_sweep(&pieces, CURVATURE_SHARED, CURVATURE_TOTALS, (size_t)CURVATURE_TAPE);
    if (scratch < CURVATURE_SCRATCH) scratch = CURVATURE_SCRATCH;
    a->gauss = carve_sweep(&pieces, GAUSS_SHARED, GAUSS_TOTALS, (size_t)GAUSS_TAPE);
    if (scratch < GAUSS_SCRATCH) scratch = GAUSS_SCRATCH;
    a->scratch = carve(&pieces, scratch);
    a->size = carved_size(&pieces);
}

size_t lrnn_objective_bytes(const lrnn_job *job) {
    arena a;
    carve_arena(&a, job);
    return a.size;
}

/* The sweeps that a call runs. */
enum { RUN_FORWARD = 1, RUN_BACKWARD = 2, RUN_TANGENT = 4, RUN_CURVATURE = 8, RUN_GAUSS = 16 };

/* Runs some sweeps over one block of a group, whose first block has the given slot. Returns the block's loss. */
NOINLINE real run_block(const arena *a, const lrnn_job *job, const group *g, size_t slot, size_t block, int run) {
    const size_t rows = LEAST(BLOCK, g->steps - block * BLOCK), turn = block % a->segment;
    real *const forward = a->forward.tape + (slot + turn) * FORWARD_TAPE;
    real *const backward = a->backward.tape + (a->resident ? slot + turn : 0) * BACKWARD_TAPE;
    real *const tangent = a->tangent.tape + turn * TANGENT_TAPE;
    real *const curvature = a->curvature.tape;
    real *const gauss = a->gauss.tape;
    real loss = 0;
    if (run & RUN_FORWARD) {
        load_block(forward, job, g, block * BLOCK, rows);
        memset(a->forward.totals, 0, FORWARD_TOTALS * sizeof(real));
    }
    if (run & RUN_FORWARD)
        forward_block(a->forward.shared, a->w, a->scratch, a->forward.state, a->forward.totals, forward,
                (ptrdiff_t)rows);
    if (run & RUN_BACKWARD)
        backward_block(a->w, a->scratch, a->backward.state, a->backward.totals, backward, forward, (ptrdiff_t)rows);
    if (run & RUN_TANGENT)
        tangent_block(a->tangent.shared, a->w, a->v, a->tangent.state, tangent, forward, (ptrdiff_t)rows);
    if (run & RUN_CURVATURE)
        curvature_block(a->w, a->v, a->scratch, a->curvature.state, a->curvature.totals, curvature, forward, backward,
                tangent, (ptrdiff_t)rows);
    if (run & RUN_GAUSS)
        gauss_block(a->w, a->v, a->scratch, a->gauss.state, a->gauss.totals, gauss, forward, tangent, (ptrdiff_t)rows);
    if (run & RUN_FORWARD)
        forward_finish(a->forward.totals, &loss);
    return loss;
}

INLINE void copy_state(real *state, real *saved, int restore) {
    memcpy(restore ? state : saved, restore ? saved : state, STATE * CELL * sizeof(real));
}

INLINE void checkpoint(const arena *a, size_t block, int restore) {
    real *const saved = a->checkpoints + block / a->segment * CHECKPOINT;
    copy_state(a->forward.state, saved, restore);
    copy_state(a->tangent.state, saved + 1 * STATE * CELL, restore);
}

/* Runs some sweeps over one group, forwards and then backwards. Returns the group's loss. */
static double run_group(const arena *a, const lrnn_job *job, const group *g, size_t slot, int run) {
    const int rising = run & (RUN_FORWARD | RUN_TANGENT), falling = run - rising;
    const size_t blocks = CEIL(g->steps, BLOCK), at = g->first * STATE;
    double loss = 0;
    read_cells(a->forward.state, job->state, at, STATE, g->count, STATE);
    read_cells(a->backward.state, NULL, at, STATE, g->count, STATE);
    read_cells(a->tangent.state, NULL, at, STATE, g->count, STATE);
    read_cells(a->curvature.state, NULL, at, STATE, g->count, STATE);
    read_cells(a->gauss.state, NULL, at, STATE, g->count, STATE);
    for (size_t block = 0; block < blocks && rising; block++) {
        if (falling && blocks > a->segment && block % a->segment == 0) checkpoint(a, block, 0);
        loss += (double)run_block(a, job, g, slot, block, rising);
    }
    for (size_t end = blocks; end > 0 && falling; end--) {
        if (end < blocks && end % a->segment == 0) {
            checkpoint(a, end - a->segment, 1);
            for (size_t block = end - a->segment; block < end; block++) run_block(a, job, g, slot, block, rising);
        }
        run_block(a, job, g, slot, end - 1, falling);
    }
    return loss;
}

/* `run` lists the sweeps that the result needs, and `done` those that the last call may have left on the tape. */
static double evaluate(const lrnn_job *job, const real *w, const real *v, real *result, int run, int done) {
    const fp_mode mode = fp_enter();
    arena memory, *const a = &memory;
    double loss = 0;
    carve_arena(a, job);
    if (a->resident) run &= ~done;
    else if (run == RUN_FORWARD) a->segment = 1; /* nothing will read the tape */
    memcpy(a->w, w, WEIGHTS * sizeof(real));
    if (v) memcpy(a->v, v, DERIVATIVES * sizeof(real));
    if (run & RUN_FORWARD) {
        forward_prepare(a->forward.shared, a->w);
        memset(a->forward.totals, 0, FORWARD_TOTALS * sizeof(real));
    }
    if (run & RUN_BACKWARD) {
        memset(a->backward.totals, 0, BACKWARD_TOTALS * sizeof(real));
    }
    if (run & RUN_TANGENT) {
        tangent_prepare(a->tangent.shared, a->v);
        memset(a->tangent.totals, 0, TANGENT_TOTALS * sizeof(real));
    }
    if (run & RUN_CURVATURE) {
        memset(a->curvature.totals, 0, CURVATURE_TOTALS * sizeof(real));
    }
    if (run & RUN_GAUSS) {
        memset(a->gauss.totals, 0, GAUSS_TOTALS * sizeof(real));
    }
    for (size_t first = 0, slot = 0; first < job->sequences; first += CELL) {
        const group g = group_at(job, first);
        loss += run_group(a, job, &g, slot, run);
        if (a->resident) slot += CEIL(g.steps, BLOCK);
    }
    if (run & RUN_FORWARD) memcpy(a->loss, &loss, sizeof loss);
    else memcpy(&loss, a->loss, sizeof loss);
    if (run & RUN_GAUSS)
        gauss_finish(a->gauss.totals, result);
    else if (run & RUN_CURVATURE)
        curvature_finish(a->curvature.totals, result);
    else if (run & RUN_BACKWARD)
        backward_finish(a->backward.totals, result);
    fp_leave(mode);
    return loss;
}

double lrnn_value(const lrnn_job *job, const real *w) { return evaluate(job, w, NULL, NULL, RUN_FORWARD, 0); }

double lrnn_gradient(const lrnn_job *job, const real *w, real *gradient, int after) {
    return evaluate(job, w, NULL, gradient, RUN_FORWARD | RUN_BACKWARD, after ? RUN_FORWARD : 0);
}

void lrnn_hvp(const lrnn_job *job, const real *w, const real *v, real *product, int after) {
    const int done = (after ? RUN_FORWARD : 0) | (after == LRNN_AFTER_GRADIENT ? RUN_BACKWARD : 0);
    evaluate(job, w, v, product, RUN_FORWARD | RUN_BACKWARD | RUN_TANGENT | RUN_CURVATURE, done);
}

void lrnn_gnvp(const lrnn_job *job, const real *w, const real *v, real *product, int after) {
    const int done = (after ? RUN_FORWARD : 0) | (after == LRNN_AFTER_GRADIENT ? RUN_BACKWARD : 0);
    evaluate(job, w, v, product, RUN_FORWARD | RUN_TANGENT | RUN_GAUSS, done);
}

/* ---- The Jacobian ----
 * S is the derivative of the state. Each step finds, row by row, the slopes F of its new values by the state and
 * their direct terms G; then S = F S + G, and the residuals' rows follow likewise. The columns are the local sweep's
 * totals: local_finish turns a row of them into a row by the weights. */

enum {
    MOVING = 5, /* elements of the state that have a derivative */
    SEEDS = 5 + OUTPUTS,
    DIRECT = 21,
    COLUMNS = DIRECT,
    S_ROW = STAGGER(ROOM(COLUMNS)),
    F_ROW = ROOM(MOVING)
};

/* `now` and `next` have MOVING rows, `residuals` has OUTPUTS, and `slopes` has SEEDS. */
typedef struct {
    real *w, *scratch, *unit, *slopes, *now, *next, *residuals;
    sweep forward, local;
    size_t size;
} sensitivity;

INLINE sensitivity carve_sensitivity(void *work) {
    carver pieces = start_carving(work);
    sensitivity s;
    s.w = carve(&pieces, WEIGHTS);
    s.scratch = carve(&pieces, (size_t)FORWARD_SCRATCH + LOCAL_SCRATCH);
    s.forward = carve_sweep(&pieces, FORWARD_SHARED, FORWARD_TOTALS, FORWARD_TAPE);
    s.local = carve_sweep(&pieces, LOCAL_SHARED, 0, 0);
    s.unit = carve(&pieces, 2 * SEEDS);
    s.slopes = carve(&pieces, (size_t)SEEDS * F_ROW);
    s.now = carve(&pieces, (size_t)MOVING * S_ROW);
    s.next = carve(&pieces, (size_t)MOVING * S_ROW);
    s.residuals = carve(&pieces, (size_t)OUTPUTS * S_ROW);
    s.size = carved_size(&pieces);
    return s;
}

NOINLINE void sensitivity_reset(const sensitivity *a) {
    /* Every unit vector is a stretch of this one array. */
    memset(a->unit, 0, 2 * SEEDS * sizeof(real));
    a->unit[SEEDS] = 1;
    memset(a->now, 0, (size_t)MOVING * S_ROW * sizeof(real));
}

NOINLINE void direct_rows(const sensitivity *a, ptrdiff_t k, int first, int count, real *rows) {
    for (int seed = first; seed < first + count; seed++, rows += S_ROW) {
        real *const slopes = a->slopes + (ptrdiff_t)seed * F_ROW;
        for (int i = 0; i < MOVING; i += LANES) v_store(slopes + i, v_splat(0));
        local_row(a->w, slopes, rows, a->forward.tape, a->unit + SEEDS - seed, k);
    }
}

/* Units that feed back only to themselves, and long delays, leave F nearly empty. Its first row tells. */
INLINE int is_sparse(const real *slopes) {
    int filled = 0;
    for (int j = 0; j < MOVING && filled * 4 <= MOVING; j++) filled += slopes[j] != 0;
    return filled * 4 <= MOVING;
}

NOINLINE void add_sparse(real *restrict rows, const real *slopes, const real *now, int count) {
    for (int r = 0; r < count; r++, rows += S_ROW, slopes += F_ROW)
        for (ptrdiff_t j = 0; j < MOVING; j++) {
            const vec slope = v_splat(slopes[j]);
            if (slopes[j] == 0) continue;
            for (int i = 0; i < COLUMNS; i += LANES)
                v_store(rows + i, v_fma(slope, v_load(now + j * S_ROW + i), v_load(rows + i)));
        }
}

INLINE void new_rows(const sensitivity *a, ptrdiff_t k, int first, int count, real *rows) {
    direct_rows(a, k, first, count, rows);
    const real *const slopes = a->slopes + (ptrdiff_t)first * F_ROW;
    if (MOVING >= 8 && is_sparse(slopes)) add_sparse(rows, slopes, a->now, count);
    else multiply(rows, S_ROW, slopes, F_ROW, 1, a->now, S_ROW, count, MOVING, PAD(COLUMNS), 1);
}

/* Advances S over step k of a block of the forward tape, and fills `residuals`. `now` and `next` change places. */
NOINLINE void sensitivity_step(sensitivity *a, ptrdiff_t k) {
    real *const next = a->next;
    /* z */
    new_rows(a, k, 0, 5, next);
    new_rows(a, k, SEEDS - OUTPUTS, OUTPUTS, a->residuals);
    a->next = a->now;
    a->now = next;
}

size_t lrnn_jacobian_bytes(void) { return carve_sensitivity(NULL).size; }

void lrnn_jacobian(const lrnn_job *job, const real *w, size_t sequence, size_t first, size_t steps,
        real *rows, void *work) {
    const fp_mode mode = fp_enter();
    const group g = group_at(job, sequence);
    sensitivity memory = carve_sensitivity(work), *const a = &memory;
    if (first == 0) {
        memcpy(a->w, w, WEIGHTS * sizeof(real));
        forward_prepare(a->forward.shared, a->w);
        memset(a->forward.totals, 0, FORWARD_TOTALS * sizeof(real));
        read_cells(a->forward.state, job->state, sequence * STATE, STATE, 1, STATE);
        sensitivity_reset(a);
    }
    for (size_t done = 0; done < steps; done += BLOCK) {
        const size_t count = LEAST(BLOCK, steps - done);
        load_block(a->forward.tape, job, &g, first + done, count);
        forward_block(a->forward.shared, a->w, a->scratch, a->forward.state, a->forward.totals, a->forward.tape,
                (ptrdiff_t)count);
        for (ptrdiff_t k = 0; k < (ptrdiff_t)count; k++) {
            sensitivity_step(a, k);
            for (ptrdiff_t i = 0; i < OUTPUTS; i++, rows += DERIVATIVES) {
                local_finish(a->residuals + i * S_ROW, rows);
            }
        }
    }
    /* The next call looks for S where this one found it. */
    if (steps % 2) memcpy(a->next, a->now, (size_t)MOVING * S_ROW * sizeof(real));
    fp_leave(mode);
}
