//! Just enough of each instruction set to follow control flow.

mod a32;
mod a64;
mod t32;

use image::RegionId;

use crate::{Branch, Flags, Kind};

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// 64-bit Arm.
    A64,
    /// 32-bit Arm.
    A32,
    /// Thumb.
    T32,
}

impl Isa {
    /// The size of the instruction that makes a system call.
    pub fn system_call_size(self) -> u64 {
        match self {
            Self::A64 | Self::A32 => 4,
            Self::T32 => 2,
        }
    }
}

/// An address with the instruction set that runs there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The address.
    pub address: u64,
    /// The instruction set.
    pub isa: Isa,
}

impl Location {
    /// The instruction here, in `region`.
    pub fn instruction(self, code: &dyn Code, region: Option<RegionId>) -> Option<Instruction> {
        Instructions::new(code, region, self).next()
    }
}

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Where it is.
    pub address: u64,
    /// Its size in bytes.
    pub size: u8,
    /// What it does to control flow.
    pub flow: Flow,
}

/// What an instruction does to control flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Nothing.
    Next,
    /// Nothing, but the trace reports it as if it were a branch.
    Barrier,
    /// It waits for an event, which some trace units report as if it were a branch.
    Wait,
    /// It raises the system call exception.
    SupervisorCall,
    /// It branches.
    Branch {
        /// What kind of branch it is.
        kind: Kind,
        /// Whether it is conditional or indirect.
        flags: Flags,
        /// The target, if the instruction gives it.
        target: Option<Location>,
    },
}

impl Instruction {
    /// The address of the instruction after it.
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.size.into())
    }
}

impl Flow {
    fn direct(kind: Kind, address: u64, isa: Isa) -> Self {
        Self::Branch { kind, flags: Flags::empty(), target: Some(Location { address, isa }) }
    }

    fn indirect(kind: Kind) -> Self {
        Self::Branch { kind, flags: Flags::INDIRECT, target: None }
    }

    fn conditional(mut self, conditional: bool) -> Self {
        if let Self::Branch { flags, .. } = &mut self {
            *flags |= if conditional { Flags::CONDITIONAL } else { Flags::empty() };
        }
        self
    }
}

/// The `width` bits of `word` from bit `low` up.
fn bits(word: u32, low: u32, width: u32) -> u32 {
    word >> low & ((1 << width) - 1)
}

/// The low `width` bits of `value` as a signed number.
fn signed(value: u32, width: u32) -> i32 {
    (value << (32 - width)) as i32 >> (32 - width)
}

/// Where code bytes come from.
pub trait Code {
    /// Copies code from `address` on, and returns how many bytes there were.
    fn read(&self, region: RegionId, address: u64, into: &mut [u8]) -> usize;
}

impl Code for image::System {
    fn read(&self, region: RegionId, address: u64, into: &mut [u8]) -> usize {
        self.read(region, address, into)
    }
}

/// How much code is fetched at a time.
const WINDOW: usize = 64;

/// The instructions that follow each other from an address, for as long as there is code.
pub struct Instructions<'a> {
    code: &'a dyn Code,
    region: Option<RegionId>,
    next: Location,
    window: [u8; WINDOW],
    unread: std::ops::Range<usize>,
    /// How many more instructions the last Thumb `IT` makes conditional.
    in_it_block: u32,
}

impl<'a> Instructions<'a> {
    /// Starts at `start`, in `region`.
    pub fn new(code: &'a dyn Code, region: Option<RegionId>, start: Location) -> Self {
        Self { code, region, next: start, window: [0; WINDOW], unread: 0..0, in_it_block: 0 }
    }

    /// The next `N` bytes.
    #[inline]
    fn peek<const N: usize>(&mut self) -> Option<[u8; N]> {
        if self.unread.len() < N {
            self.unread = 0..self.code.read(self.region?, self.next.address, &mut self.window);
        }
        self.window[self.unread.clone()].first_chunk().copied()
    }

    fn thumb(&mut self) -> Option<(u8, Flow)> {
        let address = self.next.address as u32;
        let first = u16::from_le_bytes(self.peek()?);
        let (size, flow) = if t32::is_wide(first) {
            (4, t32::wide(u32::from_le_bytes(self.peek()?).rotate_left(16), address))
        } else {
            (2, t32::narrow(first, address))
        };
        let flow = flow.conditional(self.in_it_block > 0);
        self.in_it_block = self.in_it_block.checked_sub(1).unwrap_or_else(|| t32::it_block_length(first));
        Some((size, flow))
    }
}

impl Iterator for Instructions<'_> {
    type Item = Instruction;

    #[inline]
    fn next(&mut self) -> Option<Instruction> {
        let address = self.next.address;
        let (size, flow) = match self.next.isa {
            Isa::A64 => (4, a64::flow(u32::from_le_bytes(self.peek()?), address)),
            Isa::A32 => (4, a32::flow(u32::from_le_bytes(self.peek()?), address as u32)),
            Isa::T32 => self.thumb()?,
        };
        let instruction = Instruction { address, size, flow };
        self.unread.start += usize::from(size);
        self.next.address = instruction.end();
        Some(instruction)
    }
}

/// Whether the instruction just before `location` is a supervisor call.
pub(crate) fn follows_supervisor_call(code: &dyn Code, region: Option<RegionId>, location: Location) -> bool {
    let before =
        Location { address: location.address.wrapping_sub(location.isa.system_call_size()), ..location };
    before.instruction(code, region).is_some_and(|it| it.flow == Flow::SupervisorCall)
}

/// Whether a trace can say that the last instruction of `run`, which has `flow`, was not taken.
pub(crate) fn may_fall_through(run: &Branch, flow: Flow) -> bool {
    let Flow::Branch { flags, target, .. } = flow else { return true };
    // Some cores trace a branch to the next instruction as not taken, and a Thumb run may have
    // started inside an IT block.
    flags.contains(Flags::CONDITIONAL)
        || target.is_some_and(|target| target.address == run.end)
        || run.isa == Isa::T32 && run.instructions <= 4
}
