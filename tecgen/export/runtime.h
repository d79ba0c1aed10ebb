/* What every exported module needs around its kernels. Each has a private copy.
   POOL_LENGTH, MAX_THREADS, STACK_BYTES and REQUIRED_FEATURES are defined before this text. */

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define ALIGNED __attribute__((aligned(64)))

/* CPU features */

#if defined(__x86_64__)
#include <cpuid.h>

enum word {
    BASIC, BASIC_AVX, EXTENDED, LEAF7_B, LEAF7_B_AVX512, LEAF7_C, LEAF7_D, LEAF7_1_A, LEAF7_1_D,
    WORDS
};

static void read_feature_words(uint64_t *words) {
    unsigned a, b, c, d, saved = 0;
    if (__get_cpuid(1, &a, &b, &c, &d)) words[BASIC] = c;
    /* Wide registers are usable only if the operating system saves them. */
    if (words[BASIC] >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((saved & 0x06) == 0x06) words[BASIC_AVX] = words[BASIC];
    if (__get_cpuid(0x80000001, &a, &b, &c, &d)) words[EXTENDED] = c;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return;
    words[LEAF7_B] = b, words[LEAF7_C] = c, words[LEAF7_D] = d;
    if ((saved & 0xe6) == 0xe6) words[LEAF7_B_AVX512] = b;
    if (a && __get_cpuid_count(7, 1, &a, &b, &c, &d)) words[LEAF7_1_A] = a, words[LEAF7_1_D] = d;
}
#else
#include <sys/auxv.h>

enum word { HWCAP, HWCAP2, WORDS };

static void read_feature_words(uint64_t *words) {
    words[HWCAP] = getauxval(AT_HWCAP);
    words[HWCAP2] = getauxval(AT_HWCAP2);
}
#endif

static const char *find_missing_feature(void) {
    static const struct feature {
        const char *name;
        enum word word;
        int bit;
    } required[] = {REQUIRED_FEATURES {NULL, WORDS, 0}};
    uint64_t words[WORDS] = {0};
    const struct feature *feature = required;
    read_feature_words(words);
    while (feature->name && words[feature->word] >> feature->bit & 1) feature++;
    return feature->name;
}

/* Threads. The generated code starts the workers when it first has work for them. */

static int64_t pool[POOL_LENGTH] ALIGNED;
static int default_threads, chosen_threads;

static int within_quota(int most); /* in quota.h */

static int count_default_threads(void) {
    const char *setting = getenv("TECGEN_NUM_THREADS");
    long count = setting ? strtol(setting, NULL, 10) : 0;
    cpu_set_t allowed[8]; /* one holds 1,024 CPUs, and Linux has up to 8,192 */
    if (count >= 1 && count <= MAX_THREADS) return (int)count;
    if (sched_getaffinity(0, sizeof allowed, allowed)) return 1;
    count = CPU_COUNT_S(sizeof allowed, allowed);
    return within_quota(count < MAX_THREADS ? (int)count : MAX_THREADS);
}

static inline int64_t thread_count(void) {
    int chosen = __atomic_load_n(&chosen_threads, __ATOMIC_RELAXED);
    return chosen ? chosen : default_threads;
}

static void forget_workers(void) { memset(pool, 0, sizeof pool); }

/* Start-up */

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const char *lacking;

static void start(void) {
    lacking = find_missing_feature();
    default_threads = count_default_threads();
    pthread_atfork(NULL, NULL, forget_workers);
}

static const char *missing_feature(void) {
    pthread_once(&once, start);
    return lacking;
}

/* Scratch memory comes from the stack, then from a reserve, and only then from the heap. */

static char reserve[4 << 20] ALIGNED;
static char reserve_is_taken;

static inline void *acquire(int64_t bytes, void *stack) {
    if (bytes <= STACK_BYTES) return stack;
    if ((uint64_t)bytes > sizeof reserve) return malloc((size_t)bytes);
    return __atomic_test_and_set(&reserve_is_taken, __ATOMIC_ACQUIRE) ? malloc(bytes) : reserve;
}

static inline void release(void *scratch, int64_t bytes) {
    if (scratch == reserve) __atomic_clear(&reserve_is_taken, __ATOMIC_RELEASE);
    else if (bytes > STACK_BYTES) free(scratch);
}
