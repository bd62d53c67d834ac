//! The `intel_pt` event.

use anyhow::{Result, ensure};
use capture::Cpu;
use capture::perf::{Attr, AttrFlags, PtInfo};

use crate::host::pmu::Pmu;
use crate::host::{Sysfs, cpu_list};

pub const PMU: &str = "intel_pt";

/// perf's choice for both `mtc_period` and `psb_period`: a sync point every 16 KiB.
const USUAL_PERIOD: u64 = 3;
/// Terms that take one of a set of values: the capability that they need, and the file with the set.
const CHOICES: [(&str, &str, &str); 3] = [
    ("mtc_period", "mtc", "mtc_periods"),
    ("psb_period", "psb_cyc", "psb_periods"),
    ("cyc_thresh", "psb_cyc", "cycle_thresholds"),
];
/// Terms that need a capability.
const OPTIONAL: [(&str, &str); 7] = [
    ("cyc", "psb_cyc"),
    ("mtc", "mtc"),
    ("ptw", "ptwrite"),
    ("fup_on_ptw", "ptwrite"),
    ("pwr_evt", "power_event_trace"),
    ("event", "event_trace"),
    ("notnt", "tnt_disable"),
];

fn capable(pmu: &Pmu, capability: &str) -> bool {
    pmu.hex(&format!("caps/{capability}")) != Some(0)
}

/// The values that the CPU offers for one of [`CHOICES`].
fn offered(pmu: &Pmu, (_, capability, set): (&str, &str, &str)) -> Vec<u64> {
    let set = pmu.hex(&format!("caps/{set}")).filter(|_| capable(pmu, capability)).unwrap_or(0);
    (0..64).filter(|value| set >> value & 1 != 0).collect()
}

fn listed(values: &[u64]) -> String {
    values.iter().map(u64::to_string).collect::<Vec<_>>().join(", ")
}

/// The same as perf's.
pub fn set_defaults(pmu: &Pmu, attr: &mut Attr) -> Result<()> {
    let [mtc_period, psb_period, _] = CHOICES.map(|choice| {
        let values = offered(pmu, choice);
        values.iter().rfind(|&&value| value <= USUAL_PERIOD).or(values.first()).copied()
    });
    pmu.set(attr, "tsc", 1)?;
    if let Some(period) = mtc_period {
        pmu.set(attr, "mtc", 1)?;
        pmu.set(attr, "mtc_period", period)?;
        psb_period.iter().try_for_each(|&period| pmu.set(attr, "psb_period", period))?;
    }
    if pmu.format("pt").is_some() {
        pmu.set(attr, "pt", 1)?;
        pmu.set(attr, "branch", 1)?;
    }
    Ok(())
}

/// Completes the event, and checks it against what the CPU can do.
pub fn configure(pmu: &Pmu, attr: &mut Attr, sysfs: &Sysfs) -> Result<PtInfo> {
    // Without it the kernel refuses `branch`.
    if pmu.format("pt").is_some() {
        pmu.set(attr, "pt", 1)?;
    }
    for (term, capability) in OPTIONAL {
        let usable = pmu.get(attr, term) == 0 || capable(pmu, capability);
        ensure!(usable, "this CPU does not support {term} (caps/{capability} is 0); leave that term out");
    }
    for choice @ (term, ..) in CHOICES {
        let (value, mut values) = (pmu.get(attr, term), offered(pmu, choice));
        if !values.contains(&0) {
            values.insert(0, 0);
        }
        ensure!(
            values.contains(&value),
            "this CPU does not support {term}={value}; it has {}",
            listed(&values)
        );
    }
    // In this mode of KVM, guests have the trace unit to themselves.
    let guests_trace = sysfs.read("module/kvm_intel/parameters/pt_mode").is_some_and(|mode| mode == "1");
    attr.flags.set(AttrFlags::EXCLUDE_GUEST, guests_trace);

    let ratio = pmu.read("tsc_art_ratio").and_then(|ratio| {
        let (numerator, denominator) = ratio.split_once(':')?;
        Some((numerator.parse().ok()?, denominator.parse().ok()?))
    });
    Ok(PtInfo {
        pmu_type: pmu.kind,
        tsc_ctc_ratio: ratio.unwrap_or_default(),
        max_non_turbo_ratio: pmu.number("max_nonturbo_ratio").unwrap_or(0) as u8,
        ..PtInfo::default()
    })
}

pub fn describe(pmu: &Pmu, online: &[Cpu]) -> Vec<(&'static str, String)> {
    let able = OPTIONAL.iter().filter(|(term, needed)| pmu.format(term).is_some() && capable(pmu, needed));
    let able: Vec<_> = able.map(|&(term, _)| term).collect();
    let mut rows = vec![("trace unit", format!("CPU {}: Intel PT ({})", cpu_list(online), able.join(", ")))];
    rows.extend(CHOICES.map(|choice| (choice.0, listed(&offered(pmu, choice)))));
    rows
}
