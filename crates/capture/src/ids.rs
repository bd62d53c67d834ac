//! The numbers that name things in a capture.

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// A process ID. The idle task is 0.
    Pid(i32)
}
id! {
    /// A thread ID. The idle task is 0.
    Tid(i32)
}
id! {
    /// A CPU, as the kernel numbers them.
    Cpu(u32)
}
id! {
    /// A CoreSight trace channel ID, which tells the sources in a formatted buffer apart.
    #[derive(serde::Serialize, serde::Deserialize)]
    TraceId(u8)
}
id! {
    /// A trace unit's index in [`Capture::sources`](crate::Capture::sources).
    SourceId(u32)
}
id! {
    /// A place on the sideband's time line: perf time in nanoseconds, or the record's position
    /// in a capture whose records carry no time.
    Moment(u64)
}

impl Pid {
    /// Stands for a process that the capture does not identify.
    pub const UNKNOWN: Self = Self(-1);
}

impl Tid {
    /// Stands for a thread that the capture does not identify.
    pub const UNKNOWN: Self = Self(-1);
}

impl TraceId {
    /// Whether a source may use this ID. The formatter reserves the others.
    pub fn is_valid(self) -> bool {
        (1..0x70).contains(&self.0)
    }
}

impl Moment {
    /// Later than everything in a capture.
    pub const END: Self = Self(u64::MAX);
}
