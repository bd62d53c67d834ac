//! The threads and mappings that were there before recording began.

use anyhow::{Context, Result};
use capture::{Change, Comm, Map, MapDetails, Origin, Pid, Task, Tid};
use nix::libc::{MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::{field, hex, names_in, read};

fn numbers_in(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let mut numbers: Vec<_> = names_in(folder).iter().filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    numbers.into_iter()
}

pub fn all() -> impl Iterator<Item = Pid> {
    numbers_in("/proc").map(Pid)
}

pub fn threads_of(pid: Pid) -> impl Iterator<Item = Tid> {
    numbers_in(&format!("/proc/{pid}/task")).map(Tid)
}

fn status_number(tid: Tid, name: &str) -> Option<i32> {
    field(&read(format!("/proc/{tid}/status"))?, name)?.parse().ok()
}

pub fn process_of(tid: Tid) -> Result<Pid> {
    status_number(tid, "Tgid").map(Pid).with_context(|| format!("there is no process or thread {tid}"))
}

/// The name that a thread has now.
pub fn comm(pid: Pid, tid: Tid) -> Option<Change> {
    let name = read(format!("/proc/{pid}/task/{tid}/comm"))?;
    Some(Change::Comm(Comm { origin: Origin { cpu: None, pid, tid }, pid, tid, name, exec: false }))
}

/// The records that the kernel would have written for a process. One that has ended has none.
pub fn describe(pid: Pid) -> Vec<Change> {
    let leader = Tid(pid.0);
    let Some(parent) = status_number(leader, "PPid") else { return Vec::new() };
    let mut changes = Vec::new();
    let mut threads: Vec<_> = threads_of(pid).collect();
    threads.sort_by_key(|&tid| tid != leader);
    for &tid in &threads {
        let origin = Origin { cpu: None, pid, tid };
        let parent = if tid == leader { parent } else { pid.0 };
        let (parent_pid, parent_tid) = (Pid(parent), Tid(parent));
        changes.push(Change::Fork(Task { origin, pid, tid, parent_pid, parent_tid, synthesized: true }));
        changes.extend(comm(pid, tid));
    }
    // A main thread that has ended before the others shows no mappings.
    let mut listings = threads.iter().filter_map(|tid| read(format!("/proc/{pid}/task/{tid}/maps")));
    let maps = listings.find(|maps| !maps.is_empty()).unwrap_or_default();
    changes.extend(maps.lines().filter_map(|line| executable_map(pid, line)).map(Change::Map));
    changes
}

/// Reads `start-end rwxp offset major:minor inode path`.
fn executable_map(pid: Pid, line: &str) -> Option<Map> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let access = fields.next().filter(|access| access.contains('x'))?;
    let (offset, (major, minor), inode) = (fields.next()?, fields.next()?.split_once(':')?, fields.next()?);
    let path = fields.next().map(str::trim_start).filter(|path| !path.is_empty()).unwrap_or("//anon");
    let allowed = |letter, bit| if access.contains(letter) { bit } else { 0 };
    let tid = Tid(pid.0);
    Some(Map {
        origin: Origin { cpu: None, pid, tid },
        pid,
        tid,
        start: hex(start)?,
        len: hex(end)? - hex(start)?,
        offset: hex(offset)?,
        path: path.to_owned(),
        executable: true,
        details: Some(MapDetails {
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode: inode.parse().ok()?,
            generation: 0,
            protection: (allowed('r', PROT_READ) | allowed('w', PROT_WRITE) | PROT_EXEC) as u32,
            flags: (allowed('s', MAP_SHARED) | allowed('p', MAP_PRIVATE)) as u32,
        }),
        ..Map::default()
    })
}
