//! Captures of a real Linux kernel, from a run of `testdata/kernel/init.c` under qemu-system.

mod guest;
mod replay;
mod stack;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use capture::{Cpu, Tid};

use crate::output::Output;
use crate::qemu::log::{Log, read_blocks};
use crate::{Arch, Mode, Truth};
use guest::Guest;
use replay::Replay;

/// How the machine is traced. The number of CPUs is the one that it is booted with.
const MODE: &str = "--per-cpu --cpus 2 --kernel --trace-ids global";

/// What a run of the guest left behind.
#[derive(Clone, Debug, clap::Args)]
pub struct LinuxRun {
    /// The folder with the plugin's log, the files that the guest handed over, and its `initramfs` folder.
    #[arg(long)]
    pub logs: PathBuf,
}

/// The ID under which the truth of a [`LinuxRun`] keeps a CPU's idle task.
pub fn idle_thread(cpu: Cpu) -> Tid {
    Tid(1_000_000 + cpu.0 as i32)
}

impl LinuxRun {
    /// Makes `folder` a directory like that of `perf record -a --kcore`, with a symfs inside.
    pub fn record(&self, folder: &Path) -> io::Result<Truth> {
        let mode = Mode::new(MODE);
        let guest = Guest::read(&self.logs)?;
        let mut output = Output::create(folder, Arch::Aarch64, &mode, None)?;
        guest.describe(&mut output)?;
        let blocks = read_blocks(Arch::Aarch64, &self.logs.join("blocks"))?;
        let truth = Replay::new(&mode, &guest, &mut output).run(Log::open(&self.logs.join("0"))?, &blocks)?;
        output.finish()?;

        fs::rename(folder.join("perf.data"), folder.join("data"))?;
        fs::create_dir_all(folder.join("kcore_dir"))?;
        for name in ["kcore", "kallsyms", "modules"] {
            fs::copy(self.logs.join(name), folder.join("kcore_dir").join(name))?;
        }
        Ok(truth)
    }
}
