/* longjmp out of nested and recursive calls, out of a libc callback, to an inner setjmp,
 * from a function's cold part, and by the compiler's own builtin. */
#include <setjmp.h>
#include <stdlib.h>

#include "landmark.h"

static jmp_buf outer, inner;

KEEP static void work(void) { sink++; }

KEEP static void rest(void) { sink = 1; }

KEEP static void dive(int levels, jmp_buf target) {
    if (levels == 0) longjmp(target, 1);
    if (levels > 0) dive(levels - 1, target);
    work();
}

static int compare(const void *a, const void *b) {
    dive(1, outer);
    return 0;
}

/* The jump lands in one of several live frames of this function. */
KEEP static void nest(int levels) {
    if (levels == 0) dive(2, inner);
    else if (levels != 2 || !setjmp(inner)) nest(levels - 1);
    work();
}

KEEP __attribute__((cold, noreturn)) static void give_up(void) { longjmp(inner, 1); }

KEEP static void attempt(void) {
    if (!setjmp(inner) && sink >= 0) give_up();
    rest();
}

/* With a tail call, the frame that waits in the cold part was entered as another function. */
KEEP static void relay(void) {
    sink++;
    attempt();
}

KEEP static void bail_out(void **target, int levels) {
    if (levels == 0) __builtin_longjmp(target, 1);
    if (levels > 0) bail_out(target, levels - 1);
    rest();
}

KEEP static void try_builtin(void) {
    void *target[5];
    if (!__builtin_setjmp(target)) bail_out(target, 2);
    rest();
}

int main(void) {
    for (volatile int round = 0; round < ROUNDS; round++) {
        int values[4] = {0};
        if (!setjmp(outer)) dive(round, outer);
        if (!setjmp(outer)) longjmp(outer, 1);
        if (!setjmp(outer)) qsort(values, 4, sizeof *values, compare);
        nest(4);
        attempt();
        relay();
        try_builtin();
        landmark();
    }
}
