//! What the name of a core tells about it and its trace unit.

use crate::CoreProfile;

/// The architecture of a core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Core {
    pub profile: CoreProfile,
    pub architecture: u8,
    /// The ID registers of its trace unit, if it is a known core.
    pub registers: &'static [(&'static str, u32)],
}

const fn core(profile: CoreProfile, architecture: u8, registers: &'static [(&'static str, u32)]) -> Core {
    Core { profile, architecture, registers }
}

use CoreProfile::{Application as A, Microcontroller as M, RealTime as R};

/// Cores on one line differ only in fields that decoding does not use, such as the revision.
#[rustfmt::skip]
const CORES: [(&str, Core); 13] = [
    ("m3", core(M, 7, &[("ETMIDR", 0x4114_f242)])),
    ("m4", core(M, 7, &[("ETMIDR", 0x4114_f250), ("ETMCCER", 0x1854_1800)])),
    ("m7", core(M, 7, &[("TRCIDR0", 0x0800_06e1), ("TRCIDR1", 0x4100_f401), ("TRCIDR2", 4)])),
    ("m33 m35p", core(M, 8, &[("TRCIDR0", 0x2800_06e1), ("TRCIDR1", 0x4100_f421), ("TRCIDR2", 4)])),
    ("m52 m55 m85", core(M, 8, &[("TRCIDR0", 0x2800_06e1), ("TRCIDR1", 0x4100_f454), ("TRCIDR2", 4)])),
    ("r4 r4f r5 r5f", core(R, 7, &[("ETMIDR", 0x4104_f230), ("ETMCCER", 0x9ba)])),
    ("a5 a7", core(A, 7, &[("ETMIDR", 0x410c_f250), ("ETMCCER", 0x3440_08f2)])),
    ("a9", core(A, 7, &[("ETMIDR", 0x411c_f301), ("ETMCCER", 0x8ea)])),
    ("a12 a15 a17", core(A, 7, &[("ETMIDR", 0x411c_f312), ("ETMCCER", 0x34c0_1ac2)])),
    ("a35 a53 a57 a72 a73", core(A, 8, &[("TRCIDR0", 0x2800_0ea1), ("TRCIDR1", 0x4100_f403), ("TRCIDR2", 0x488)])),
    ("a55 a65 a75 a76 a77 a78 x1 e1 n1",
        core(A, 8, &[("TRCIDR0", 0x2800_0ea1), ("TRCIDR1", 0x4100_f422), ("TRCIDR2", 0x2000_1088)])),
    ("v1", core(A, 8, &[("TRCIDR0", 0x2800_0ea1), ("TRCIDR1", 0x4100_f442), ("TRCIDR2", 0x2000_1088)])),
    ("a510 a520 a710 a715 a720 a725 x2 x3 x4 x925 n2 n3 v2 v3",
        core(A, 9, &[("TRCIDR0", 0x2800_0ea1), ("TRCIDR1", 0x4100_fff0), ("TRCIDR2", 0xc000_1088)])),
];

impl Core {
    /// Reads a name such as `Cortex-A53`, `neoverse-n1`, `m4`, `ARMv8.1-M` or `ARM-AA64`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase().replace([' ', '_'], "-");
        let short = name.trim_start_matches("cortex").trim_start_matches("neoverse").trim_start_matches('-');
        if let Some((_, core)) = CORES.iter().find(|(names, _)| names.split(' ').any(|known| known == short))
        {
            return Some(*core);
        }
        let (letter, architecture) = if let Some(rest) = name.strip_prefix("arm-aa64") {
            (rest.chars().last().unwrap_or('a'), 9)
        } else if let Some(rest) = name.strip_prefix("armv") {
            (rest.split_once('-')?.1.chars().next()?, rest.chars().next()?.to_digit(10)? as u8)
        } else {
            let armv7 = ["a8", "r7", "r8", "m0", "m0+", "m1"].contains(&short);
            (name.strip_prefix("cortex-")?.chars().next()?, if armv7 { 7 } else { 8 })
        };
        let profile = match letter {
            'a' | 'x' => A,
            'r' => R,
            'm' => M,
            _ => return None,
        };
        Some(core(profile, architecture, &[]))
    }

    /// The cores whose trace units are known, for a message.
    pub fn known() -> String {
        let names: Vec<_> = CORES.iter().flat_map(|(names, _)| names.split(' ')).collect();
        names.join(", ")
    }
}
