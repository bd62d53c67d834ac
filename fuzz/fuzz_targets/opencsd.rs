//! The OpenCSD wrapper, for every protocol, with its packet printer.
#![no_main]

use etmdecode_fuzz::{Family, Trace};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(trace) = Trace::parse(input) {
        trace.exercise(Family::OpenCsd);
    }
});
