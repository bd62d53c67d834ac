//! What the guest said of itself, and the sideband records that a recorder makes of it.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use capture::{BuildId, Change, Comm, Mode, Origin, Pid, Tid};

use crate::execution::{Contents, Map};
use crate::output::Output;

/// The name of the guest's one program, and of each thread that runs it.
const PROGRAM: &str = "init";
/// The start of the ELF note that holds a build ID of 20 bytes.
const BUILD_ID_NOTE: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";

pub(super) struct Guest {
    folder: PathBuf,
    /// The process and the name of each thread.
    threads: BTreeMap<Tid, (Pid, String)>,
    /// The address of the table of exception vectors.
    pub vectors: u64,
    /// The addresses of the functions in which Linux writes the records of a fork and of an exit.
    pub fork_hook: u64,
    pub exit_hook: u64,
}

impl Guest {
    pub fn read(folder: &Path) -> io::Result<Self> {
        let mut threads = BTreeMap::new();
        for [tid, pid, name] in table(folder, "threads")? {
            let [tid, pid] = [tid, pid].map(|id| id.parse().map_err(io::Error::other));
            threads.insert(Tid(tid?), (Pid(pid?), name));
        }
        let [vectors, fork_hook, exit_hook] =
            symbols(folder, ["vectors", "perf_event_fork", "perf_event_exit_task"])?;
        Ok(Self { folder: folder.into(), threads, vectors, fork_hook, exit_hook })
    }

    pub fn process_of(&self, tid: Tid) -> Pid {
        self.threads.get(&tid).map_or(Pid(tid.0), |(pid, _)| *pid)
    }

    /// The threads that the program starts, in their order.
    pub fn children(&self) -> impl Iterator<Item = Tid> {
        self.threads.iter().filter(|(tid, (_, name))| name == PROGRAM && tid.0 != 1).map(|(tid, _)| *tid)
    }

    /// Writes the records of what was there before the window: the kernel, its modules, and the processes.
    pub fn describe(&self, output: &mut Output) -> io::Result<()> {
        let files = self.folder.join("initramfs");
        let [start, end] = symbols(&self.folder, ["_stext", "_etext"])?;
        map_in_kernel(output, "[kernel.kallsyms]_stext".into(), start, end - start, start)?;
        note_build_id(output, "[kernel.kallsyms]", &self.folder.join("notes"), Mode::Kernel)?;
        for [name, size, _, _, _, address] in table(&self.folder, "modules")? {
            let (path, size) = (format!("/{name}.ko"), size.parse().map_err(io::Error::other)?);
            note_build_id(output, &path, &files.join(&path[1..]), Mode::Kernel)?;
            map_in_kernel(output, path, hex(&address)?, size, 0)?;
        }

        let children: Vec<_> = self.children().collect();
        for (&tid, (pid, name)) in self.threads.iter().filter(|(tid, _)| !children.contains(tid)) {
            let origin = Origin { cpu: None, pid: *pid, tid };
            output
                .change(0, Change::Comm(Comm { origin, pid: *pid, tid, name: name.clone(), exec: false }))?;
        }
        for [range, access, _, _, _, path] in table(&self.folder, "maps")? {
            let (Some((start, end)), "r-xp") = (range.split_once('-'), access.as_str()) else { continue };
            let file = if path == "[vdso]" { self.folder.join("vdso") } else { files.join(PROGRAM) };
            let map = Map {
                addresses: hex(start)?..hex(end)?,
                offset: 0,
                path,
                contents: Some(Contents::File(file)),
            };
            output.map(0, Origin { cpu: None, pid: Pid(1), tid: Tid(1) }, map)?;
        }
        Ok(())
    }
}

fn map_in_kernel(output: &mut Output, path: String, start: u64, len: u64, offset: u64) -> io::Result<()> {
    let map = capture::Map { start, len, offset, path, executable: true, ..capture::Map::default() };
    output.change(0, Change::Map(capture::Map { pid: Pid::UNKNOWN, mode: Mode::Kernel, ..map }))
}

fn note_build_id(output: &mut Output, path: &str, file: &Path, mode: Mode) -> io::Result<()> {
    let bytes = fs::read(file)?;
    let id = bytes.windows(BUILD_ID_NOTE.len() + 20).find_map(|note| note.strip_prefix(BUILD_ID_NOTE));
    let id = id.ok_or_else(|| io::Error::other(format!("{file:?} has no build ID")))?;
    output.build_id(&BuildId { path: path.into(), id: id.into(), mode })
}

fn symbols<const N: usize>(folder: &Path, names: [&str; N]) -> io::Result<[u64; N]> {
    let (listed, mut addresses) = (table(folder, "kallsyms")?, [0; N]);
    for (name, address) in names.into_iter().zip(&mut addresses) {
        let row = listed.iter().find(|[_, _, listed]| listed == name);
        *address =
            hex(&row.ok_or_else(|| io::Error::other(format!("the guest's kallsyms lacks {name}")))?[0])?;
    }
    Ok(addresses)
}

/// The first words of each line of a file, with empty ones for those that it lacks.
fn table<const N: usize>(folder: &Path, name: &str) -> io::Result<Vec<[String; N]>> {
    let text = fs::read_to_string(folder.join(name)).map_err(|error| {
        io::Error::other(format!("the guest left no {name} in {folder:?}; see its console: {error}"))
    })?;
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        std::array::from_fn(|_| words.next().unwrap_or_default().to_owned())
    };
    Ok(text.lines().map(row).collect())
}

fn hex(text: &str) -> io::Result<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).map_err(io::Error::other)
}
