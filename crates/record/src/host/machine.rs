//! The description of this machine in a perf.data header.

use std::env;
use std::ffi::OsStr;

use anyhow::Result;
use capture::perf::Features;
use nix::sys::utsname::uname;

use super::{Sysfs, field, read};

pub fn features(sysfs: &Sysfs) -> Result<Features> {
    let text = |name: &OsStr| name.to_string_lossy().into_owned();
    let names = uname()?;
    let online = sysfs.cpus("online")?;
    let available = sysfs.cpus("present").ok().and_then(|cpus| cpus.last().or(online.last()).copied());
    let cpuinfo = read("/proc/cpuinfo").unwrap_or_default();
    let x86: Option<Vec<_>> =
        ["vendor_id", "cpu family", "model", "stepping"].iter().map(|name| field(&cpuinfo, name)).collect();
    let arm = || sysfs.read(&format!("devices/system/cpu/cpu{}/regs/identification/midr_el1", online[0]));
    Ok(Features {
        hostname: text(names.nodename()),
        os_release: text(names.release()),
        version: concat!("etmdecode ", env!("CARGO_PKG_VERSION")).into(),
        arch: text(names.machine()),
        cpu_count: available.map(|last| (last.0 + 1, online.len() as u32)),
        cpu_description: field(&cpuinfo, "model name").unwrap_or_default().into(),
        cpuid: x86.map(|parts| parts.join(",")).or_else(arm).unwrap_or_default(),
        command_line: env::args_os().map(|argument| text(&argument)).collect(),
        pmus: sysfs.pmus().into_iter().map(|pmu| (pmu.kind, pmu.name)).collect(),
        ..Features::default()
    })
}
