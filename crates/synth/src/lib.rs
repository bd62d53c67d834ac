//! Turns a hardware-trace capture into samples, call stacks and call/return pairs.
