//! The header sections that describe the machine and the recording.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};

use super::change::{BUILD_ID_ROOM, put_build_id};
use super::event::attr_size;
use super::layout::{feature, misc};
use super::wire::Put;
use super::{Event, SampleType};
use crate::{BuildId, Pid};

/// What a perf.data header says about the machine. Whatever is empty is not in the file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// The machine's name.
    pub hostname: String,
    /// The kernel release.
    pub os_release: String,
    /// The recorder's version.
    pub version: String,
    /// The architecture, as `uname -m` prints it.
    pub arch: String,
    /// The number of CPUs available and online.
    pub cpu_count: Option<(u32, u32)>,
    /// The CPU's model name.
    pub cpu_description: String,
    /// The CPU's identity, such as `GenuineIntel,6,85,4`.
    pub cpuid: String,
    /// The recorder's arguments.
    pub command_line: Vec<String>,
    /// The `type` and name of each PMU.
    pub pmus: Vec<(u32, String)>,
    /// The tracepoint formats, in the layout that perf shares with trace-cmd.
    pub tracing_data: Bytes,
}

impl Features {
    /// The contents of each section, by its number.
    pub(super) fn sections(&self, events: &[Event]) -> BTreeMap<u8, Vec<u8>> {
        let mut sections = BTreeMap::new();
        let mut add = |number, wanted: bool, put: &dyn Fn(&mut Vec<u8>)| {
            if wanted {
                put(sections.entry(number).or_default());
            }
        };
        for (number, text) in [
            (feature::HOSTNAME, &self.hostname),
            (feature::OS_RELEASE, &self.os_release),
            (feature::VERSION, &self.version),
            (feature::ARCH, &self.arch),
            (feature::CPU_DESCRIPTION, &self.cpu_description),
            (feature::CPUID, &self.cpuid),
        ] {
            add(number, !text.is_empty(), &|out| out.counted_string(text));
        }
        add(feature::TRACING_DATA, !self.tracing_data.is_empty(), &|out| out.put_slice(&self.tracing_data));
        if let Some((available, online)) = self.cpu_count {
            add(feature::CPU_COUNT, true, &|out| out.halves(&[available, online]));
        }
        add(feature::COMMAND_LINE, !self.command_line.is_empty(), &|out| {
            out.put_u32_le(self.command_line.len() as u32);
            self.command_line.iter().for_each(|argument| out.counted_string(argument));
        });
        add(feature::PMU_MAPPINGS, !self.pmus.is_empty(), &|out| {
            out.put_u32_le(self.pmus.len() as u32);
            for (kind, name) in &self.pmus {
                out.put_u32_le(*kind);
                out.counted_string(name);
            }
        });
        add(feature::EVENT_DESCRIPTION, true, &|out| put_descriptions(events, out));
        let branches = events.iter().any(|event| event.attr.sample_type.contains(SampleType::BRANCH_STACK));
        add(feature::BRANCH_STACK, branches, &|_| ());
        sections
    }
}

fn put_descriptions(events: &[Event], out: &mut Vec<u8>) {
    let size = attr_size(events);
    out.halves(&[events.len() as u32, size as u32]);
    for event in events {
        event.attr.put(size, out);
        out.put_u32_le(event.ids.len() as u32);
        out.counted_string(&event.name);
        out.words(&event.ids);
    }
}

impl BuildId {
    /// Appends the body of a build-ID record, and returns its `misc` field.
    pub(super) fn put(&self, out: &mut Vec<u8>) -> u16 {
        out.put_i32_le(Pid::UNKNOWN.0);
        put_build_id(&self.id, out);
        out.put_u32_le(self.id.len().min(BUILD_ID_ROOM) as u32);
        out.c_string(&self.path);
        out.align();
        self.mode as u16 | misc::BUILD_ID_SIZE
    }
}
