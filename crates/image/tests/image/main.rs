//! Tests of the `image` crate through its public interface.

mod captures;
mod damage;
mod elf_writer;
mod finding;
mod firmware;
mod history;
mod jit;
mod kernel;
mod scene;
mod toolchain;
