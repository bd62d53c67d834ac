/* Recursion, tail calls, jump tables, callbacks through libc, lazily bound PLT calls, a veneer and system calls. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "landmark.h"

KEEP static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KEEP static int is_odd(int n);
KEEP static int is_even(int n) { return n == 0 ? 1 : is_odd(n - 1); }
KEEP static int is_odd(int n) { return n == 0 ? 0 : is_even(n - 1); }

KEEP static int apply(int (*function)(int), int n) { return function(n); }

KEEP static int descend(int levels) {
    sink += levels ? descend(levels - 1) : getppid();
    return sink;
}

KEEP static int choose(int n) {
    switch (n % 8) {
    case 0: return fibonacci(n % 5);
    case 1: return is_even(n);
    case 2: return is_odd(n) + 1;
    case 3: return apply(fibonacci, 4);
    case 4: return descend(3) * 2;
    case 5: return atoi("42");
    case 6: return n * 7;
    default: return apply(is_even, n);
    }
}

static int compare(const void *a, const void *b) { return choose(*(int *)a) * 0 + *(int *)a - *(int *)b; }

/* The build puts this section out of the reach of an A64 `bl`, so that the linker adds a veneer. */
__attribute__((section(".far"))) KEEP static int far_away(int n) { return fibonacci(n) + 1; }

int main(void) {
    for (int round = 0; round < ROUNDS; round++) {
        int values[12];
        char text[32];
        for (int i = 0; i < 12; i++) values[i] = (i * 7 + round) % 16;
        qsort(values, 12, sizeof *values, compare);
        snprintf(text, sizeof text, "%d\n", far_away(6) + descend(round * 10));
        sink += write(1, text, strlen(text));
        landmark();
    }
}
