/* Three fibers that take turns through swapcontext, each yielding from its own depth, and then return. */
#include <stdlib.h>
#include <ucontext.h>

#include "landmark.h"

enum { FIBERS = 3, STACK = 1 << 20 };

static ucontext_t scheduler, fibers[FIBERS];

KEEP static void work(void) { sink++; }

KEEP static void yield_from(int fiber, int levels) {
    if (levels) yield_from(fiber, levels - 1);
    else swapcontext(&fibers[fiber], &scheduler);
    work();
}

KEEP static void produce(int fiber) {
    for (int round = 1; round < ROUNDS; round++) yield_from(fiber, fiber * 2 + round % 2);
}

KEEP static void consume(int fiber) {
    for (int round = 1; round < ROUNDS; round++) {
        work();
        swapcontext(&fibers[fiber], &scheduler);
    }
}

KEEP static void resume(int fiber) {
    swapcontext(&scheduler, &fibers[fiber]);
    work();
}

int main(void) {
    for (int i = 0; i < FIBERS; i++) {
        getcontext(&fibers[i]);
        fibers[i].uc_stack = (stack_t){.ss_sp = malloc(STACK), .ss_size = STACK};
        fibers[i].uc_link = &scheduler;
        makecontext(&fibers[i], (void (*)(void))(i == 1 ? consume : produce), 1, i);
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < FIBERS; i++) resume(i);
        landmark();
    }
}
