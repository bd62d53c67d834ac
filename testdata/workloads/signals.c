/* Signal handlers: raised, nested, asynchronous, on an alternate stack, and left by siglongjmp after a fault. */
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#include "landmark.h"

static sigjmp_buf recovery;
static volatile sig_atomic_t rang;
static int *volatile nowhere;

/* Slow instructions keep the trace short while the timer runs. */
KEEP static void work(void) {
    static volatile long double x = 3;
    x = x / 7 + 3;
}

static void on_inner(int number) { work(); }

static void on_outer(int number) {
    raise(SIGUSR2);
    work();
}

static void on_alarm(int number) {
    work();
    rang = 1;
}

static void on_fault(int number) {
    work();
    siglongjmp(recovery, 1);
}

KEEP static void crash(int levels) {
    if (levels) crash(levels - 1);
    sink += *nowhere;
}

KEEP static void wait_for_alarm(void) {
    rang = 0;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100}, NULL);
    while (!rang) work();
}

static void handle(int number, void (*handler)(int), int flags) {
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
}

int main(void) {
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20}, NULL);
    handle(SIGUSR1, on_outer, 0);
    handle(SIGUSR2, on_inner, SA_ONSTACK);
    handle(SIGALRM, on_alarm, 0);
    handle(SIGSEGV, on_fault, SA_ONSTACK);
    for (volatile int round = 0; round < ROUNDS; round++) {
        raise(SIGUSR1);
        wait_for_alarm();
        if (!sigsetjmp(recovery, 1)) crash(round % 3);
        landmark();
    }
}
