//! A made-up capture in a folder of its own, and short ways to ask about it.

use std::fs;
use std::path::PathBuf;

use capture::{Arch, Capture, Change, Comm, Map, Moment, Pid, Task, Tid};
use etmdecode_image::{Cause, Options, Region, System, World};
use tempfile::TempDir;

use crate::elf_writer::TEXT_OFFSET;

/// The process that most tests look at.
pub const PID: i32 = 100;
/// Where most tests map their code.
pub const BASE: u64 = 0x7f00_0000;

pub struct Scene {
    pub capture: Capture,
    pub options: Options,
    folder: TempDir,
}

impl Scene {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let mut capture = Capture::default();
        capture.folder = folder.path().to_owned();
        capture.arch = Some(Arch::Aarch64);
        let options = Options { buildid_dir: Some(folder.path().join("cache")), ..Options::default() };
        fs::create_dir(folder.path().join("cache")).unwrap();
        Self { capture, options, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn record(&mut self, at: u64, change: Change) {
        self.capture.sideband.records.push((Moment(at), change));
    }

    pub fn map(&mut self, at: u64, map: Map) {
        self.record(at, Change::Map(map));
    }

    pub fn comm(&mut self, at: u64, pid: i32, name: &str, exec: bool) {
        let comm = Comm { pid: Pid(pid), tid: Tid(pid), name: name.to_owned(), exec, ..Comm::default() };
        self.record(at, Change::Comm(comm));
    }

    pub fn fork(&mut self, at: u64, parent: i32, pid: i32, tid: i32) {
        let (parent_pid, parent_tid) = (Pid(parent), Tid(parent));
        self.record(
            at,
            Change::Fork(Task { pid: Pid(pid), tid: Tid(tid), parent_pid, parent_tid, ..Task::default() }),
        );
    }

    /// A view of [`PID`] after the last record.
    pub fn view(&self) -> View {
        let system = System::new(&self.capture, &self.options).unwrap();
        View { system, tid: PID, at: u64::MAX, world: World::default() }
    }

    pub fn error(&self) -> String {
        System::new(&self.capture, &self.options).err().expect("an error").to_string()
    }
}

/// A page of a file from [`Elf`](crate::elf_writer::Elf), mapped by [`PID`].
pub fn mapping(path: &str, start: u64) -> Map {
    let (pid, tid, path) = (Pid(PID), Tid(PID), path.to_owned());
    Map { pid, tid, start, len: 0x1000, offset: TEXT_OFFSET, path, executable: true, ..Map::default() }
}

/// What one thread sees at one moment.
pub struct View {
    pub system: System,
    pub tid: i32,
    pub at: u64,
    pub world: World,
}

impl View {
    pub fn of(&mut self, tid: i32, at: u64) -> &Self {
        (self.tid, self.at) = (tid, at);
        self
    }

    pub fn region(&self, address: u64) -> Option<Region> {
        let (thread, _) = self.system.thread(Tid(self.tid), Moment(self.at));
        self.system.region(thread.space, self.world, address)
    }

    pub fn dso(&self, address: u64) -> Option<&str> {
        Some(self.system.dso(self.region(address)?.id).name())
    }

    /// Up to four bytes.
    pub fn code(&self, address: u64) -> Vec<u8> {
        let mut code = vec![0; 4];
        let count = self.region(address).map_or(0, |region| self.system.read(region.id, address, &mut code));
        code.truncate(count);
        code
    }

    /// `name+0xoffset`, or `[unknown]`.
    pub fn name(&self, address: u64) -> String {
        match self.region(address).and_then(|region| self.system.symbol(region.id, address)) {
            Some(symbol) => format!("{}+{:#x}", symbol.name, address - symbol.start),
            None => "[unknown]".to_owned(),
        }
    }

    pub fn causes(&self) -> Vec<Cause> {
        self.system.problems().into_iter().map(|problem| problem.cause).collect()
    }

    /// Checks that there is one problem, and that its message has all of `phrases`.
    #[track_caller]
    pub fn assert_problem(&self, phrases: &[&str]) {
        let messages: Vec<_> = self.system.problems().iter().map(ToString::to_string).collect();
        assert!(
            messages.len() == 1 && phrases.iter().all(|phrase| messages[0].contains(phrase)),
            "{messages:#?}"
        );
    }
}
