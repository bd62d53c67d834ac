/* What all workloads share. */
#pragma once

#define KEEP __attribute__((noipa))
#define ROUNDS 10

static volatile int sink;

/* main calls this once a round, so all its calls are at one depth, whatever happened in between. */
#ifdef __cplusplus
extern "C"
#endif
KEEP void landmark(void) { sink = 0; }
