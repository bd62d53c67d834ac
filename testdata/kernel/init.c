/* The only program of a Linux guest: it runs a workload inside the traced window, then hands the host
 * what `perf record --kcore` would have collected. */
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/if_alg.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAMED __attribute__((noipa))
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), (void)reboot(RB_POWER_OFF)))

enum { ROUNDS = 20, PAGE = 4096 };

/* Lines of "tid pid name", for the threads that end before /proc is read and for all others. */
static char threads[1 << 16], *threads_end = threads;

static void note_thread(int tid, int pid, const char *name) {
    threads_end += sprintf(threads_end, "%d %d %s\n", tid, pid, name);
}

/* The workload. */

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile int alarms, work, tids[2];

/* The plugin starts or stops its log at a block that begins with this no-op. */
NAMED static void window_edge(void) { __asm__ volatile("hint #127"); }

NAMED static void compute(int steps) {
    while (steps--) work++;
}

NAMED static void send_byte(int file) { CHECK(write(file, "x", 1) == 1); }
NAMED static void receive_byte(int file) { CHECK(read(file, (char[1]){0}, 1) == 1); }

NAMED static void use_pipe(void) {
    int ends[2];
    CHECK(!pipe(ends));
    for (int i = 0; i < ROUNDS; i++) send_byte(ends[1]), receive_byte(ends[0]);
}

/* Runs three modules, which call each other and the kernel. */
NAMED static void hash_in_module(void) {
    struct sockaddr_alg name = {.salg_family = AF_ALG, .salg_type = "hash", .salg_name = "md4"};
    int algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);
    CHECK(!bind(algorithm, (void *)&name, sizeof name));
    int hash = accept(algorithm, NULL, NULL);
    for (int i = 0; i < ROUNDS; i++) send_byte(hash), receive_byte(hash);
    CHECK(!close(hash) && !close(algorithm));
}

NAMED static void take_lock(void) { CHECK(!pthread_mutex_lock(&mutex)); }
NAMED static void release_lock(void) { CHECK(!pthread_mutex_unlock(&mutex)); }
NAMED static void nap(void) { CHECK(!usleep(300)); }

/* Sleeping with the lock held makes the other thread wait in the kernel. */
NAMED static void *contend(void *tid) {
    *(int *)tid = gettid();
    for (int i = 0; i < ROUNDS; i++) take_lock(), nap(), release_lock(), nap();
    return NULL;
}

NAMED static void fight_over_mutex(void) {
    pthread_t workers[2];
    for (int i = 0; i < 2; i++) CHECK(!pthread_create(&workers[i], NULL, contend, (void *)&tids[i]));
    for (int i = 0; i < 2; i++) CHECK(!pthread_join(workers[i], NULL));
}

NAMED static void on_alarm(int number) { compute(number), alarms++; }

NAMED static void await_alarms(void) {
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    while (alarms < 5) compute(50);
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

NAMED static int run_child(void) {
    int child = fork();
    if (!child) use_pipe(), _exit(0);
    CHECK(waitpid(child, NULL, 0) == child);
    return child;
}

/* Handing files to the host, through Arm's semihosting calls. */

static long host_call(long operation, long a, long b, long c) {
    register long x0 __asm__("x0") = operation, *x1 __asm__("x1") = (long[]){a, b, c};
    __asm__ volatile("hlt #0xf000" : "+r"(x0) : "r"(x1) : "memory");
    return x0;
}

static char buffer[48 << 20];

static void hand_over(const char *name, const void *bytes, size_t size) {
    enum { OPEN = 1, CLOSE = 2, WRITE = 5, FOR_WRITING = 5 };
    long file = host_call(OPEN, (long)name, FOR_WRITING, strlen(name));
    CHECK(file >= 0 && !host_call(WRITE, file, (long)bytes, size) && !host_call(CLOSE, file, 0, 0));
}

/* Reads a file into the buffer, as a string. */
static size_t load(const char *path) {
    FILE *file = fopen(path, "r");
    CHECK(file);
    size_t size = fread(buffer, 1, sizeof buffer - 1, file);
    fclose(file);
    buffer[size] = 0;
    return size;
}

/* Like perf, keeps two segments of /proc/kcore: the kernel's text, and the span of all modules. */
static void hand_over_kernel(void) {
    struct { Elf64_Addr start, end; } spans[2] = {{0}, {-1, 0}};
    hand_over("kallsyms", buffer, load("/proc/kallsyms"));
    spans[0].start = strtoul(strstr(buffer, " T _stext\n") - 16, NULL, 16);
    spans[0].end = strtoul(strstr(buffer, " _etext\n") - 18, NULL, 16);
    hand_over("notes", buffer, load("/sys/kernel/notes"));
    hand_over("modules", buffer, load("/proc/modules"));
    for (char *line = strtok(buffer, "\n"); line; line = strtok(NULL, "\n")) {
        Elf64_Addr size, start;
        CHECK(sscanf(line, "%*s %lu %*s %*s %*s %lx", &size, &start) == 2);
        if (start < spans[1].start) spans[1].start = start;
        if (start + size > spans[1].end) spans[1].end = start + size;
    }

    int kcore = open("/proc/kcore", O_RDONLY);
    struct { Elf64_Ehdr header; Elf64_Phdr segments[64]; } whole, *copy = memset(buffer, 0, PAGE);
    CHECK(read(kcore, &whole, sizeof whole) == sizeof whole);
    copy->header = whole.header, copy->header.e_phnum = 2;
    size_t used = PAGE;
    for (int i = 0; i < 2; i++) {
        Elf64_Addr start = spans[i].start, size = spans[i].end - start;
        Elf64_Phdr *from = whole.segments;
        while (start - from->p_vaddr >= from->p_memsz) from++;
        CHECK(pread(kcore, buffer + used, size, from->p_offset + start - from->p_vaddr) == (ssize_t)size);
        copy->segments[i] = (Elf64_Phdr){PT_LOAD, PF_R | PF_W | PF_X, used, start, 0, size, size, PAGE};
        used += size;
    }
    hand_over("kcore", buffer, used);
}

static void hand_over_processes(void) {
    glob_t found;
    CHECK(!glob("/proc/[0-9]*/comm", 0, NULL, &found));
    for (char **path = found.gl_pathv; *path; path++) {
        int pid = atoi(*path + strlen("/proc/"));
        buffer[load(*path) - 1] = 0;
        note_thread(pid, pid, buffer);
    }
    hand_over("threads", threads, threads_end - threads);
    hand_over("maps", buffer, load("/proc/self/maps"));
    hand_over("vdso", memcpy(buffer, (void *)getauxval(AT_SYSINFO_EHDR), PAGE), PAGE);
}

/* The arguments are the modules to load. */
int main(int argc, char **argv) {
    CHECK(!mount("proc", "/proc", "proc", 0, NULL) && !mount("sysfs", "/sys", "sysfs", 0, NULL));
    for (int i = 1; i < argc; i++) CHECK(!syscall(SYS_finit_module, open(argv[i], O_RDONLY), "", 0));
    /* Lets the kernel free the code that only set things up. */
    sleep(1);

    window_edge();
    use_pipe();
    hash_in_module();
    fight_over_mutex();
    await_alarms();
    int child = run_child();
    window_edge();

    note_thread(tids[0], 1, "init"), note_thread(tids[1], 1, "init"), note_thread(child, child, "init");
    hand_over_kernel();
    hand_over_processes();
    reboot(RB_POWER_OFF);
}
