/* A TCG plugin for QEMU 7.2 that logs what a program executes, or a whole aarch64 machine on one host thread.
 *
 * Arguments: folder=DIR, where the logs go and where this plugin lies as plugin.so; root=DIR, QEMU's -L;
 * limit=N, the number of blocks after which every process ends.
 *
 * DIR/blocks describes each translated block, and DIR/TID is the log of one thread, or DIR/0 that of a
 * machine. Both are made of 32-bit words; simulator/src/qemu/log.rs reads them and describes the records.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The few parts of QEMU's plugin interface that are used. */
typedef uint64_t u64;
typedef uint32_t u32;
void qemu_plugin_register_vcpu_tb_trans_cb(u64 id, void (*)(u64, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(
    u64 id, void (*)(u64, unsigned, int64_t, u64, u64, u64, u64, u64, u64, u64, u64));
void qemu_plugin_register_vcpu_syscall_ret_cb(u64 id, void (*)(u64, unsigned, int64_t, int64_t));
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
const void *qemu_plugin_insn_data(const void *instruction);
size_t qemu_plugin_insn_size(const void *instruction);
u64 qemu_plugin_insn_vaddr(const void *instruction);
void *qemu_plugin_insn_haddr(const void *instruction);
u64 qemu_plugin_start_code(void);
u64 qemu_plugin_end_code(void);
int qemu_plugin_version = 1;

/* This interface cannot read guest registers, but generated code keeps their address in a host register,
 * which the build reserves. Every system call checks that they are where `struct guest` says. */
#if defined(__x86_64__)
register u64 *cpu_state __asm__("rbp");
#elif defined(__aarch64__)
register u64 *cpu_state __asm__("x19");
#endif

static const struct guest {
    int sp, argument0, argument1; /* indices into the CPU state */
    int saved_sp, saved_pc;       /* indices into a signal frame */
    int mmap, mprotect, clone, fork, vfork, execve, futex, wait4, exit, exit_group, sigaction;
} aarch64 = {39, 8, 9, 70, 71, 222, 226, 220, -1, -1, 221, 98, 260, 93, 94, 134},
  x86_64 = {4, 7, 6, 21, 22, 9, 10, 56, 57, 58, 59, 202, 61, 60, 231, 13}, *guest;

enum { MOVE_SP = 1u << 30, RECORD = 2u << 30 };
enum { SET_SP, SYSCALL, AWAIT, SPAWN, MAP, EXEC, SIGNAL, CPU };
enum { CAPACITY = 1 << 16, LARGEST_RECORD = 2048, SMALLEST_SIGNAL_FRAME = 512 };

struct block {
    u64 address;
    u32 number;
    u32 first, last; /* instructions, of a machine only */
};

static __thread struct thread {
    u64 sp, arguments[3], executed;
    u64 *registers;
    u32 used, words[CAPACITY];
} *thread;

/* Counters that all processes share. */
static struct {
    u64 executed;
    u32 blocks, tickets;
} *shared;

static const char *folder, *root;
static u64 limit, handlers[65];
static char *memory; /* where guest address 0 is */
static int started, has_handlers, is_machine;

__attribute__((noreturn)) static void fail(const char *what) {
    fprintf(stderr, "simulator plugin: %s\n", what);
    _exit(125);
}

/* Opens the file anew each time, because the guest may close any descriptor. */
static void append(const char *name, const void *data, size_t size) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (file < 0 || write(file, data, size) != (ssize_t)size) fail("cannot write the log");
    close(file);
}

static void flush(void) {
    char name[16];
    snprintf(name, sizeof name, "%d", is_machine ? 0 : gettid());
    append(name, thread->words, thread->used * 4);
    if (__atomic_add_fetch(&shared->executed, thread->executed, __ATOMIC_RELAXED) > limit) _exit(0);
    thread->used = thread->executed = 0;
}

static void record(u32 kind, u64 a, u64 b, u64 c, const char *text) {
    if (thread->used > CAPACITY - LARGEST_RECORD) flush();
    u32 length = strlen(text), *words = thread->words + thread->used;
    words[0] = RECORD | length << 8 | kind;
    memcpy(words + 1, (u64[]){a, b, c}, 24);
    memcpy(words + 7, text, length);
    thread->used += 7 + (length + 3) / 4;
}

/* Tickets give an order to the system calls through which threads depend on each other. 0 is none. */
static u32 ticket(int call) {
    int ordered = call == guest->mmap || call == guest->mprotect || call == guest->futex ||
                  call == guest->wait4 || call == guest->exit || call == guest->exit_group;
    return ordered ? __atomic_add_fetch(&shared->tickets, 1, __ATOMIC_SEQ_CST) : 0;
}

/* Logs the mapping at `address`, all of it if `size` is 0. Address 0 stands for QEMU's page of A64 code
 * that returns from signal handlers. */
static void record_map(u64 address, u64 size) {
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps) fail("cannot read /proc/self/maps");
    for (char line[4400]; fgets(line, sizeof line, maps);) {
        u64 start, end, offset;
        char access[5], path[4096] = "";
        sscanf(line, "%lx-%lx %4s %lx %*s %*s %4095[^\n]", &start, &end, access, &offset, path);
        start -= (u64)memory, end -= (u64)memory;
        if (!address && !*path && !strcmp(access, "r--p") && *(u32 *)(memory + start) == 0xd2801168)
            record(MAP, start, 4096, 0, "sigreturn");
        else if (start <= address && address < end && size)
            record(MAP, address, (size + 4095) & -4096, offset + address - start, path);
        else if (start <= address && address < end)
            record(MAP, start, end - start, offset, path);
    }
    fclose(maps);
}

