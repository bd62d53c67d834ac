//! `PERF_RECORD_AUXTRACE_INFO`: how the trace units were set up.

use super::wire::Put;
use crate::{Cpu, Protocol, TimeConv, TraceId};

const AUX_INTEL_PT: u32 = 1;
const AUX_CORESIGHT: u32 = 3;

const MAGIC_ETM3: u64 = 0x3030_3030_3030_3030;
const MAGIC_ETM4: u64 = 0x4040_4040_4040_4040;
const MAGIC_ETE: u64 = 0x5050_5050_5050_5050;

/// The description of a recording's trace units.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TraceInfo {
    /// For `cs_etm`.
    CoreSight(CoreSightInfo),
    /// For `intel_pt`.
    Pt(PtInfo),
}

/// The metadata of a `cs_etm` recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CoreSightInfo {
    /// The layout: 0, 1, or 2 when trace IDs may come in [`HwId`](super::HwId) records.
    pub version: u64,
    /// The `type` of the trace event.
    pub pmu_type: u32,
    /// Whether it was recorded in snapshot mode.
    pub snapshot: bool,
    /// The trace units.
    pub cpus: Vec<CoreSightCpu>,
}

/// The trace unit of one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CoreSightCpu {
    /// The CPU.
    pub cpu: Cpu,
    /// Its registers: ETMv3, PTM, ETMv4, or ETE if there is a `devarch`.
    pub protocol: Protocol,
    /// The ID to use when there are no [`HwId`](super::HwId) records.
    pub trace_id: TraceId,
    /// `TRCAUTHSTATUS`.
    pub auth_status: u32,
    /// The `ts_source` in sysfs, which is 1 when timestamps come from the kernel's counter.
    pub timestamp_source: Option<i64>,
}

/// The metadata of an `intel_pt` recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PtInfo {
    /// The `type` of the trace event.
    pub pmu_type: u32,
    /// The conversion from TSC to perf time, if the kernel offers one.
    pub time: Option<TimeConv>,
    /// How switches were recorded: 0 not at all, 1 by tracepoint, 2 per task, 3 CPU-wide.
    pub switches: u64,
    /// Whether it was recorded in snapshot mode.
    pub snapshot: bool,
    /// Whether there is an AUX area for each CPU, rather than for each thread.
    pub per_cpu: bool,
    /// Numerator and denominator of the TSC:CTC ratio.
    pub tsc_ctc_ratio: (u32, u32),
    /// The greatest non-turbo ratio.
    pub max_non_turbo_ratio: u8,
    /// The address filter.
    pub filter: String,
}

impl PtInfo {
    // The event's `config` mirrors IA32_RTIT_CTL, so these bits are the same on every kernel.
    /// In the event's `config`: CYC packets.
    pub const CYC: u64 = 1 << 1;
    /// In the event's `config`: MTC packets.
    pub const MTC: u64 = 1 << 9;
    /// In the event's `config`: TSC packets.
    pub const TSC: u64 = 1 << 10;
    /// In the event's `config`: no return compression.
    pub const NO_RETURN_COMPRESSION: u64 = 1 << 11;
    /// In the event's `config`: the MTC period.
    pub const MTC_PERIOD: u64 = 0xf << 14;

    fn put(&self, out: &mut Vec<u8>) {
        let time = self.time.unwrap_or_default();
        out.halves(&[AUX_INTEL_PT, 0]);
        out.words(&[
            self.pmu_type.into(),
            time.shift.into(),
            time.mult.into(),
            time.zero,
            self.time.is_some().into(),
        ]);
        out.words(&[
            Self::TSC,
            Self::NO_RETURN_COMPRESSION,
            self.switches,
            self.snapshot.into(),
            self.per_cpu.into(),
        ]);
        out.words(&[
            Self::MTC,
            Self::MTC_PERIOD,
            self.tsc_ctc_ratio.0.into(),
            self.tsc_ctc_ratio.1.into(),
            Self::CYC,
        ]);
        out.words(&[self.max_non_turbo_ratio.into(), self.filter.len() as u64]);
        if !self.filter.is_empty() {
            out.c_string(&self.filter);
        }
    }
}

impl CoreSightInfo {
    fn put(&self, out: &mut Vec<u8>) {
        out.halves(&[AUX_CORESIGHT, 0]);
        out.words(&[
            self.version,
            u64::from(self.pmu_type) << 32 | self.cpus.len() as u64,
            self.snapshot.into(),
        ]);
        for unit in &self.cpus {
            let (magic, parameters) = unit.parameters(self.version);
            out.words(&[magic, unit.cpu.0.into()]);
            if self.version > 0 {
                out.words(&[parameters.len() as u64]);
            }
            out.words(&parameters);
        }
    }
}

impl CoreSightCpu {
    fn parameters(&self, version: u64) -> (u64, Vec<u64>) {
        let id = self.trace_id.0.into();
        match self.protocol {
            Protocol::Etm4(etm) => {
                let registers = [etm.configr, id, etm.idr0, etm.idr1, etm.idr2, etm.idr8, self.auth_status];
                let mut words = registers.map(u64::from).to_vec();
                if version == 0 {
                    return (MAGIC_ETM4, words);
                }
                words.extend(etm.devarch.map(u64::from));
                words.extend(self.timestamp_source.map(|source| source as u64));
                (if etm.devarch.is_some() { MAGIC_ETE } else { MAGIC_ETM4 }, words)
            }
            Protocol::Etm3(etm) | Protocol::Ptm(etm) => {
                (MAGIC_ETM3, [etm.cr, id, etm.ccer, etm.idr].map(u64::from).to_vec())
            }
            other => panic!("cs_etm metadata cannot describe {other:?}"),
        }
    }
}

impl TraceInfo {
    pub(super) fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::CoreSight(info) => info.put(out),
            Self::Pt(info) => info.put(out),
        }
    }
}
