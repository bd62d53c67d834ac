/* Forks children from inside nested calls. One execs another program, which loads at the same address. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "landmark.h"

KEEP static void work(void) { sink++; }

KEEP static pid_t spawn(int levels) {
    pid_t child = levels ? spawn(levels - 1) : fork();
    work();
    return child;
}

#ifdef VARIANT
int main(void) {
    for (int i = 0; i < 20; i++) work();
    return puts("replaced") < 0;
}
#else
int main(int argc, char **argv) {
    char other[4096];
    snprintf(other, sizeof other, "%s-variant", argv[0]);
    for (int round = 0; round < ROUNDS; round++) {
        int status = 0;
        pid_t child = round % 4 == 0 ? spawn(round / 4) : -1;
        if (child == 0) _exit(round == 4 ? execl(other, other, NULL) : 0);
        if (child > 0) waitpid(child, &status, 0);
        if (status) return 1;
        landmark();
    }
}
#endif