static void start_program(u64 entry) {
    record(EXEC, 0, 0, 0, "");
    record_map(qemu_plugin_start_code(), 0);
    record_map(qemu_plugin_end_code() - 1, 0);
    record_map(entry, 0);
    started = 1;
}

/* Tells a signal from a call of the same function by the code that it returns to. */
static void record_if_signal(u64 address, u64 *registers) {
    u64 number = registers[guest->argument0], *frame = (u64 *)(memory + registers[guest->sp]);
    if (number > 64 || handlers[number] != address) return;
    int delivered = guest == &aarch64 ? *(u32 *)(memory + registers[38]) == 0xd2801168
                                      : !memcmp(memory + frame[0], "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9);
    int fault = number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL;
    if (delivered) record(SIGNAL, frame[guest->saved_pc], frame[guest->saved_sp], fault, "");
}

static void log_block(struct block *block, u64 sp) {
    if (thread->used > CAPACITY - LARGEST_RECORD) flush();
    int64_t moved = sp - thread->sp;
    if (labs(moved) >= 1 << 29)
        record(SET_SP, sp, 0, 0, "");
    else if (moved)
        thread->words[thread->used++] = MOVE_SP | (moved & (MOVE_SP - 1));
    thread->sp = sp;
    thread->words[thread->used++] = block->number;
    thread->executed++;
}

static void on_block(unsigned cpu, void *data) {
    struct block *block = data;
    u64 *registers = cpu_state, sp = registers[guest->sp];
    if (!thread) {
        if (!(thread = calloc(1, sizeof *thread))) fail("out of memory");
        if (!started) start_program(block->address);
    }
    thread->registers = registers;
    if (labs((int64_t)(sp - thread->sp)) >= SMALLEST_SIGNAL_FRAME) record_if_signal(block->address, registers);
    log_block(block, sp);
}

/* Logs a machine from one block that starts with `hint #127` to the next. A CPU record comes before a block
 * if the CPU or its context ID is another, and before each block that is aligned like an exception vector. */
static void on_machine_block(unsigned cpu, void *data) {
    enum { WINDOW_EDGE = 0xd5032fff, WRITE_CONTEXTIDR = 0xd518d020, ELR_EL1 = 73, SP_EL0 = 76, CPUS = 8 };
    static u32 last[CPUS], context[CPUS];
    static u64 logged = -1;
    struct block *block = data;
    u64 *registers = cpu_state;
    if (cpu >= CPUS) fail("too many CPUs");
    /* QEMU ends a block at a write to a system register, so the value is still in its source. */
    if ((last[cpu] & -32) == WRITE_CONTEXTIDR) context[cpu] = registers[guest->argument0 + last[cpu] % 32];
    last[cpu] = block->last;
    if (block->first == WINDOW_EDGE && thread) {
        flush();
        free(thread);
        thread = NULL;
    } else if (block->first == WINDOW_EDGE && !(thread = calloc(1, sizeof *thread))) {
        fail("out of memory");
    }
    if (!thread) return;
    u64 identity = (u64)cpu << 32 | context[cpu];
    if (identity != logged || block->address % 0x80 == 0)
        record(CPU, logged = identity, registers[ELR_EL1], registers[SP_EL0], "");
    log_block(block, registers[guest->sp]);
}

static void on_translation(u64 id, void *translation) {
    size_t count = qemu_plugin_tb_n_insns(translation);
    void *first = qemu_plugin_tb_get_insn(translation, 0), *last = qemu_plugin_tb_get_insn(translation, count - 1);
    struct block *block = malloc(sizeof *block);
    if (!block) fail("out of memory");
    *block = (struct block){qemu_plugin_insn_vaddr(first), __atomic_fetch_add(&shared->blocks, 1, __ATOMIC_RELAXED)};
    if (!started) memory = (char *)qemu_plugin_insn_haddr(first) - block->address;
    struct {
        u64 address;
        u32 number;
        uint16_t last_offset, count;
        uint8_t first_size, last_size, last[22];
    } description = {block->address, block->number, qemu_plugin_insn_vaddr(last) - block->address, count,
                     qemu_plugin_insn_size(first), qemu_plugin_insn_size(last)};
    memcpy(description.last, qemu_plugin_insn_data(last), description.last_size);
    append("blocks", &description, sizeof description);
    if (is_machine) memcpy(&block->first, qemu_plugin_insn_data(first), 4), memcpy(&block->last, description.last, 4);
    qemu_plugin_register_vcpu_tb_exec_cb(translation, is_machine ? on_machine_block : on_block, 0, block);
}

/* QEMU would run the new program natively, so start it under QEMU and this plugin instead. */
static void follow_exec(char *path, u64 *arguments, u64 *environment) {
    char magic[4] = "", plugin[8400];
    int file = open(path, O_RDONLY), is_elf = read(file, magic, 4) == 4 && !memcmp(magic, "\177ELF", 4);
    close(file);
    if (!is_elf || !arguments[0]) return;
    size_t count = 0, variables = 0;
    while (arguments[count]) count++;
    while (environment[variables]) variables++;
    char **argv = calloc(count + 8, sizeof *argv), **envp = calloc(variables + 1, sizeof *envp);
    if (!argv || !envp) fail("out of memory");
    snprintf(plugin, sizeof plugin, "%s/plugin.so,folder=%s,root=%s,limit=%lu", folder, folder, root, limit);
    memcpy(argv, (const char *[]){"qemu", "-plugin", plugin, "-L", root, "-0", memory + arguments[0], path}, 64);
    for (size_t i = 1; i <= count; i++) argv[7 + i] = arguments[i] ? memory + arguments[i] : NULL;
    for (size_t i = 0; i <= variables; i++) envp[i] = environment[i] ? memory + environment[i] : NULL;
    execve("/proc/self/exe", argv, envp);
    fail("cannot start QEMU again for execve");
}

static void on_syscall(u64 id, unsigned cpu, int64_t call, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h) {
    if (thread->registers[guest->argument0] != a || thread->registers[guest->argument1] != b)
        fail("this QEMU keeps its registers elsewhere; use version 7.2");
    memcpy(thread->arguments, (u64[]){a, b, c}, 24);
    record(SYSCALL, ticket(call), call == guest->futex, 0, "");
    flush(); /* The call may never return, and a forked child must start with an empty log. */
    if (call == guest->execve && c) follow_exec(memory + a, (u64 *)(memory + b), (u64 *)(memory + c));
}

static void on_syscall_return(u64 id, unsigned cpu, int64_t call, int64_t result) {
    u64 *arguments = thread->arguments;
    int cloned = call == guest->clone, spawned = cloned || call == guest->fork || call == guest->vfork;
    if (spawned && result == 0) thread->sp = 0;
    if (spawned && result > 0) record(SPAWN, result, cloned && arguments[0] & 0x10000, cloned && arguments[1], "");
    u32 number = ticket(call);
    if (number) record(AWAIT, number, 0, 0, "");
    if (result < 0) return;
    if (call == guest->sigaction && arguments[1]) {
        if (guest == &aarch64 && !has_handlers++) record_map(0, 0);
        handlers[arguments[0]] = *(u64 *)(memory + arguments[1]);
    }
    if ((call == guest->mmap || call == guest->mprotect) && arguments[2] & PROT_EXEC)
        record_map(call == guest->mmap ? (u64)result : arguments[0], arguments[1]);
}

/* The start of QEMU's description of itself. */
struct qemu {
    const char *architecture;
    int versions[2];
    _Bool is_machine;
};

int qemu_plugin_install(u64 id, const struct qemu *qemu, int argc, char **argv) {
    guest = strcmp(qemu->architecture, "aarch64") ? &x86_64 : &aarch64;
    is_machine = qemu->is_machine;
    for (int i = 0; i < argc; i++) {
        if (!strncmp(argv[i], "folder=", 7)) folder = strdup(argv[i] + 7);
        if (!strncmp(argv[i], "root=", 5)) root = strdup(argv[i] + 5);
        if (!strncmp(argv[i], "limit=", 6)) limit = strtoull(argv[i] + 6, NULL, 10);
    }
    if (!folder || !root || !limit) fail("needs folder=, root= and limit=");
    char path[4096];
    snprintf(path, sizeof path, "%s/counters", folder);
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof *shared)) fail("cannot create the counters");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) fail("cannot map the counters");
    close(file);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
    qemu_plugin_register_vcpu_syscall_ret_cb(id, on_syscall_return);
    return 0;
}
