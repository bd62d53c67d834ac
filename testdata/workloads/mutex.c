/* Four threads fight over a mutex, which they take in `deposit` and `withdraw`. */
#include <pthread.h>
#include <sched.h>

#include "landmark.h"

enum { THREADS = 4 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t start;
static long balance;

/* Yielding with the lock held makes the others wait for it, however few CPUs there are. */
KEEP static void update(long amount) {
    for (int i = 0; i < 50; i++) sink++;
    sched_yield();
    balance += amount;
}

KEEP static void deposit(void) {
    pthread_mutex_lock(&lock);
    update(1);
    pthread_mutex_unlock(&lock);
}

KEEP static void withdraw(void) {
    pthread_mutex_lock(&lock);
    update(-1);
    pthread_mutex_unlock(&lock);
}

KEEP static void *saver(void *unused) {
    pthread_barrier_wait(&start);
    for (int i = 0; i < 5 * ROUNDS; i++) deposit();
    return NULL;
}

KEEP static void *spender(void *unused) {
    pthread_barrier_wait(&start);
    for (int i = 0; i < 5 * ROUNDS; i++) withdraw();
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&start, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, i % 2 ? spender : saver, NULL);
    pthread_mutex_lock(&lock);
    pthread_barrier_wait(&start);
    for (int round = 0; round < ROUNDS; round++) {
        update(0);
        landmark();
    }
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    return balance != 0;
}
