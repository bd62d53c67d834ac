//! Raw traces that tests write packet by packet, with the code that they ran.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::run::{Outcome, command, outcome, squeeze};

/// Where the code is.
pub const BASE: u64 = 0x1000;

pub const TIP: u8 = 0x0d;
pub const PGE: u8 = 0x11;
pub const PGD: u8 = 0x01;
pub const FUP: u8 = 0x1d;
pub const OVF: &[u8] = &[0x02, 0xf3];
pub const MODE_64: &[u8] = &[0x99, 0x01];
pub const MODE_32: &[u8] = &[0x99, 0x02];

#[derive(Clone, Default)]
pub struct Trace(pub Vec<u8>);

impl Trace {
    /// A sync point, and tracing that starts in 64-bit code at `address`.
    pub fn from(address: u64) -> Self {
        Self::default().psb(&Self::default()).bytes(MODE_64).ip(PGE, address)
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub fn psb(self, status: &Self) -> Self {
        self.bytes(&[0x02, 0x82].repeat(8)).bytes(&status.0).bytes(&[0x02, 0x23])
    }

    /// A sync point while the code at `address` runs.
    pub fn psb_at(self, address: u64) -> Self {
        self.psb(&Self::default().bytes(MODE_64).ip(FUP, address))
    }

    /// A packet with a whole address.
    pub fn ip(self, header: u8, address: u64) -> Self {
        self.bytes(&[header | 3 << 5]).bytes(&address.to_le_bytes()[..6])
    }

    /// A TIP.PGD with no address.
    pub fn off(self) -> Self {
        self.bytes(&[PGD])
    }

    /// A short or long TNT packet, from `T` and `N`.
    pub fn tnt(self, outcomes: &str) -> Self {
        let bits = outcomes.bytes().fold(1u64, |bits, outcome| bits << 1 | u64::from(outcome == b'T'));
        match bits {
            ..0x80 => self.bytes(&[(bits as u8) << 1]),
            _ => self.bytes(&[0x02, 0xa3]).bytes(&bits.to_le_bytes()[..6]),
        }
    }

    /// Writes the trace, and `code` for [`BASE`].
    pub fn with(&self, code: &[u8]) -> Files {
        let files = Files(tempfile::tempdir().unwrap());
        std::fs::write(files.trace(), &self.0).unwrap();
        std::fs::write(files.code(), code).unwrap();
        files
    }
}

pub struct Files(pub TempDir);

impl Files {
    pub fn trace(&self) -> PathBuf {
        self.0.path().join("trace.pt")
    }

    pub fn code(&self) -> PathBuf {
        self.0.path().join("code.bin")
    }

    pub fn run(&self, line: &str) -> Outcome {
        let code = format!("--bin={}@{BASE:#x}", self.code().display());
        outcome(command(self.trace(), line).args(["--core", "intel-pt", &code]))
    }

    /// The lines that `line` prints, with single spaces.
    pub fn lines(&self, line: &str) -> Vec<String> {
        let Outcome { success, stdout, stderr } = self.run(line);
        assert!(success, "{stderr}");
        stdout.lines().map(squeeze).collect()
    }

    /// Branches as `FLAGS FROM => TO`, and errors as `ADDRESS code N: CAUSE`.
    pub fn branches(&self) -> Vec<String> {
        let lines = self.lines("script --itrace=be -F flags,ip,addr");
        lines.iter().map(|line| line.split_once(" ip ").map_or(&**line, |(_, error)| error).into()).collect()
    }
}
