//! A safe wrapper around an OpenCSD decode tree with one source.
#![allow(unsafe_code, reason = "OpenCSD is a C++ library")]

use std::ffi::c_void;

use capture::{CoreProfile, Etm3Config, Protocol};
use image::Security;
use opencsd_sys as sys;
use parking_lot::Mutex;

use crate::{Cause, Context, Flags, Isa, Kind};

/// OpenCSD keeps its trees and its error log in globals that it does not lock.
static LIBRARY: Mutex<()> = Mutex::new(());

/// What OpenCSD finds in the trace.
#[derive(Clone, Copy, Debug)]
pub(super) enum Element {
    /// Instructions ran. `kind` is the last one's, if it is a branch that was taken.
    Range {
        start: u64,
        end: u64,
        last_size: u8,
        instructions: u32,
        isa: Isa,
        kind: Kind,
        flags: Flags,
    },
    Unreadable(u64),
    Exception {
        number: u16,
        return_address: Option<u64>,
    },
    ExceptionReturn,
    Context(Context),
    Timestamp(u64),
    Cycles(u32),
    Gap(Cause),
}

/// The other side of OpenCSD's callbacks.
pub(super) trait Client {
    /// Takes an element from the packet at `offset`.
    fn element(&mut self, offset: u32, element: Element);
    fn read(&mut self, address: u64, into: &mut [u8]) -> usize;
}

/// OpenCSD refused the trace unit's configuration.
pub(super) struct Unsupported;

/// Decodes all of `bytes`.
pub(super) fn decode<C: Client>(
    protocol: &Protocol,
    bytes: &[u8],
    client: &mut C,
) -> Result<(), Unsupported> {
    let _library = LIBRARY.lock();
    let tree = Tree::new(protocol)?;
    let context = std::ptr::from_mut(client);
    // SAFETY: the tree is live, and is destroyed before `client`'s borrow ends. The callbacks are
    // instantiated for the type that `context` points to.
    unsafe {
        sys::ocsd_dt_set_gen_elem_outfn(tree.0, Some(on_element::<C>), context.cast());
        let any = sys::_ocsd_mem_space_acc_t_OCSD_MEM_SPACE_ANY;
        sys::ocsd_dt_add_callback_mem_acc(tree.0, 0, u64::MAX, any, Some(on_read::<C>), context.cast());
    }
    let mut done = 0;
    while done < bytes.len() {
        let (response, used) = tree.process(sys::_ocsd_datapath_op_t_OCSD_OP_DATA, done, &bytes[done..]);
        done += used.max(1);
        if response >= sys::_ocsd_datapath_resp_t_OCSD_RESP_FATAL_NOT_INIT {
            // SAFETY: OpenCSD is not running, so nothing else uses the pointer.
            unsafe { &mut *context }.element(done as u32, Element::Gap(Cause::BadPacket));
            tree.process(sys::_ocsd_datapath_op_t_OCSD_OP_RESET, done, &[]);
        }
    }
    tree.process(sys::_ocsd_datapath_op_t_OCSD_OP_EOT, done, &[]);
    Ok(())
}

struct Tree(sys::dcd_tree_handle_t);

