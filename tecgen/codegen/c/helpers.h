/* A file gets only those of these that it uses. Each is one paragraph, and may use those above
   it. One that has placeholders is written once for each precision. */

static inline int64_t tg_max(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t tg_floor_div(int64_t a, int64_t b) { return a / b - (a % b * b < 0); }

static inline int64_t tg_floor_mod(int64_t a, int64_t b) { return a - tg_floor_div(a, b) * b; }

static inline int64_t tg_one_if_zero(int64_t a) { return a ? a : 1; }

/* Sizes are first multiplied as floats, which do not wrap round. */
static inline bool tg_exceeds(float size, float most) { return !(size <= most && size >= -most); }

static inline char *tg_aligned(void *memory, size_t alignment) {
    return (char *)memory + (alignment - (uintptr_t)memory % alignment) % alignment;
}

/* Copies `bytes`, but for the elements of `size` that have the same bits in `old`, if given. */
static inline void tg_store(void *to, const void *from, const void *old, size_t bytes, size_t size) {
    if (!old && bytes > 0) memcpy(to, from, bytes);
    for (size_t at = 0; old && at < bytes; at += size) {
        if (memcmp((const char *)from + at, (const char *)old + at, size) != 0) {
            memcpy((char *)to + at, (const char *)from + at, size);
        }
    }
}

static inline $bits tg_bits$f($real x) {
    $bits bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline $real tg_from_bits$f($bits bits) {
    $real x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* What does not fit gives the least integer, where a cast would be undefined. */
static inline int32_t tg_int32$f($real x) {
    return fabs$f(x) < 2147483648.0$f ? (int32_t)x : INT32_MIN;
}

static inline int64_t tg_int64(double x) {
    return fabs(x) < 9223372036854775808.0 ? (int64_t)x : INT64_MIN;
}

/* In two parts, because a small machine's own conversion goes through a wider float. */
static inline int64_t tg_int64f(float x) {
    if (fabsf(x) < 2147483648.0f) return (int32_t)x;
    if (!(fabsf(x) < 9223372036854775808.0f)) return INT64_MIN;
    const int32_t high = (int32_t)(x / 4294967296.0f);
    const int32_t low = (int32_t)((x - (float)high * 4294967296.0f) / 2);
    return high * INT64_C(4294967296) + low * INT64_C(2);
}

/* A float16 is stored as its bits, and computed with as a float. */
static inline float tg_from_half(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000u) << 16, rest = half & 0x7fffu;
    if (rest < 0x400u) return tg_from_bitsf(sign | tg_bitsf((float)rest / 16777216.0f));
    return tg_from_bitsf(sign | ((rest << 13) + (rest < 0x7c00u ? 0x38000000u : 0x70000000u)));
}

static inline uint16_t tg_to_half(float x) {
    const uint32_t sign = tg_bitsf(x) >> 16 & 0x8000u, rest = tg_bitsf(x) & 0x7fffffffu;
    if (rest < 0x38800000u) return (uint16_t)(sign | (tg_bitsf(fabsf(x) + 0.5f) - 0x3f000000u));
    if (rest >= 0x477ff000u) return (uint16_t)(sign | (rest > 0x7f800000u ? 0x7e00u : 0x7c00u));
    return (uint16_t)(sign | (rest - 0x38000000u + 0xfffu + (rest >> 13 & 1u)) >> 13);
}

/* a * b + c where that cancels, with the product exact (Dekker, 1971). Without the instruction,
   some libraries' fma rounds twice. */
static inline $real tg_fused$f($real a, $real b, $real c) {
#ifdef TG_HAS_FMA$F
    return fma$f(a, b, c);
#else
    const $real step = 4294967296.0$f;
    $real x = fabs$f(a) < fabs$f(b) ? b : a, y = fabs$f(a) < fabs$f(b) ? a : b, scale = 1;
    if (a * b == 0) return a * b + c;
    if (fabs$f(x) > $largest / step || fabs$f(x * y) > $largest / step) {
        x /= step, c /= step, scale = step;
    }
    const $real product = x * y, wide_x = x * $splitter, wide_y = y * $splitter;
    if (!(fabs$f(product) <= $largest)) return product + c;
    const $real x1 = wide_x - (wide_x - x), x2 = x - x1, z1 = wide_y - (wide_y - y), z2 = y - z1;
    return ((product + c) + (x1 * z1 - product + x1 * z2 + x2 * z1 + x2 * z2)) * scale;
#endif
}
