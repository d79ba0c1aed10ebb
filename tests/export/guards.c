/* Drives the modules `first` and `second`. Linked with --wrap=malloc and --wrap=pthread_create. */

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "first.h"
#include "second.h"

enum { N = 20001, CALLERS = 4 };

static double x[N * 4], ones[1 << 20];
static int allocations, threads_started, is_out_of_memory, is_out_of_threads;

void *__real_malloc(size_t);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

void *__wrap_malloc(size_t bytes) {
    __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED);
    return is_out_of_memory ? NULL : __real_malloc(bytes);
}

int __wrap_pthread_create(pthread_t *t, const pthread_attr_t *a, void *(*f)(void *), void *p) {
    __atomic_add_fetch(&threads_started, 1, __ATOMIC_RELAXED);
    return is_out_of_threads ? 11 : __real_pthread_create(t, a, f, p);
}

/* The inverse of diag(2, 4) for every item, from both modules. */
static void *invert(void *unused) {
    double *out = calloc(N * 4, sizeof *out);
    for (int round = 0; round < 20; round++) {
        memset(out, 0, N * 4 * sizeof *out);
        assert((round % 2 ? first_pinv : second_pinv)(N, x, out) == 0);
        for (int n = 0; n < N; n++) assert(out[4 * n] == 0.5 && out[4 * n + 3] == 0.25);
    }
    free(out);
    return unused;
}

int main(void) {
    double out[4] = {7};
    for (int n = 0; n < N; n++) x[4 * n] = 2, x[4 * n + 3] = 4;
    for (int n = 0; n < 1 << 20; n++) ones[n] = 1;

    assert(first_pinv(1, NULL, out) == first_ERROR_NULL);
    assert(first_pinv(1, x, NULL) == first_ERROR_NULL);
    assert(first_pinv(0, NULL, NULL) == first_OK);
    assert(first_pinv(-1, x, out) == first_ERROR_SIZE);
    assert(first_pinv(INT64_MAX, x, out) == first_ERROR_SIZE);
    assert(first_differences(1, x, out) == first_ERROR_SIZE);
    assert(first_set_num_threads(-1) == first_ERROR_SIZE && !first_missing_feature());
    assert(out[0] == 7);

    first_set_num_threads(1), second_set_num_threads(1);
    invert(NULL);
    assert(allocations == 0 && threads_started == 0);

    is_out_of_memory = 1;
    assert(first_spread(1 << 20, ones, out) == first_ERROR_MEMORY && out[0] == 7);
    is_out_of_memory = 0;
    assert(first_spread(1 << 20, ones, out) == first_OK && out[0] == 0);

    first_set_num_threads(3), second_set_num_threads(2);
    is_out_of_threads = 1;
    invert(NULL);
    is_out_of_threads = threads_started = 0;
    pthread_t callers[CALLERS];
    for (int n = 0; n < CALLERS; n++) pthread_create(&callers[n], NULL, invert, NULL);
    for (int n = 0; n < CALLERS; n++) pthread_join(callers[n], NULL);
    assert(threads_started == CALLERS + 2 + 1);

    int status = -1;
    if (fork() == 0) {
        first_set_num_threads(1), second_set_num_threads(1);
        invert(NULL);
        exit(0);
    }
    wait(&status);
    return status != 0;
}
