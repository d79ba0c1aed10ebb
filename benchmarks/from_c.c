/* Prints the best seconds of a 5x5 batch, of one 6x7 matrix, and of a 6x7 batch of one. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "timed.h"

enum { BATCH = 20000 };

static double x[BATCH * 25], out[BATCH * 25];

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static int batch(void) { return timed_batch(BATCH, x, out); }
static int one(void) { return timed_one(x, out); }
static int batch_of_one(void) { return timed_any(1, x, out); }

static double best(int (*call)(void), int repeats) {
    double shortest = 1e9;
    for (double end = now() + 0.2; now() < end;) {
        double start = now();
        for (int n = 0; n < repeats; n++)
            if (call()) exit(1);
        double each = (now() - start) / repeats;
        shortest = each < shortest ? each : shortest;
    }
    return shortest;
}

int main(void) {
    if (fread(x, sizeof x, 1, stdin) != 1) return 1;
    printf("%g\n", best(batch, 1));
    printf("%g\n", best(one, 100));
    printf("%g\n", best(batch_of_one, 100));
}
