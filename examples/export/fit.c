/* Fits many lines, and prints the last one's intercept, slope and misfit.
   cc -I fitting fit.c fitting/libfitting.a -lm -pthread */

#include <stdio.h>

#include "fitting.h"

enum { LINES = 10000, POINTS = 4 };

static double a[LINES][POINTS][2], b[LINES][POINTS], x[LINES][2], misfit[LINES];

int main(void) {
    for (int line = 0; line < LINES; line++) {
        for (int t = 0; t < POINTS; t++) {
            a[line][t][0] = 1;
            a[line][t][1] = t;
            b[line][t] = line + t * t;
        }
    }
    int status = fitting_fit(LINES, &a[0][0][0], &b[0][0], &x[0][0], misfit);
    if (status != fitting_OK) {
        fprintf(stderr, "fit: %s\n", fitting_error_text(status));
        return 1;
    }
    printf("%.17g %.17g %.17g\n", x[LINES - 1][0], x[LINES - 1][1], misfit[LINES - 1]);
    return 0;
}
