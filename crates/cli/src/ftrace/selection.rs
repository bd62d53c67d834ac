//! Which calls to show, by perf ftrace's function and depth filters.

use std::convert::Infallible;
use std::str::FromStr;

use decoder::Kind;
use synth::{Call, Entry, FunctionId, Functions, Session};

use super::options::GraphOptions;

/// A name, or a pattern with `*`, `?` and `[a-z]`.
#[derive(Clone)]
pub struct Glob(String, Option<glob::Pattern>);

impl FromStr for Glob {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.to_owned(), text.parse().ok()))
    }
}

impl Glob {
    /// A name such as `operator[]` is no valid pattern, but matches itself. A symbol's version is optional.
    pub fn matches(&self, name: &str) -> bool {
        let matches = |name| self.0 == name || self.1.as_ref().is_some_and(|pattern| pattern.matches(name));
        matches(name) || name.split_once('@').is_some_and(|(bare, version)| version != "plt" && matches(bare))
    }
}

#[derive(clap::Args)]
pub struct Globs {
    /// Only these functions; this and the next three can be repeated
    #[arg(short = 'T', long, value_name = "GLOB")]
    trace_funcs: Vec<Glob>,

    /// Not these functions
    #[arg(short = 'N', long, value_name = "GLOB")]
    notrace_funcs: Vec<Glob>,

    /// Only these functions and what they call
    #[arg(short = 'G', long, value_name = "GLOB")]
    graph_funcs: Vec<Glob>,

    /// Neither these functions nor what they call
    #[arg(short = 'g', long, value_name = "GLOB")]
    nograph_funcs: Vec<Glob>,
}

impl Globs {
    pub fn is_empty(&self) -> bool {
        [&self.trace_funcs, &self.notrace_funcs, &self.graph_funcs, &self.nograph_funcs]
            .iter()
            .all(|it| it.is_empty())
    }

    fn verdict(&self, name: &str) -> Verdict {
        let any = |globs: &[Glob]| globs.iter().any(|glob| glob.matches(name));
        Verdict {
            is_traced: (self.trace_funcs.is_empty() || any(&self.trace_funcs)) && !any(&self.notrace_funcs),
            starts_graph: self.graph_funcs.is_empty() || any(&self.graph_funcs),
            ends_graph: any(&self.nograph_funcs),
        }
    }
}

/// What the globs say of one function.
#[derive(Clone, Copy)]
struct Verdict {
    is_traced: bool,
    starts_graph: bool,
    ends_graph: bool,
}

/// Whether `--graph-funcs` has let a frame in, or something has shut it out. It passes to callees.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    #[default]
    Outside,
    Inside,
    Excluded,
}

/// Where a frame stands with the filters.
#[derive(Clone, Copy)]
pub struct Standing {
    pub function: FunctionId,
    /// How many of its callers are traced. The filters shared with other commands do not change this.
    pub depth: u32,
    /// Whether its code is selected. Its thread and time may not be.
    pub is_shown: bool,
    is_traced: bool,
    reach: Reach,
}

pub struct Selection<'a> {
    functions: Functions<'a>,
    session: &'a Session,
    globs: &'a Globs,
    options: GraphOptions,
    /// By function.
    verdicts: Vec<Verdict>,
    /// That of the frame which ended last.
    reach_before: Reach,
}

impl<'a> Selection<'a> {
    pub fn new(session: &'a Session, globs: &'a Globs, options: GraphOptions) -> Self {
        let functions = session.functions();
        Self { functions, session, globs, options, verdicts: Vec::new(), reach_before: Reach::default() }
    }

    #[inline]
    pub fn enter(&mut self, call: &Call, parent: Option<&Standing>) -> Standing {
        let function = self.functions.at(call.function);
        if function.index() == self.verdicts.len() {
            self.verdicts.push(self.globs.verdict(&self.functions[function].name));
        }
        let verdict = self.verdicts[function.index()];
        let is_interrupt = |id| self.session.branches()[id].kind == Kind::Interrupt;
        let own = if verdict.ends_graph || self.options.hides_interrupts && call.by.is_some_and(is_interrupt)
        {
            Reach::Excluded
        } else if verdict.starts_graph {
            Reach::Inside
        } else {
            Reach::Outside
        };
        // A tail call does the rest of the work of the function that made it.
        let inherited = if call.entry == Entry::Tail {
            self.reach_before
        } else {
            parent.map(|it| it.reach).unwrap_or_default()
        };
        let (reach, depth) = (own.max(inherited), parent.map_or(0, |it| it.depth + u32::from(it.is_traced)));
        let is_traced = reach == Reach::Inside
            && verdict.is_traced
            && self.options.depth.is_none_or(|limit| depth < limit);
        Standing {
            function,
            depth,
            is_shown: is_traced && self.functions[function].is_selected,
            is_traced,
            reach,
        }
    }

    #[inline]
    pub fn leave(&mut self, standing: &Standing) {
        self.reach_before = standing.reach;
    }

    #[inline]
    pub fn name(&self, function: FunctionId) -> &str {
        &self.functions[function].name
    }
}
