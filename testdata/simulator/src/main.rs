//! `simulate`: writes a capture of a program, with its truth.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Parser;
use simulator::{Arch, Execution, Mode, Qemu, Random};

/// No encoding fits this many blocks of a real program in a byte.
const BLOCKS_PER_BYTE: u64 = 8;

/// Writes perf.data, symfs and truth.txt for a program that runs under qemu-user, or a random one.
///
/// aarch64 code is traced as ETM, and x86-64 code as Intel PT.
#[derive(Parser)]
#[command(name = "simulate", no_binary_name = false)]
struct Arguments {
    /// The folder to write to.
    #[arg(short, long)]
    output: PathBuf,
    /// Traces a random program, which --seed decides.
    #[arg(long, value_name = "ARCH", group = "source")]
    random: Option<Arch>,
    /// How many threads the random program has.
    #[arg(long, default_value_t = 1)]
    threads: u16,
    /// How many blocks each of its threads runs.
    #[arg(long, default_value_t = 20_000)]
    blocks: u64,
    /// A folder that stands for / in the recorded paths of the files below it.
    #[arg(long)]
    root: Option<PathBuf>,
    /// Scores the `script` command of this perf or etmdecode on the capture.
    #[arg(long, value_name = "DECODER", conflicts_with = "no_truth")]
    score: Vec<PathBuf>,
    #[command(flatten)]
    mode: Mode,
    /// The ELF program to trace, and its arguments.
    #[arg(last = true, group = "source")]
    program: Vec<OsString>,
}

impl Arguments {
    fn execution(&self) -> io::Result<Execution> {
        if let Some(arch) = self.random {
            let Self { threads, blocks, .. } = *self;
            return Ok(
                Random { threads, blocks, extensions: true, ..Random::new(arch, self.mode.seed) }.execution()
            );
        }
        let Some((program, arguments)) = self.program.split_first() else {
            return Err(io::Error::other("nothing to trace: give --random or `-- PROGRAM ARGUMENTS`"));
        };
        let block_limit = self
            .mode
            .limit
            .map(|bytes| bytes.saturating_mul(BLOCKS_PER_BYTE).saturating_add(self.mode.skip).max(1));
        let qemu = Qemu {
            program: program.into(),
            arguments: arguments.into(),
            root: self.root.clone(),
            block_limit,
        };
        let (execution, status) = qemu.run()?;
        if !status.success() {
            eprintln!("simulate: {program:?} ended with {status}");
        }
        Ok(execution)
    }

    fn run(&self) -> io::Result<()> {
        let simulation = self.execution()?.record(&self.mode, &self.output)?;
        eprintln!("simulate: {} bytes of trace in {:?}", simulation.trace_bytes, simulation.perf_data());
        if !self.mode.no_truth {
            simulation.truth.write(BufWriter::new(File::create(self.output.join("truth.txt"))?))?;
        }
        for decoder in &self.score {
            println!("{}: {}", decoder.display(), simulation.score(Command::new(decoder)));
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    Arguments::parse().run().map_or_else(
        |error| {
            eprintln!("simulate: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
