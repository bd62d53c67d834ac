/* Signals at awkward places: in a system call that restarts, and before a function's first instruction. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "landmark.h"

static int channel[2];
static char page[1 << 16] __attribute__((aligned(1 << 16)));

KEEP static void work(void) { sink++; }

static void on_alarm(int number) { sink += write(channel[1], "", 1); }

static void on_fault(int number) { mprotect(page, sizeof page, PROT_READ); }

/* With -O2 its first instruction is the load. */
KEEP static int peek(const volatile char *byte) { return *byte; }

KEEP static void wait_for_byte(void) {
    char byte;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 2000}, NULL);
    sink += read(channel[0], &byte, 1);
    work();
}

int main(void) {
    sink = pipe(channel);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        wait_for_byte();
        mprotect(page, sizeof page, PROT_NONE);
        sink += peek(page);
        landmark();
    }
}
