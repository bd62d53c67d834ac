//! Samples, and the part of a sample that ends every other kernel record.

use bytes::BufMut;

use super::wire::Put;
use super::{Event, SampleType as S};
use crate::{Cpu, Mode, Origin, Pid, Tid};

/// In `branch_sample_type`: an index precedes the branches.
const BRANCH_HW_INDEX: u64 = 1 << 17;

/// A `PERF_RECORD_SAMPLE`. Fields that its event does not record are empty, 0 or unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    /// The index of its event.
    pub event: usize,
    /// The privilege of the sampled code.
    pub mode: Mode,
    /// The instruction address.
    pub ip: u64,
    /// The process.
    pub pid: Pid,
    /// The thread.
    pub tid: Tid,
    /// The CPU.
    pub cpu: Option<Cpu>,
    /// The time in nanoseconds.
    pub time: Option<u64>,
    /// A data address or branch target.
    pub addr: u64,
    /// The number of events that it stands for.
    pub period: u64,
    /// Return addresses, innermost first, with the kernel's `PERF_CONTEXT_` markers among them.
    pub callchain: Vec<u64>,
    /// A tracepoint's fields.
    pub raw: &'a [u8],
    /// The latest taken branches, newest first.
    pub branch_stack: Vec<BranchEntry>,
}

/// A taken branch in a sample's branch stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchEntry {
    /// The address of the branch.
    pub from: u64,
    /// Its target.
    pub to: u64,
    /// The bit fields of `perf_branch_entry`: prediction, cycles and type.
    pub flags: u64,
}

impl Sample<'_> {
    /// The fields that [`put`](Self::put) can write.
    pub(super) const WRITABLE: S = S::from_bits_retain(0xfff).difference(S::READ).union(S::IDENTIFIER);

    pub(super) fn put(&self, event: &Event, out: &mut Vec<u8>) {
        let has = |field| event.attr.sample_type.contains(field);
        let id = event.ids.first().copied().unwrap_or(0);
        let words = [
            (S::IDENTIFIER, id),
            (S::IP, self.ip),
            (S::TID, thread_word(self.pid, self.tid)),
            (S::TIME, self.time.unwrap_or(0)),
            (S::ADDR, self.addr),
            (S::ID, id),
            (S::STREAM_ID, id),
            (S::CPU, cpu_word(self.cpu)),
            (S::PERIOD, self.period),
        ];
        put_present(event.attr.sample_type, &words, out);
        if has(S::CALLCHAIN) {
            out.put_u64_le(self.callchain.len() as u64);
            out.words(&self.callchain);
        }
        if has(S::RAW) {
            out.put_u32_le((self.raw.len() + 4).next_multiple_of(8) as u32 - 4);
            out.put_slice(self.raw);
            out.align();
        }
        if has(S::BRANCH_STACK) {
            out.put_u64_le(self.branch_stack.len() as u64);
            if event.attr.branch_sample_type & BRANCH_HW_INDEX != 0 {
                out.put_u64_le(u64::MAX);
            }
            self.branch_stack.iter().for_each(|branch| out.words(&[branch.from, branch.to, branch.flags]));
        }
    }
}

/// Appends the fields that end a kernel record of `event`.
pub(super) fn put_trailer(event: &Event, time: u64, origin: Origin, out: &mut Vec<u8>) {
    let id = event.ids.first().copied().unwrap_or(0);
    let words = [
        (S::TID, thread_word(origin.pid, origin.tid)),
        (S::TIME, time),
        (S::ID, id),
        (S::STREAM_ID, id),
        (S::CPU, cpu_word(origin.cpu)),
        (S::IDENTIFIER, id),
    ];
    put_present(event.attr.trailer(), &words, out);
}

fn put_present(present: S, words: &[(S, u64)], out: &mut Vec<u8>) {
    words.iter().filter(|(field, _)| present.contains(*field)).for_each(|&(_, word)| out.put_u64_le(word));
}

fn thread_word(pid: Pid, tid: Tid) -> u64 {
    u64::from(pid.0 as u32) | u64::from(tid.0 as u32) << 32
}

fn cpu_word(cpu: Option<Cpu>) -> u64 {
    cpu.map_or(u32::MAX, |cpu| cpu.0).into()
}
