//! Lists where each indirect call went, and how often.
//!
//! ```text
//! cargo run -p etmdecode-synth --example indirect_targets perf.data
//! ```

use std::collections::BTreeMap;

use etmdecode_synth::decoder::{Flags, Kind};
use etmdecode_synth::{Error, Options, Place, Sample, Session};

fn main() -> Result<(), Error> {
    let path = std::env::args_os().nth(1).unwrap_or("perf.data".into());
    let session = Session::open(path, Options::default())?;
    session.capture().require_trace()?;

    let (mut functions, mut counts) = (session.functions(), BTreeMap::new());
    session.samples(None, |sample| {
        if let Sample::Branch(sample) = sample
            && sample.branch.kind == Kind::Call
            && sample.branch.flags.contains(Flags::INDIRECT)
        {
            let ends = [Place::source(sample.branch), Place::target(sample.branch)];
            *counts.entry(ends.map(|place| functions.at(place))).or_insert(0_u64) += 1;
        }
        Ok::<_, Error>(())
    })?;

    for ([caller, callee], count) in counts {
        println!("{count:>12}  {} -> {}", functions[caller].name, functions[callee].name);
    }
    Ok(())
}
