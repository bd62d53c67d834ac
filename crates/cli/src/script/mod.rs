//! `etmdecode script`.

mod columns;
mod fields;
mod format;
mod printer;
mod text;

use std::num::NonZeroU64;

use anyhow::Result;
use fields::{Choice, Fields};
use format::Format;
use printer::{Printer, Shared};
use synth::Request;

use crate::args::{FilterArgs, Input, Itrace};
use crate::{diagnosis, output};

/// Print calls, branches or instructions, with perf script's options and layout
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  etmdecode script -F +callindent                     Calls, indented by depth
  etmdecode script --call-ret-trace                   Calls and returns
  etmdecode script --itrace=b -F +flags,+addr         Every taken branch
  etmdecode script --itrace=i1000ig                   A call chain every 1000 instructions")]
pub struct Args {
    /// What to print [default: cewp]
    ///
    /// b branches, c calls, r returns, e errors, w PTWRITEs, p power events;
    /// iN[i|ns|us|ms] an instruction every N, with gN call chains and lN branch stacks;
    /// Z ignore timestamps, T take them as the kernel's time
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    itrace: Option<Itrace>,

    /// The fields to print, or changes such as +callindent,-period
    ///
    /// comm, pid, tid, cpu, time, period, event, flags, callindent, ip, sym, symoff, dso, addr,
    /// brstack, brstacksym, insn, insnlen, disasm, srcline, ipc, synth, trace.
    /// A prefix of hw:, sw:, trace:, synth: or raw: limits it to that type of event
    #[arg(short = 'F', long, allow_hyphen_values = true)]
    fields: Vec<Choice>,

    /// Show times to the nanosecond
    #[arg(long)]
    ns: bool,

    /// Show calls as an indented tree
    #[arg(long)]
    call_trace: bool,

    /// Show calls and returns as an indented tree
    #[arg(long)]
    call_ret_trace: bool,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    filter: FilterArgs,
}

impl Args {
    fn itrace(&self) -> Itrace {
        let mut itrace = self.itrace.unwrap_or_default();
        if self.call_trace || self.call_ret_trace || !itrace.selects_output() {
            let returns = itrace.returns || self.call_ret_trace;
            itrace = Itrace {
                branches: true,
                calls: true,
                returns,
                errors: true,
                ptwrites: true,
                power: true,
                ..itrace
            };
        }
        itrace
    }

    fn choices(&self) -> Vec<Choice> {
        let tree = |added| Choice::change(added, Fields::IP | Fields::ADDR | Fields::EVENT | Fields::PERIOD);
        let presets = [
            (self.call_trace, tree(Fields::CALLINDENT)),
            (self.call_ret_trace, tree(Fields::CALLINDENT | Fields::FLAGS)),
        ];
        presets
            .into_iter()
            .filter_map(|(wanted, choice)| wanted.then_some(choice))
            .chain(self.fields.clone())
            .collect()
    }
}

pub fn run(args: Args) -> Result<()> {
    let itrace = args.itrace();
    let options = synth::Options {
        filter: args.filter.filter(),
        timestamps: itrace.timestamps,
        ..args.input.options()
    };
    let session = args.input.open_trace(options)?;
    let format = Format {
        nanoseconds: args.ns || args.call_trace || args.call_ret_trace,
        dso_width: args.call_trace.then_some(50),
        ..Format::new(&session, itrace, &args.choices())?
    };
    let indents = itrace.branches && format.branches.fields.contains(Fields::CALLINDENT);
    let request = Request {
        branches: itrace.branches,
        depths: indents,
        instructions: format.sampling,
        resolution: NonZeroU64::new(if format.nanoseconds { 1 } else { 1000 }).unwrap_or(NonZeroU64::MIN),
        ..Request::default()
    };
    let out = output::stdout()?;
    let shared = Shared {
        session: &session,
        format: &format,
        out: &out,
        width: Default::default(),
        has_output: false.into(),
    };
    let summary = session.rounds(request, || Printer::new(&shared), Printer::print)?;
    diagnosis::conclude(&session, &summary)?;
    if !shared.has_output.into_inner() {
        output::warn(
            "the trace was decoded, but has nothing that --itrace and the filters select; try --itrace=b",
        );
    }
    Ok(())
}
