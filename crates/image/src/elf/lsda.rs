//! The call-site table of a language-specific data area, as GCC, Clang and rustc write it.

use gimli::{DwEhPe, Reader};

use super::{Elf, Input};

/// The landing pad for the instruction at `call`, in the function at `function` whose area is at `lsda`.
pub(super) fn landing_pad(elf: &Elf, lsda: u64, function: u64, call: u64) -> Option<u64> {
    let mut input = Input::new(elf.bytes_from(lsda)?, elf.dwarf_endian());
    let pads = match DwEhPe(input.read_u8().ok()?) {
        gimli::DW_EH_PE_omit => function,
        encoding => {
            let base = if encoding.application() == gimli::DW_EH_PE_pcrel { lsda.wrapping_add(1) } else { 0 };
            base.wrapping_add(value(&mut input, encoding, elf)?)
        }
    };
    let type_table = DwEhPe(input.read_u8().ok()?);
    if type_table != gimli::DW_EH_PE_omit {
        input.skip_leb128().ok()?;
    }
    let encoding = DwEhPe(input.read_u8().ok()?);
    let length = usize::try_from(input.read_uleb128().ok()?).ok()?;
    let mut sites = input.split(length).ok()?;

    let offset = call - function;
    loop {
        let mut field = || value(&mut sites, encoding, elf);
        let (start, length, pad) = (field()?, field()?, field()?);
        sites.skip_leb128().ok()?; // The action.
        if offset.checked_sub(start)? < length {
            return (pad != 0).then(|| pads.wrapping_add(pad));
        }
    }
}

fn value(input: &mut Input<'_>, encoding: DwEhPe, elf: &Elf) -> Option<u64> {
    let value = match encoding.format() {
        gimli::DW_EH_PE_absptr => input.read_address(elf.address_size()),
        gimli::DW_EH_PE_uleb128 => input.read_uleb128(),
        gimli::DW_EH_PE_udata2 => input.read_u16().map(u64::from),
        gimli::DW_EH_PE_udata4 => input.read_u32().map(u64::from),
        gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => input.read_u64(),
        gimli::DW_EH_PE_sleb128 => input.read_sleb128().map(|value| value as u64),
        gimli::DW_EH_PE_sdata2 => input.read_i16().map(|value| value as u64),
        gimli::DW_EH_PE_sdata4 => input.read_i32().map(|value| value as u64),
        _ => return None,
    };
    value.ok()
}
