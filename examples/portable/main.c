/* Runs the filter and the fit with no heap, and prints their results in millionths. */

#include <math.h>

#include "board.h"
#include "onboard/onboard.h"
#include "readings.h"

#define LARGER(a, b) ((a) > (b) ? (a) : (b))

static char scratch[LARGER(onboard_track_SCRATCH_BYTES, onboard_fit_SCRATCH_BYTES)];

static int failed(int status) {
    print(onboard_error_text(status));
    return 1;
}

int main(void) {
    float x[6] = {0}, P[6][6] = {{0}};
    for (int i = 0; i < 6; i++) P[i][i] = 10;
    start_measuring();
    for (size_t at = 0; at < sizeof positions / sizeof *positions; at += 3) {
        const int status = onboard_track_with(scratch, sizeof scratch, x, P[0], positions + at);
        if (status != onboard_OK) return failed(status);
    }
    print_stack_use("track");
    for (int i = 0; i < 6; i++) print_number(i ? " " : "state: ", lroundf(x[i] * 1e6f));
    print("\n");

    double best[3], errors[3];
    start_measuring();
    const int status = onboard_fit_with(scratch, sizeof scratch, times, decaying, best, errors);
    if (status != onboard_OK) return failed(status);
    print_stack_use("fit");
    for (int i = 0; i < 3; i++) print_number(i ? " " : "best: ", lround(best[i] * 1e6));
    for (int i = 0; i < 3; i++) print_number(i ? " " : "\nerrors: ", lround(errors[i] * 1e6));
    print("\n");
    return 0;
}
