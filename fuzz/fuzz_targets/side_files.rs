//! Snapshots, raw buffers, archives, ELF files, kernel symbols and what JIT compilers write.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| etmdecode_fuzz::Files::parse(input).exercise());
