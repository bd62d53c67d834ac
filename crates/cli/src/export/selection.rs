//! Which calls to export.

use std::str::FromStr;

use anyhow::{Result, ensure};
use capture::SourceId;
use image::Thread;
use synth::{Call, CallSink, Filter, Functions, Happening, Instant, Return, Session, Summary, Timing};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::Args)]
pub struct Limits {
    /// Only calls that last this long, such as 500ns, 1.5us, 2ms or 1s, or 1000i for instructions
    #[arg(long, value_name = "LENGTH")]
    min_duration: Option<Length>,

    /// Only calls this deep or less; the outermost frame has depth 0
    #[arg(long, value_name = "N")]
    max_depth: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Length {
    Nanoseconds(u64),
    Instructions(u64),
}

impl FromStr for Length {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected =
            "expected a number and one of the units ns, us, ms, s and i (instructions), such as 10us";
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or(expected)?);
        let number = number.trim().parse::<f64>().ok().filter(|&number| number >= 0.0).ok_or(expected)?;
        let scale = match unit.trim() {
            "i" => return Ok(Self::Instructions(number.ceil() as u64)),
            "ns" => 1.0,
            "us" | "µs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            _ => return Err(expected),
        };
        Ok(Self::Nanoseconds((number * scale).round() as u64))
    }
}

/// A session with the limits on its calls.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub session: &'a Session,
    limits: Limits,
    /// Whether times are real. Others are the same for every branch, and are left out.
    pub is_timed: bool,
}

impl<'a> Selection<'a> {
    pub fn new(session: &'a Session, limits: Limits) -> Result<Self> {
        let is_timed = matches!(session.timing(), Timing::Real(_));
        ensure!(
            is_timed || !matches!(limits.min_duration, Some(Length::Nanoseconds(_))),
            "{}. Or count instructions, as in --min-duration 1000i",
            synth::Error::Timeless("--min-duration")
        );
        Ok(Self { session, limits, is_timed })
    }

    /// The time of `instant`, if it is real.
    #[inline]
    pub fn time(&self, instant: Instant) -> Option<u64> {
        instant.time.filter(|_| self.is_timed)
    }

    /// Whether either time of a frame lies between timestamps.
    #[inline]
    pub fn is_interpolated(&self, call: &Call, end: &Return) -> bool {
        self.is_timed && !(call.at.is_measured && end.at.is_measured)
    }

    #[inline]
    pub fn is_long_enough(&self, from: Instant, to: Instant) -> bool {
        match self.limits.min_duration {
            None => true,
            Some(Length::Instructions(least)) => to.instructions - from.instructions >= least,
            Some(Length::Nanoseconds(least)) => {
                to.time.unwrap_or(0).saturating_sub(from.time.unwrap_or(0)) >= least
            }
        }
    }

    #[inline]
    pub fn is_within_limits(&self, call: &Call, end: &Return) -> bool {
        self.limits.max_depth.is_none_or(|most| call.depth <= most) && self.is_long_enough(call.at, end.at)
    }

    /// Whether a frame passes the limits and the whole filter.
    #[inline]
    pub fn keeps(&self, call: &Call, end: &Return, functions: &mut Functions) -> bool {
        self.is_within_limits(call, end) && self.session.selects_frame(call, end) && {
            let function = functions.at(call.function);
            functions[function].is_selected
        }
    }

    /// Tells `sink` of the frames that are kept and of their callers, without which a tree has no true depth.
    pub fn with_callers<S: CallSink>(self, sink: &mut S) -> Result<Summary, S::Error> {
        if self.limits == Limits::default() && self.session.options().filter == Filter::default() {
            return self.session.calls(sink);
        }
        let functions = self.session.functions();
        let (slots, free, waiting) = Default::default();
        self.session.calls(&mut Deferred { selection: self, functions, sink, slots, free, waiting })
    }
}

/// Holds back the start of each frame until it, or one in it, ends and proves to be kept.
struct Deferred<'a, S: CallSink> {
    selection: Selection<'a>,
    functions: Functions<'a>,
    sink: &'a mut S,
    slots: Vec<Slot<S::Frame>>,
    free: Vec<usize>,
    /// Room for the frames that are about to be told of.
    waiting: Vec<usize>,
}

struct Slot<F> {
    call: Call,
    parent: Option<usize>,
    /// The sink's frame, once it has been told.
    told: Option<F>,
}

impl<S: CallSink> Deferred<'_, S> {
    fn tell(&mut self, innermost: usize) {
        let outwards = std::iter::successors(Some(innermost), |&index| self.slots[index].parent);
        self.waiting.extend(outwards.take_while(|&index| self.slots[index].told.is_none()));
        while let Some(index) = self.waiting.pop() {
            let Slot { call, parent, .. } = self.slots[index];
            let parent = parent.and_then(|parent| self.slots[parent].told.as_mut());
            self.slots[index].told = Some(self.sink.enter(&call, parent));
        }
    }
}

impl<S: CallSink> CallSink for Deferred<'_, S> {
    /// The index of its slot.
    type Frame = usize;
    type Error = S::Error;

    #[inline]
    fn enter(&mut self, call: &Call, parent: Option<&mut usize>) -> usize {
        let slot = Slot { call: *call, parent: parent.copied(), told: None };
        let Some(index) = self.free.pop() else {
            self.slots.push(slot);
            return self.slots.len() - 1;
        };
        self.slots[index] = slot;
        index
    }

    #[inline]
    fn leave(&mut self, index: usize, call: &Call, end: &Return, parent: Option<&mut usize>) {
        if self.selection.keeps(call, end, &mut self.functions) {
            self.tell(index);
        }
        if let Some(frame) = self.slots[index].told.take() {
            self.sink.leave(frame, call, end, parent.and_then(|parent| self.slots[*parent].told.as_mut()));
        }
        self.free.push(index);
    }

    fn happening(&mut self, happening: &Happening, at: Instant) {
        self.sink.happening(happening, at);
    }

    fn resume(&mut self, thread: Thread, source: SourceId, since: Instant, at: Instant) {
        self.sink.resume(thread, source, since, at);
    }

    fn flush(&mut self) -> Result<(), S::Error> {
        self.sink.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_needs_a_unit() {
        assert_eq!("1.5us".parse(), Ok(Length::Nanoseconds(1500)));
        assert_eq!("2 ms".parse(), Ok(Length::Nanoseconds(2_000_000)));
        assert_eq!("1000i".parse(), Ok(Length::Instructions(1000)));
        assert!(["10", "us", "-1s", "3h", "nan", ""].iter().all(|text| text.parse::<Length>().is_err()));
    }
}
