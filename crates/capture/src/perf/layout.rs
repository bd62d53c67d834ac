//! The numbers that the format is built from.

/// The first bytes of a little-endian file.
pub const MAGIC: &[u8; 8] = b"PERFILE2";
/// The size of the header in file mode.
pub const FILE_HEADER: usize = 104;
/// The size of the header in pipe mode.
pub const PIPE_HEADER: usize = 16;
/// The size of the header of every record.
pub const RECORD_HEADER: usize = 8;

macro_rules! record_kinds {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: u32 = $value;)*

        /// What follows `PERF_RECORD_` in the name of a type.
        pub fn name(kind: u32) -> Option<&'static str> {
            match kind {
                $($name => Some(stringify!($name)),)*
                _ => None,
            }
        }
    };
}

/// Record types. The kernel writes those below [`HEADER_ATTR`](kind::HEADER_ATTR).
pub mod kind {
    record_kinds! {
        MMAP = 1,
        LOST = 2,
        COMM = 3,
        EXIT = 4,
        THROTTLE = 5,
        UNTHROTTLE = 6,
        FORK = 7,
        READ = 8,
        SAMPLE = 9,
        MMAP2 = 10,
        AUX = 11,
        ITRACE_START = 12,
        LOST_SAMPLES = 13,
        SWITCH = 14,
        SWITCH_CPU_WIDE = 15,
        NAMESPACES = 16,
        KSYMBOL = 17,
        BPF_EVENT = 18,
        CGROUP = 19,
        TEXT_POKE = 20,
        AUX_OUTPUT_HW_ID = 21,
        HEADER_ATTR = 64,
        HEADER_TRACING_DATA = 66,
        HEADER_BUILD_ID = 67,
        FINISHED_ROUND = 68,
        ID_INDEX = 69,
        AUXTRACE_INFO = 70,
        AUXTRACE = 71,
        AUXTRACE_ERROR = 72,
        THREAD_MAP = 73,
        CPU_MAP = 74,
        EVENT_UPDATE = 78,
        TIME_CONV = 79,
        HEADER_FEATURE = 80,
        COMPRESSED = 81,
        FINISHED_INIT = 82,
        COMPRESSED2 = 83,
        SIMPLEPERF_KERNEL_SYMBOL = 32769,
        SIMPLEPERF_SPLIT = 32772,
        SIMPLEPERF_SPLIT_END = 32773,
        SIMPLEPERF_EVENT_ID = 32774,
        SIMPLEPERF_TRACING_DATA = 32777,
    }
}

/// Bits in the `misc` field of a record header. Their meaning depends on the record type.
pub mod misc {
    pub const MODE: u16 = 7;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_PREEMPT: u16 = 1 << 14;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

/// The optional sections that follow the data.
pub mod feature {
    pub const TRACING_DATA: u8 = 1;
    pub const BUILD_ID: u8 = 2;
    pub const HOSTNAME: u8 = 3;
    pub const OS_RELEASE: u8 = 4;
    pub const VERSION: u8 = 5;
    pub const ARCH: u8 = 6;
    pub const CPU_COUNT: u8 = 7;
    pub const CPU_DESCRIPTION: u8 = 8;
    pub const CPUID: u8 = 9;
    pub const COMMAND_LINE: u8 = 11;
    pub const EVENT_DESCRIPTION: u8 = 12;
    pub const BRANCH_STACK: u8 = 15;
    pub const PMU_MAPPINGS: u8 = 16;
    pub const AUXTRACE: u8 = 18;
    pub const COMPRESSED: u8 = 27;
    pub const SIMPLEPERF_FILE: u8 = 128;
    pub const SIMPLEPERF_META_INFO: u8 = 129;
    pub const SIMPLEPERF_FILE2: u8 = 132;
    pub const SIMPLEPERF_INIT_MAP: u8 = 134;
}
