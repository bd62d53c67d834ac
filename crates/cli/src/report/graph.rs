//! perf's `--call-graph` option: how to draw the calls under a row.

use std::str::FromStr;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// A tree with percentages of the whole.
    Graph,
    /// A tree with percentages of the branch above.
    Fractal,
    /// Each chain as a list.
    Flat,
    /// Each chain on a line.
    Folded,
}

#[derive(Clone, Copy)]
pub enum Value {
    Percent,
    Period,
    Count,
}

#[derive(Clone, Copy)]
pub struct Graph {
    pub style: Option<Style>,
    pub is_caller_first: Option<bool>,
    pub value: Value,
    /// The least percentage that is drawn.
    pub threshold: Option<f64>,
    /// The most branches at each fork.
    pub branches: usize,
}

impl Default for Graph {
    fn default() -> Self {
        Self {
            style: Some(Style::Graph),
            is_caller_first: None,
            value: Value::Percent,
            threshold: None,
            branches: usize::MAX,
        }
    }
}

impl Graph {
    /// The least share of the whole that is drawn.
    pub fn share(&self) -> f64 {
        self.threshold.unwrap_or(0.5) / 100.0
    }
}

impl FromStr for Graph {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut it = Self::default();
        for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            // As in perf, a word may be cut short.
            let is = |name: &str| name.starts_with(&word.to_ascii_lowercase());
            match () {
                () if is("none") => it.style = None,
                () if is("graph") => it.style = Some(Style::Graph),
                () if is("flat") => it.style = Some(Style::Flat),
                () if is("fractal") => it.style = Some(Style::Fractal),
                () if is("folded") => it.style = Some(Style::Folded),
                () if is("caller") => it.is_caller_first = Some(true),
                () if is("callee") => it.is_caller_first = Some(false),
                () if is("function") => {}
                () if is("percent") => it.value = Value::Percent,
                () if is("period") => it.value = Value::Period,
                () if is("count") => it.value = Value::Count,
                () if is("address") || is("srcline") || is("branch") => {
                    return Err(format!(
                        "'{word}' is perf's but is not supported; frames are told apart by function"
                    ));
                }
                () if word.parse::<f64>().is_err() => {
                    return Err(format!(
                        "'{word}' is unknown; use graph, fractal, flat, folded, none, caller, callee, percent, \
                         period, count and numbers"
                    ));
                }
                () if it.threshold.is_none() => it.threshold = Some(percentage(word)?),
                () => match word.parse().map_err(|_| format!("'{word}' is not a number of branches"))? {
                    0 => it.branches = usize::MAX,
                    count => it.branches = count,
                },
            }
        }
        Ok(it)
    }
}

pub fn percentage(text: &str) -> Result<f64, String> {
    let value = text.trim().trim_end_matches('%').parse().ok().filter(|value| (0.0..=100.0).contains(value));
    value.ok_or_else(|| format!("'{text}' is not a percentage between 0 and 100"))
}
