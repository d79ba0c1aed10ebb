/* Moves an arm's hand to a goal, with the step that inverse_kinematics.py exports.
   python inverse_kinematics.py arm && cc -I arm reach.c arm/libarm.a -lm -pthread && ./a.out */

#include <stdio.h>
#include <string.h>

#include "arm.h"

int main(void) {
    const double position[3] = {0.5, 0.2, 0.7}, pointing_along_x[9] = {0, 0, 1, 0, 1, 0, -1, 0, 0};
    double angles[7] = {0.1, 0.4, 0.1, 0.8, 0.1, 0.4, 0.1}, better[7], error = 1;

    arm_set_num_threads(1); /* a control loop wants no threads and no allocation */
    for (int steps = 0; steps < 100 && error > 1e-10; steps++) {
        if (arm_step(1, angles, position, pointing_along_x, better, &error) != arm_OK) return 1;
        memcpy(angles, better, sizeof angles);
    }
    for (int joint = 0; joint < 7; joint++) printf("%.12f\n", angles[joint]);
    return error > 1e-10;
}
