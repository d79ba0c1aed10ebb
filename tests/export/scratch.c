/* Drives the forms of the module `kit` that take the caller's scratch memory. */

#include <assert.h>
#include <stdlib.h>

#include "kit.h"

enum { N = 1000 };

int main(void) {
    static double x[N], out[N];
    const int64_t inside = -1, outside = N;
    const size_t bytes = kit_ranked_scratch(N);
    assert(bytes >= sizeof x && bytes < 100 * sizeof x);

    /* A sanitizer sees any byte that is used beyond those, at each alignment. */
    for (int skipped = 0; skipped <= 65; skipped++) {
        char *memory = (char *)malloc(bytes + skipped);
        for (int n = 0; n < N; n++) x[n] = N - n;
        assert(kit_ranked_with(memory + skipped, bytes, N, x, &inside, out) == kit_OK);
        assert(x[0] == N && x[N - 1] == 0 && out[0] == 2 && out[N - 1] == 2 * N);
        free(memory);
    }

    char *memory = (char *)malloc(bytes);
    x[N - 1] = out[0] = 7;
    assert(kit_ranked_with(memory, bytes - 1, N, x, &inside, out) == kit_ERROR_MEMORY);
    assert(kit_ranked_with(NULL, bytes, N, x, &inside, out) == kit_ERROR_NULL);
    assert(kit_ranked_with(memory, bytes, N, NULL, &inside, out) == kit_ERROR_NULL);
    assert(kit_ranked_with(memory, bytes, -1, x, &inside, out) == kit_ERROR_SIZE);
    assert(kit_ranked_with(memory, SIZE_MAX, INT64_MAX, x, &inside, out) == kit_ERROR_SIZE);
    assert(kit_ranked_scratch(-1) == SIZE_MAX && kit_ranked_scratch(INT64_MAX) == SIZE_MAX);
    assert(kit_table_scratch(INT64_C(1) << 32, INT64_C(1) << 32) == SIZE_MAX);
    assert(out[0] == 7);
    assert(kit_ranked_with(memory, bytes, N, x, &outside, out) == kit_ERROR_INDEX);
    assert(x[N - 1] == 7);
    free(memory);
    return 0;
}
