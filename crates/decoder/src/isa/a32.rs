//! A32 control flow.

use super::{Flow, Isa, bits, signed};
use crate::Kind;

const SP: u32 = 13;
const LR: u32 = 14;
const PC: u32 = 15;

pub(super) fn flow(word: u32, address: u32) -> Flow {
    let target = address.wrapping_add(8).wrapping_add_signed(signed(word, 24) * 4);
    match word >> 28 {
        0xf => unconditional(word, target),
        condition => conditional(word, target).conditional(condition != 0xe),
    }
}

fn unconditional(word: u32, target: u32) -> Flow {
    if bits(word, 25, 3) == 0b101 {
        Flow::direct(Kind::Call, (target | bits(word, 24, 1) << 1).into(), Isa::T32) // BLX
    } else if word & 0x0e50_0000 == 0x0810_0000 {
        Flow::indirect(Kind::ExceptionReturn) // RFE
    } else if word & 0x0ff0_00f0 == 0x0570_0060 {
        Flow::Barrier // ISB
    } else {
        Flow::Next
    }
}

fn conditional(word: u32, target: u32) -> Flow {
    let is = |mask: u32, value: u32| word & mask == value;
    let (base, destination, load) = (bits(word, 16, 4), bits(word, 12, 4), bits(word, 20, 1) == 1);
    let return_if = |returns| Flow::indirect(if returns { Kind::Return } else { Kind::Jump });
    match bits(word, 25, 3) {
        0b000 if is(0x0ff0_00f0, 0x0120_0010) => return_if(bits(word, 0, 4) == LR), // BX
        0b000 if is(0x0ff0_00f0, 0x0120_0020) => Flow::indirect(Kind::Jump),        // BXJ
        0b000 if is(0x0ff0_00f0, 0x0120_0030) => Flow::indirect(Kind::Call),        // BLX
        0b000 if is(0x0fff_ffff, 0x0160_006e) => Flow::indirect(Kind::ExceptionReturn), // ERET
        0b001 if is(0x0fff_fffe, 0x0320_f002) => Flow::Wait,
        // Multiplies and the extra loads and stores share the data-processing space.
        0b000 if is(0x90, 0x90) => Flow::Next,
        // Opcodes 8 to 11 compare, or are miscellaneous instructions: none writes its destination.
        0b000 | 0b001 if destination == PC && bits(word, 23, 2) != 0b10 => match bits(word, 20, 1) {
            1 => Flow::indirect(Kind::ExceptionReturn), // SUBS PC, LR and the like
            _ => return_if(is(0x0fff_ffff, 0x01a0_f00e)), // MOV PC, LR
        },
        0b011 if is(0x10, 0x10) => Flow::Next, // media instructions
        0b010 | 0b011 if load && destination == PC && bits(word, 22, 1) == 0 => return_if(base == SP), // LDR
        0b100 if load && bits(word, PC, 1) == 1 => match bits(word, 22, 1) {
            1 => Flow::indirect(Kind::ExceptionReturn), // LDM with ^
            // Code with APCS frames returns by loading SP and PC together, from the frame pointer.
            _ => return_if(base == SP || bits(word, SP, 1) == 1),
        },
        0b101 => Flow::direct(
            if bits(word, 24, 1) == 1 { Kind::Call } else { Kind::Jump },
            target.into(),
            Isa::A32,
        ),
        0b111 if bits(word, 24, 1) == 1 => Flow::SupervisorCall,
        0b111 if is(0x0fff_0fff, 0x0e07_0f95) => Flow::Barrier, // CP15ISB
        _ => Flow::Next,
    }
}
