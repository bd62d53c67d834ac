/* Fibers with a switch of their own, whose name says nothing. The scheduler and the fibers all switch
 * through one call site, from different depths. One more fiber runs on setjmp and longjmp. */
#include <setjmp.h>
#include <stdlib.h>

#include "landmark.h"

enum { FIBERS = 4, STACK = 1 << 20 };

/* Saves the registers on this stack and its pointer in `*from`, and does the reverse with `to`. */
void hop(void **from, void *to);
#ifdef __aarch64__
enum { SAVED = 12, RETURN_SLOT = 11 };
#define HOP                                                                                          \
    "sub sp, sp, #96; stp x19, x20, [sp]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32];"         \
    "stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80];"                     \
    "mov x2, sp; str x2, [x0]; mov sp, x1;"                                                          \
    "ldp x19, x20, [sp]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]; ldp x25, x26, [sp, #48];" \
    "ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]; add sp, sp, #96; ret"
#else
enum { SAVED = 8, RETURN_SLOT = 6 };
#define HOP                                                                                      \
    "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi);"        \
    "mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret"
#endif
__asm__(".pushsection .text; .p2align 4; .type hop, %function; hop: " HOP "; .size hop, . - hop; .popsection");

static void *scheduler, *fibers[FIBERS + 1];
static int current;
static jmp_buf in_scheduler, in_fiber;

KEEP static void work(void) { sink++; }

KEEP static void transfer(void **from, void *to) {
    hop(from, to);
    sink++;
}

KEEP static void yield_from(int fiber, int levels) {
    if (levels) yield_from(fiber, levels - 1);
    else transfer(&fibers[fiber], scheduler);
    work();
    sink++;
}

static void produce(void) {
    for (int fiber = current, round = 0;; round++) yield_from(fiber, fiber * 2 + round % 3);
}

KEEP static void jump_over(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
    work();
    sink++;
}

KEEP static void jump_from(int levels) {
    if (levels) jump_from(levels - 1);
    else jump_over(in_fiber, in_scheduler);
    sink++;
}

static void consume(void) {
    for (int round = 0;; round++) jump_from(round % 4);
}

KEEP static void start_consumer(void) {
    if (!_setjmp(in_scheduler)) transfer(&scheduler, fibers[FIBERS]);
}

int main(void) {
    for (int i = 0; i <= FIBERS; i++) {
        void **saved = (void **)((char *)calloc(1, STACK) + STACK) - SAVED;
        saved[RETURN_SLOT] = i < FIBERS ? produce : consume;
        fibers[i] = saved;
    }
    start_consumer();
    for (int round = 0; round < ROUNDS; round++) {
        for (current = 0; current < FIBERS; current++) transfer(&scheduler, fibers[current]);
        jump_over(in_scheduler, in_fiber);
        landmark();
    }
}
