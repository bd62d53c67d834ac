//! What the options and the capture decide about the lines.

use anyhow::{Result, bail};
use capture::Protocol;
use capture::perf::{AttrFlags, SampleType};
use decoder::{Branch, Kind};
use synth::{Sampling, Session, Timing};

use super::fields::{Choice, Fields, LineType, Selection};
use crate::args::Itrace;

/// How one type of line looks.
#[derive(Clone)]
pub struct Style {
    pub fields: Fields,
    /// The name of its event, padded, with what follows it.
    pub event: String,
    /// Whether its lines have call chains, which takes the padding from the thread's name.
    pub has_call_chain: bool,
}

pub struct Format {
    pub itrace: Itrace,
    pub sampling: Option<Sampling>,
    pub branches: Style,
    pub instructions: Style,
    pub nanoseconds: bool,
    /// The width that the name of a binary is padded and cut to.
    pub dso_width: Option<usize>,
    pub is_pt: bool,
}

impl Format {
    pub fn new(session: &Session, itrace: Itrace, choices: &[Choice]) -> Result<Self> {
        let capture = session.capture();
        let is_pt = capture.sources.iter().any(|source| matches!(source.protocol, Protocol::Pt(_)));
        let selection = Selection::new(choices, LineType::Hardware)?;
        let mut absent = Fields::empty();
        absent.set(Fields::TIME, session.timing() == Timing::None);
        absent.set(
            Fields::CPU,
            match capture.trace_event() {
                Some(event) => {
                    !event.attr.sample_type.contains(SampleType::CPU) || is_pt && capture.per_thread
                }
                None => capture.sources.iter().filter(|source| source.cpu.is_some()).count() < 2,
            },
        );
        if absent.contains(Fields::TIME) && selection.names(Fields::TIME) {
            bail!(
                "-F: this trace has no time. Leave the field out, or record with `-e cs_etm/timestamp/` or `-e intel_pt/tsc/`"
            );
        }
        let fields = selection.without(absent);

        let sampling = itrace.sampling(session);
        let named = |name| {
            format!("{name}{}", capture.trace_event().map(|it| modifiers(it.attr.flags)).unwrap_or_default())
        };
        let (branches, instructions) = (named("branches"), named("instructions"));
        let made = [itrace.branches.then_some(&branches), sampling.and(Some(&instructions))];
        let width = capture
            .events
            .iter()
            .map(|event| &event.name)
            .chain(made.into_iter().flatten())
            .map(String::len)
            .max();
        let style = |fields, name: &str, has_call_chain| Style {
            fields,
            event: format!("{name:>0$}: ", width.unwrap_or(0)),
            has_call_chain,
        };
        Ok(Self {
            branches: style(
                if selection.is_custom { fields } else { fields | Fields::ADDR },
                &branches,
                false,
            ),
            instructions: style(fields, &instructions, itrace.call_chain > 0),
            itrace,
            sampling,
            nanoseconds: false,
            dso_width: None,
            is_pt,
        })
    }

    /// Whether `--itrace` asks for `branch`.
    pub fn shows(&self, branch: &Branch) -> bool {
        let Itrace { calls, returns, .. } = self.itrace;
        let (is_call, is_return) = match branch.kind {
            Kind::Fallthrough if !branch.ends_trace() => return false,
            Kind::Call | Kind::SystemCall | Kind::Trap | Kind::Interrupt => (true, false),
            Kind::Return | Kind::SystemReturn | Kind::ExceptionReturn => (false, true),
            Kind::Begin => (!self.is_pt, true),
            _ => (false, false),
        };
        let ends = branch.ends_trace();
        !(calls || returns) || calls && (is_call || ends) || returns && (is_return || ends && !self.is_pt)
    }
}

/// What perf adds to an event's name for the privileges that it covers.
fn modifiers(flags: AttrFlags) -> String {
    use AttrFlags as F;
    let levels = [(F::EXCLUDE_KERNEL, 'k'), (F::EXCLUDE_USER, 'u'), (F::EXCLUDE_HV, 'h')];
    let machines = [(F::EXCLUDE_HOST, 'H'), (F::EXCLUDE_GUEST, 'G')];
    let groups = [levels.as_slice(), &machines]
        .into_iter()
        .filter(|group| group.iter().any(|&(flag, _)| flags.contains(flag)));
    let letters: String =
        groups.flatten().filter(|&&(flag, _)| !flags.contains(flag)).map(|&(_, letter)| letter).collect();
    if letters.is_empty() { letters } else { format!(":{letters}") }
}
