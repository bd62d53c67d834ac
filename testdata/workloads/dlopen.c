/* Loads two libraries in turn, so that different code runs at one address. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#include "landmark.h"

#if VARIANT == 1
KEEP static int square(int n) { return n * n; }
int plugin(int n) { return square(n) + square(n + 1); }
#elif VARIANT == 2
KEEP static int count(int n) { return n ? count(n - 1) + sink : 0; }
int plugin(int n) {
    for (int i = 0; i < 3; i++) sink += count(n);
    return sink;
}
#else
int main(int argc, char **argv) {
    void *first = NULL;
    for (int round = 0; round < ROUNDS; round++) {
        char path[4096];
        snprintf(path, sizeof path, "%s-%d.so", argv[0], 1 + round % 2);
        void *library = dlopen(path, RTLD_LAZY);
        Dl_info info;
        int (*plugin)(int) = library ? (int (*)(int))dlsym(library, "plugin") : NULL;
        if (!plugin || !dladdr(plugin, &info)) return 1;
        if (round == 0) first = info.dli_fbase;
        if (info.dli_fbase != first) return 2;
        sink += plugin(round);
        dlclose(library);
        landmark();
    }
}
#endif
