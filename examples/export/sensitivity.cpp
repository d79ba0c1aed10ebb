// Prints how the misfit of one line changes with each of its four measurements.

#include <iomanip>
#include <iostream>
#include <vector>

#include "fitting.h"

int main() {
    const std::vector<double> a = {1, 0, 1, 1, 1, 2, 1, 3}, b = {0, 1, 4, 10};
    std::vector<double> gradient(b.size());
    if (int status = fitting_sensitivity(1, a.data(), b.data(), gradient.data())) {
        std::cerr << "sensitivity: " << fitting_error_text(status) << '\n';
        return 1;
    }
    for (double slope : gradient) std::cout << std::setprecision(17) << slope << '\n';
}
