//! Where the running kernel and its modules are.

use std::path::Path;

use capture::{Map, Mode, Pid, Tid};
use rustc_hash::FxHashMap;

use super::{Sysfs, hex, read};

/// What perf calls the kernel.
pub const NAME: &str = "[kernel.kallsyms]";
pub const HIDDEN: &str = "/proc/kallsyms does not show the kernel's addresses to this user; \
    run as root with `sysctl kernel.kptr_restrict=1` or less";

/// The text of `/proc/kallsyms`.
pub struct Kallsyms(pub String);

pub struct KernelSymbol<'a> {
    pub address: u64,
    pub name: &'a str,
    pub global: bool,
}

impl Kallsyms {
    pub fn read() -> Self {
        Self(read("/proc/kallsyms").unwrap_or_default() + "\n")
    }

    /// The symbols of code. There are none if their addresses are hidden.
    pub fn code(&self) -> impl Iterator<Item = KernelSymbol<'_>> {
        self.0.lines().filter_map(|line| {
            let mut words = line.split_ascii_whitespace();
            let address = hex(words.next()?).filter(|&address| address != 0)?;
            let kind = words.next().filter(|kind| ["t", "T", "w", "W"].contains(kind))?;
            Some(KernelSymbol { address, name: words.next()?, global: kind != "t" })
        })
    }

    /// The first symbol of the kernel's own code, and the address of its end.
    pub fn text(&self) -> Option<(KernelSymbol<'_>, u64)> {
        let start = ["_text", "_stext"].iter().find_map(|&name| self.code().find(|it| it.name == name))?;
        // Not every architecture marks it as code.
        let end = self.0.lines().find(|line| line.ends_with(" _etext"))?;
        Some((start, hex(end.split(' ').next()?)?))
    }
}

/// The mappings of the kernel and of each module. A kernel that hides its address is mapped from 0.
pub fn maps(sysfs: &Sysfs, kallsyms: &Kallsyms, release: &str) -> Vec<Map> {
    let map = |start, len, offset, path, notes: &str| Map {
        pid: Pid::UNKNOWN,
        tid: Tid(0),
        start,
        len,
        offset,
        path,
        build_id: image::noted_build_id(sysfs.0.join(notes)),
        executable: true,
        mode: Mode::Kernel,
        ..Map::default()
    };
    let (symbol, start, end) =
        kallsyms.text().map_or(("_text", 0, 0), |(at, end)| (at.name, at.address, end));
    let mut maps =
        vec![map(start, end.saturating_sub(start), start, format!("{NAME}{symbol}"), "kernel/notes")];

    let files = module_files(release);
    for line in read("/proc/modules").unwrap_or_default().lines() {
        if let [name, size, _users, _used_by, _state, address, ..] = line.split(' ').collect::<Vec<_>>()[..]
            && let (Ok(size), Some(address @ 1..)) = (size.parse(), hex(address))
        {
            let path = files.get(name).cloned().unwrap_or_else(|| format!("[{name}]"));
            maps.push(map(address, size, 0, path, &format!("module/{name}/notes/.note.gnu.build-id")));
        }
    }
    // A module's size counts its data, which since Linux 6.4 lies elsewhere, so it may reach into the next.
    maps[1..].sort_by_key(|map| map.start);
    for next in 2..maps.len() {
        maps[next - 1].len = maps[next - 1].len.min(maps[next].start - maps[next - 1].start);
    }
    maps
}

/// The installed file of each module, by the name that the kernel gives it.
fn module_files(release: &str) -> FxHashMap<String, String> {
    let folder = Path::new("/lib/modules").join(release);
    let file = |line: &str| {
        let (path, _) = line.split_once(':')?;
        let (name, _) = path.rsplit('/').next()?.split_once(".ko")?;
        Some((name.replace('-', "_"), folder.join(path).to_str()?.to_owned()))
    };
    read(folder.join("modules.dep")).unwrap_or_default().lines().filter_map(file).collect()
}
