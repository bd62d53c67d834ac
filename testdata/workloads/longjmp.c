/* longjmp out of nested and recursive calls, out of a libc callback, and to an inner setjmp. */
#include <setjmp.h>
#include <stdlib.h>

#include "landmark.h"

static jmp_buf outer, inner;

KEEP static void work(void) { sink++; }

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

int main(void) {
    for (volatile int round = 0; round < ROUNDS; round++) {
        int values[4] = {0};
        if (!setjmp(outer)) dive(round, outer);
        if (!setjmp(outer)) longjmp(outer, 1);
        if (!setjmp(outer)) qsort(values, 4, sizeof *values, compare);
        nest(4);
        landmark();
    }
}
