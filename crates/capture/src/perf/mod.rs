//! The perf.data format, as perf and simpleperf write it.
//!
//! Each module holds one part of the format, both how it is read and how it is written.

mod aux_area;
mod change;
mod event;
mod features;
mod layout;
mod metadata;
mod sample;
mod wire;
mod writer;

pub use aux_area::{Aux, AuxFlags, Auxtrace, HwId};
pub use event::{Attr, AttrFlags, Event, SampleType};
pub use features::Features;
pub use metadata::{CoreSightCpu, CoreSightInfo, PtInfo, TraceInfo};
pub use sample::{BranchEntry, Sample};
pub use writer::{Compression, IdIndexEntry, Writer};
