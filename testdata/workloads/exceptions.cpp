// C++ exceptions with cleanups, rethrow, and a handler in one of several frames of a recursive function.
#include <stdexcept>

#include "landmark.h"

KEEP static void work() { sink = sink + 1; }

struct Guard {
    KEEP ~Guard() { work(); }
};

KEEP static void fail(int levels) {
    Guard guard;
    if (levels == 0) throw std::runtime_error("failed");
    if (levels > 0) fail(levels - 1);
    work();
}

KEEP static void rethrow() {
    try {
        fail(1);
    } catch (const std::logic_error &) {
        sink = -1;
    } catch (...) {
        work();
        throw;
    }
}

// Only the middle frame calls from inside the try block.
KEEP static void search(int levels) {
    if (levels == 0) {
        fail(0);
    } else if (levels == 2) {
        try {
            search(levels - 1);
        } catch (const std::exception &) {
            work();
        }
    } else {
        search(levels - 1);
    }
    work();
}

int main() {
    for (int round = 0; round < ROUNDS; round++) {
        try {
            if (round % 3 == 0) fail(round / 3);
            if (round % 3 == 1) rethrow();
            if (round % 3 == 2) search(4);
        } catch (const std::runtime_error &) {
            work();
        }
        landmark();
    }
}
