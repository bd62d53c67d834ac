/* An ifunc, vfork, and then exec from inside nested calls, of a program that loads at another address. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "landmark.h"

KEEP static void work(void) { sink++; }

#ifdef VARIANT
int main(void) {
    for (int round = 0; round < ROUNDS; round++) {
        work();
        landmark();
    }
}
#else
static void (*choose(void))(void) { return work; }
static void chosen(void) __attribute__((ifunc("choose")));

KEEP static void borrow_stack(void) {
    pid_t child = vfork();
    if (child == 0) _exit(0);
    waitpid(child, NULL, 0);
}

KEEP static void replace(const char *program, int levels) {
    if (levels) replace(program, levels - 1);
    else execl(program, program, NULL);
    work();
}

int main(int argc, char **argv) {
    char other[4096];
    snprintf(other, sizeof other, "%s-variant", argv[0]);
    chosen();
    borrow_stack();
    replace(other, 3);
    return 1;
}
#endif
