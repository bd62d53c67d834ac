//! Lists the functions whose single calls ran the most instructions.
//!
//! ```text
//! cargo run -p etmdecode-synth --example longest_calls testdata/demo/perf.data
//! ```

use std::collections::HashMap;

use etmdecode_synth::{Error, Options, Session};

fn main() -> Result<(), Error> {
    let path = std::env::args_os().nth(1).unwrap_or("perf.data".into());
    let session = Session::open(path, Options::default())?;
    session.capture().require_trace()?;

    let (mut functions, mut longest) = (session.functions(), HashMap::new());
    let summary = session.pairs(|call, end| {
        let most = longest.entry(functions.at(call.function)).or_insert(0);
        *most = end.total.instructions.max(*most);
        Ok::<_, Error>(())
    })?;

    let mut longest: Vec<_> = longest.into_iter().map(|(id, most)| (most, &functions[id].name)).collect();
    longest.sort();
    longest.iter().rev().take(10).for_each(|(most, name)| println!("{most:>12}  {name}"));
    summary.problems(session.system()).iter().for_each(|problem| eprintln!("{problem}"));
    Ok(())
}
