//! Runs Intel's libipt, which the PT decoder is checked and timed against. It needs Debian's `libipt-dev`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use capture::{Capture, Change};

use crate::peers;

/// libipt, with one stream of trace and its code.
#[derive(Debug)]
pub struct Libipt {
    program: PathBuf,
    trace: PathBuf,
    sections: Vec<OsString>,
}

impl Libipt {
    /// Builds the driver in `folder`, to decode the raw packets in the file `trace`.
    pub fn new(trace: &Path, folder: &Path) -> io::Result<Self> {
        let (source, program) =
            (peers::repository().join("testdata/libipt/decode.c"), folder.join("libipt-decode"));
        if !program.exists() {
            peers::run(Command::new("cc").arg("-O2").arg(source).arg("-o").arg(&program).arg("-lipt"))?;
        }
        Ok(Self { program, trace: trace.into(), sections: Vec::new() })
    }

    /// The same for the simulated capture in `simulated`, whose queues are decoded one after another.
    /// It must be of the user code of one program.
    pub fn of_capture(simulated: &Path, folder: &Path) -> io::Result<Self> {
        let capture = Capture::open(simulated.join("perf.data")).map_err(io::Error::other)?;
        let mut libipt = Self::new(&folder.join("libipt-trace.pt"), folder)?;
        let mut trace = File::create(&libipt.trace)?;
        for buffer in capture.queues.iter().flat_map(|queue| &queue.buffers) {
            trace.write_all(&buffer.load().map_err(io::Error::other)?)?;
        }
        for (_, change) in &capture.sideband.records {
            let Change::Map(map) = change else { continue };
            let file = simulated.join("symfs").join(map.path.trim_start_matches('/'));
            if map.executable && file.is_file() {
                libipt.add_code(&file, map.offset, map.len, map.start);
            }
        }
        Ok(libipt)
    }

    /// Puts `size` bytes from `offset` in `file` at `address`.
    pub fn add_code(&mut self, file: &Path, offset: u64, size: u64, address: u64) {
        self.sections.push(file.into());
        self.sections.extend([offset, size, address].map(|number| number.to_string().into()));
    }

    /// A command that runs the block decoder with its section cache on, and prints the number of instructions.
    pub fn count(&self) -> Command {
        self.command("count")
    }

    /// A command that prints the address of each instruction, in hexadecimal.
    pub fn list(&self) -> Command {
        self.command("list")
    }

    /// The trace, and then the file, offset, size and address of each piece of code.
    pub fn arguments(&self) -> impl Iterator<Item = &OsStr> {
        [self.trace.as_os_str()].into_iter().chain(self.sections.iter().map(OsString::as_os_str))
    }

    fn command(&self, mode: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg(mode).args(self.arguments());
        command
    }
}