impl Tree {
    fn new(protocol: &Protocol) -> Result<Self, Unsupported> {
        /// The tree has one source, but its decoder must have a valid ID.
        const ID: u32 = 0x10;
        let profile = |profile| match profile {
            CoreProfile::Application => sys::_ocsd_core_profile_profile_CortexA,
            CoreProfile::RealTime => sys::_ocsd_core_profile_profile_CortexR,
            CoreProfile::Microcontroller => sys::_ocsd_core_profile_profile_CortexM,
        };
        // SAFETY: takes no pointers.
        let tree =
            Self(unsafe { sys::ocsd_create_dcd_tree(sys::_ocsd_dcd_tree_src_t_OCSD_TRC_SRC_SINGLE, 0) });
        match *protocol {
            Protocol::Etm4(config) => {
                let arch_ver = match (config.architecture, config.profile) {
                    (7, _) => sys::_ocsd_arch_version_ARCH_V7,
                    (_, CoreProfile::Microcontroller) => sys::_ocsd_arch_version_ARCH_V8,
                    _ => sys::_ocsd_arch_version_ARCH_AA64,
                };
                let (reg_idr0, reg_idr1, reg_idr2, reg_idr8) =
                    (config.idr0, config.idr1, config.idr2, config.idr8);
                let (reg_configr, reg_traceidr, core_prof) = (config.configr, ID, profile(config.profile));
                match config.devarch {
                    Some(reg_devarch) => tree.add(
                        sys::OCSD_BUILTIN_DCD_ETE,
                        &sys::ocsd_ete_cfg {
                            reg_idr0,
                            reg_idr1,
                            reg_idr2,
                            reg_idr8,
                            reg_devarch,
                            reg_configr,
                            reg_traceidr,
                            arch_ver,
                            core_prof,
                        },
                    ),
                    None => tree.add(
                        sys::OCSD_BUILTIN_DCD_ETMV4I,
                        &sys::ocsd_etmv4_cfg {
                            reg_idr0,
                            reg_idr1,
                            reg_idr2,
                            reg_idr8,
                            reg_idr9: 0,
                            reg_idr10: 0,
                            reg_idr11: 0,
                            reg_idr12: 0,
                            reg_idr13: 0,
                            reg_configr,
                            reg_traceidr,
                            arch_ver,
                            core_prof,
                        },
                    ),
                }
            }
            Protocol::Etm3(config) | Protocol::Ptm(config) => {
                let Etm3Config { cr: reg_ctrl, ccer: reg_ccer, idr: reg_idr, .. } = config;
                let (reg_trc_id, arch_ver, core_prof) =
                    (ID, sys::_ocsd_arch_version_ARCH_V7, profile(config.profile));
                match protocol {
                    Protocol::Ptm(_) => tree.add(
                        sys::OCSD_BUILTIN_DCD_PTM,
                        &sys::ocsd_ptm_cfg { reg_idr, reg_ctrl, reg_ccer, reg_trc_id, arch_ver, core_prof },
                    ),
                    _ => tree.add(
                        sys::OCSD_BUILTIN_DCD_ETMV3,
                        &sys::ocsd_etmv3_cfg { reg_idr, reg_ctrl, reg_ccer, reg_trc_id, arch_ver, core_prof },
                    ),
                }
            }
            _ => Err(Unsupported),
        }
    }

    /// `config` must be the structure that the decoder called `name` takes.
    fn add<T>(self, name: &[u8], config: &T) -> Result<Self, Unsupported> {
        if self.0.is_null() {
            return Err(Unsupported);
        }
        let flags = sys::OCSD_CREATE_FLG_FULL_DECODER as i32;
        // SAFETY: the tree is live, `name` is one of OpenCSD's own C strings, and `config` is copied.
        let error = unsafe {
            sys::ocsd_dt_create_decoder(
                self.0,
                name.as_ptr().cast(),
                flags,
                std::ptr::from_ref(config).cast(),
                &mut 0,
            )
        };
        if error == 0 { Ok(self) } else { Err(Unsupported) }
    }

    /// Returns OpenCSD's response and the number of bytes that it used.
    fn process(
        &self,
        operation: sys::ocsd_datapath_op_t,
        offset: usize,
        bytes: &[u8],
    ) -> (sys::ocsd_datapath_resp_t, usize) {
        let (length, mut used) = (bytes.len().min(1 << 30) as u32, 0);
        // SAFETY: the tree is live, and reads at most `length` bytes.
        let response = unsafe {
            sys::ocsd_dt_process_data(self.0, operation, offset as u32, length, bytes.as_ptr(), &mut used)
        };
        (response, used as usize)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and a null one is allowed.
        unsafe { sys::ocsd_destroy_dcd_tree(self.0) }
    }
}

unsafe extern "C" fn on_read<C: Client>(
    client: *const c_void,
    address: u64,
    _: sys::ocsd_mem_space_acc_t,
    length: u32,
    into: *mut u8,
) -> u32 {
    // SAFETY: `decode` registered a `C`, and OpenCSD passes a buffer of `length` bytes.
    let (client, into) = unsafe {
        (&mut *client.cast_mut().cast::<C>(), std::slice::from_raw_parts_mut(into, length as usize))
    };
    client.read(address, into) as u32
}

unsafe extern "C" fn on_element<C: Client>(
    client: *const c_void,
    offset: u32,
    _: u8,
    element: *const sys::ocsd_generic_trace_elem,
) -> sys::ocsd_datapath_resp_t {
    // SAFETY: `decode` registered a `C`, and OpenCSD passes a valid element.
    let (client, element) = unsafe { (&mut *client.cast_mut().cast::<C>(), &*element) };
    // SAFETY: all members of both unions start with plain integers, and OpenCSD initialises them.
    let (bits, number) =
        unsafe { (element.__bindgen_anon_1.__bindgen_anon_1, element.__bindgen_anon_2.exception_number) };
    if let Some(element) = convert(element, bits, number) {
        client.element(offset, element);
    }
    // A timestamp's cycles are counted again by the next cycle count.
    if bits.has_cc() == 1 && element.elem_type != sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TIMESTAMP {
        client.element(offset, Element::Cycles(element.cycle_count));
    }
    sys::_ocsd_datapath_resp_t_OCSD_RESP_CONT
}

