//! Builds the programs in `testdata/workloads` and runs them under QEMU.

use std::fmt;
use std::io;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::{Arch, Execution, Qemu, peers};

/// Where captures say that the workloads are.
const INSTALLED: &str = "opt/app";

/// One of our programs, and how it is built.
///
/// All but the demo call `landmark` ten times from `main`, have no frame pointers, and bind lazily.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// One of [`Workload::NAMES`], or `demo`.
    pub name: &'static str,
    /// The instruction set.
    pub arch: Arch,
    /// Whether it is built with `-O2` rather than `-O0`.
    pub optimised: bool,
    /// Whether it has no symbol table.
    pub stripped: bool,
    /// Whether it is linked statically, so that stripping also takes the names of libc's functions.
    pub is_static: bool,
}

impl Workload {
    /// Each source says what it covers. `retpolines` is `calls` with retpolines and return thunks, for x86 only.
    pub const NAMES: [&str; 14] = [
        "calls",
        "longjmp",
        "exceptions",
        "panics",
        "signals",
        "restarts",
        "fibers",
        "coroutines",
        "jit",
        "mutex",
        "processes",
        "exec",
        "dlopen",
        "retpolines",
    ];

    /// The workload with `-O2` and its symbols.
    pub fn new(name: &'static str, arch: Arch) -> Self {
        Self { name, arch, optimised: true, stripped: false, is_static: false }
    }

    /// Every workload of an architecture, with `-O2` and its symbols.
    pub fn all(arch: Arch) -> impl Iterator<Item = Self> {
        let names = Self::NAMES.into_iter().filter(move |&name| name != "retpolines" || arch == Arch::X86_64);
        names.map(move |name| Self::new(name, arch))
    }

    /// This workload with `-O0` and `-O2`, stripped and not.
    pub fn builds(self) -> [Self; 4] {
        [0, 1, 2, 3].map(|bits| Self { optimised: bits & 1 != 0, stripped: bits & 2 != 0, ..self })
    }

    /// Whether it can be decoded only with timestamps, because the code at some address changes.
    pub fn needs_time(self) -> bool {
        matches!(self.name, "processes" | "dlopen")
    }

    /// Builds it below `folder`, which must outlive the execution, and runs it.
    ///
    /// Rust is compiled by `ETMDECODE_CROSS_RUSTC` (default `rustc`) for a foreign architecture.
    pub fn run(self, folder: &Path) -> io::Result<Execution> {
        let program = folder.join(INSTALLED).join(self.name);
        fs::create_dir_all(folder.join(INSTALLED))?;
        let build = |suffix: &str, options: &str| {
            let output = format!("{}{suffix}", program.display());
            peers::run(self.compiler().args(options.split_whitespace()).args(["-o", &output])).map(drop)
        };
        let far = "-Wl,--section-start=.far=0x10000000";
        match self.name {
            "demo" => build("", "-static -nostdlib -fno-omit-frame-pointer -Wl,-z,max-page-size=4096")?,
            "calls" => build("", far)?,
            "retpolines" => {
                build("", "-mindirect-branch=thunk -mfunction-return=thunk -fcf-protection=none")?
            }
            "processes" => build("", "").and(build("-variant", "-DVARIANT"))?,
            "exec" => {
                build("", "").and(build("-variant", "-DVARIANT -no-pie -Wl,-Ttext-segment=0x20000000"))?
            }
            "dlopen" => {
                build("", "")?;
                // QEMU never hands out an address twice, unless the library asks for it.
                let library = "-shared -fPIC -Wl,-Ttext-segment=0x30000000";
                build("-1.so", &format!("{library} -DVARIANT=1"))?;
                build("-2.so", &format!("{library} -DVARIANT=2"))?;
            }
            _ => build("", "")?,
        }
        let (execution, status) = Qemu { program, root: Some(folder.into()), ..Qemu::default() }.run()?;
        if status.success() {
            Ok(execution)
        } else {
            Err(io::Error::other(format!("{self} ended with {status}")))
        }
    }

    fn compiler(self) -> Command {
        let tool = |name: &str| format!("{}-linux-gnu-{name}", self.arch.name());
        let level = if self.optimised { 2 } else { 0 };
        let mut command;
        if self.name == "panics" {
            let cross = env::var_os("ETMDECODE_CROSS_RUSTC").filter(|_| !self.arch.is_host());
            command = Command::new(cross.unwrap_or("rustc".into()));
            command.args([
                "panics.rs",
                "--edition=2024",
                &format!("--target={}-unknown-linux-gnu", self.arch.name()),
            ]);
            let strip = if self.stripped { "symbols" } else { "debuginfo" };
            command.args([
                format!("-Copt-level={level}"),
                format!("-Clinker={}", tool("gcc")),
                format!("-Cstrip={strip}"),
            ]);
        } else {
            let (compiler, source) = match self.name {
                "exceptions" => ("g++", "exceptions.cpp".into()),
                "retpolines" => ("gcc", "calls.c".into()),
                name => ("gcc", format!("{name}.c")),
            };
            command = Command::new(tool(compiler));
            command.args([&source, &format!("-O{level}"), "-fomit-frame-pointer", "-Wl,-z,lazy"]);
            command.args(self.stripped.then_some("-s")).args(self.is_static.then_some("-static"));
            // As most distributions do. It turns `longjmp` into `__longjmp_chk`.
            let is_fortified = self.optimised && matches!(self.name, "longjmp" | "signals");
            command.args(is_fortified.then_some("-D_FORTIFY_SOURCE=2"));
        }
        command.current_dir(peers::repository().join("testdata/workloads"));
        command
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let level = if self.optimised { "-O2" } else { "-O0" };
        write!(
            f,
            "{} ({}, {level}{}{})",
            self.name,
            self.arch.name(),
            if self.stripped { ", stripped" } else { "" },
            if self.is_static { ", static" } else { "" }
        )
    }
}
