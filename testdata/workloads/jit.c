/* Calls into generated code, which has no image, and from it back into the program. */
#include <string.h>
#include <sys/mman.h>

#include "landmark.h"

/* Calls its argument unless that is null. */
#ifdef __aarch64__
/* cbz x0, 1f; stp x29, x30, [sp, #-16]!; blr x0; ldp x29, x30, [sp], #16; 1: ret */
static const unsigned code[] = {0xb4000080, 0xa9bf7bfd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#else
/* test %rdi, %rdi; je 1f; push %rax; call *%rdi; pop %rax; 1: ret */
static const unsigned char code[] = {0x48, 0x85, 0xff, 0x74, 0x04, 0x50, 0xff, 0xd7, 0x58, 0xc3};
#endif

static void (*generated)(void (*)(void));

KEEP static void work(void) { sink++; }

KEEP static void callback(void) {
    work();
    sink++;
}

KEEP static void enter(void (*argument)(void)) {
    generated(argument);
    work();
    sink++;
}

int main(void) {
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(page, page + sizeof code);
    generated = (void (*)(void (*)(void)))page;
    for (int round = 0; round < ROUNDS; round++) {
        enter(NULL);
        enter(callback);
        landmark();
    }
}