type FlagBits = sys::_ocsd_generic_trace_elem__bindgen_ty_1__bindgen_ty_1;

/// `number` is the element's payload, whose meaning depends on its type.
fn convert(element: &sys::ocsd_generic_trace_elem, bits: FlagBits, number: u32) -> Option<Element> {
    Some(match element.elem_type {
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_INSTR_RANGE => range(element, bits, number),
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_ADDR_NACC => Element::Unreadable(element.st_addr),
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EXCEPTION => Element::Exception {
            number: number as u16,
            return_address: (bits.excep_ret_addr() == 1).then_some(element.en_addr),
        },
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EXCEPTION_RET => Element::ExceptionReturn,
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_PE_CONTEXT => Element::Context(context(&element.context)),
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TIMESTAMP => Element::Timestamp(element.timestamp),
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_I_RANGE_NOPATH => Element::Gap(Cause::Elided(number)),
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_ADDR_UNKNOWN => Element::Gap(Cause::MissingAddress),
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TRACE_ON => Element::Gap(match number {
            sys::_trace_on_reason_t_TRACE_ON_OVERFLOW => Cause::Overflow,
            _ => Cause::TraceOff,
        }),
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_NO_SYNC => Element::Gap(match number {
            sys::_unsync_info_t_UNSYNC_OVERFLOW => Cause::Overflow,
            sys::_unsync_info_t_UNSYNC_BAD_PACKET => Cause::BadPacket,
            sys::_unsync_info_t_UNSYNC_BAD_IMAGE => Cause::WrongCode,
            _ => Cause::TraceOff,
        }),
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_MEMTRANS
            if number == sys::_memtrans_t_OCSD_MEM_TRANS_FAIL =>
        {
            Element::Gap(Cause::Rollback)
        }
        _ => return None,
    })
}

fn range(element: &sys::ocsd_generic_trace_elem, bits: FlagBits, instructions: u32) -> Element {
    let indirect = element.last_i_type == sys::_ocsd_instr_type_OCSD_INSTR_BR_INDIRECT;
    let is_branch = indirect || element.last_i_type == sys::_ocsd_instr_type_OCSD_INSTR_BR;
    let taken = is_branch && bits.last_instr_exec() == 1;
    let kind = match element.last_i_subtype {
        _ if !taken => Kind::Fallthrough,
        sys::_ocsd_instr_subtype_OCSD_S_INSTR_BR_LINK => Kind::Call,
        sys::_ocsd_instr_subtype_OCSD_S_INSTR_V8_ERET => Kind::ExceptionReturn,
        sys::_ocsd_instr_subtype_OCSD_S_INSTR_NONE => Kind::Jump,
        _ => Kind::Return,
    };
    let mut flags = Flags::empty();
    flags.set(Flags::CONDITIONAL, is_branch && bits.last_instr_cond() == 1);
    flags.set(Flags::INDIRECT, indirect && taken);
    let isa = match element.isa {
        sys::_ocsd_isa_ocsd_isa_aarch64 => Isa::A64,
        sys::_ocsd_isa_ocsd_isa_arm => Isa::A32,
        _ => Isa::T32,
    };
    let (start, end, last_size) = (element.st_addr, element.en_addr, bits.last_instr_sz() as u8);
    Element::Range { start, end, last_size, instructions, isa, kind, flags }
}

fn context(context: &sys::ocsd_pe_context) -> Context {
    let bits = context.__bindgen_anon_1;
    Context {
        level: (bits.el_valid() == 1).then_some(context.exception_level as u8),
        security: Some(match context.security_level {
            sys::_ocsd_sec_level_ocsd_sec_secure => Security::Secure,
            sys::_ocsd_sec_level_ocsd_sec_root => Security::Root,
            sys::_ocsd_sec_level_ocsd_sec_realm => Security::Realm,
            _ => Security::NonSecure,
        }),
        wide: bits.bits64() == 1,
        context_id: (bits.ctxt_id_valid() == 1).then_some(context.context_id),
        vmid: (bits.vmid_valid() == 1).then_some(context.vmid),
    }
}
