//! Readable names for C++ and Rust symbols.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::{self, Write};
use std::ptr::null_mut;

use capture::printable;
use link_cplusplus as _;

/// No compiler's names come near this, but a short crafted one can expand without bound.
const MAX_DEMANGLED_LEN: usize = 1 << 18;

/// How the names of symbols are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Mangled,
    Demangled,
}

impl Style {
    /// The printable form of a linker's name for a symbol.
    pub fn show(self, name: &[u8]) -> String {
        let is_mangled = name.starts_with(b"_Z") || name.starts_with(b"_R");
        let demangled = (self == Self::Demangled && is_mangled).then(|| rust(name).or_else(|| cpp(name)));
        printable(demangled.flatten().as_deref().unwrap_or(name))
    }
}

fn rust(name: &[u8]) -> Option<Vec<u8>> {
    let name = rustc_demangle::try_demangle(str::from_utf8(name).ok()?).ok()?;
    Some(format!("{name:#}").into_bytes())
}

#[allow(unsafe_code)]
unsafe extern "C" {
    fn __cxa_demangle(
        name: *const c_char,
        buffer: *mut c_char,
        len: *mut usize,
        status: *mut c_int,
    ) -> *mut c_char;
}

/// Uses the C++ runtime, as perf does: `cpp_demangle` spells a few names in a hundred differently.
/// The runtime cannot be stopped midway, so `cpp_demangle` first checks that the name is of sane size.
#[allow(unsafe_code)]
fn cpp(name: &[u8]) -> Option<Vec<u8>> {
    let mut budget = Budget(Some(MAX_DEMANGLED_LEN));
    let checked = cpp_demangle::Symbol::new(name)
        .is_ok_and(|symbol| symbol.structured_demangle(&mut budget, &Default::default()).is_ok());
    // Each back-reference can at most double a name, so one with few of them needs no check.
    let references =
        name.windows(2).filter(|pair| matches!(pair, [b'S' | b'T', b'_' | b'0'..=b'9' | b'A'..=b'Z']));
    if budget.0.is_none() || !checked && references.count() > 16 {
        return None;
    }

    let name = CString::new(name).ok()?;
    // SAFETY: The name ends in NUL, and null is allowed for the other arguments. The result is null
    // or a string from `malloc` that is ours to free.
    unsafe {
        let text = __cxa_demangle(name.as_ptr(), null_mut(), null_mut(), null_mut());
        let copy = (!text.is_null()).then(|| CStr::from_ptr(text).to_bytes().to_vec());
        libc::free(text.cast());
        copy
    }
}

/// Discards text, and fails once it has had too much.
struct Budget(Option<usize>);

impl Write for Budget {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 = self.0.and_then(|left| left.checked_sub(text.len()));
        self.0.map(drop).ok_or(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpp_and_rust_names_are_spelled_as_in_perf() {
        let cpp = b"_ZNKSt9type_info15__is_function_pEv";
        assert_eq!(Style::Demangled.show(cpp), "std::type_info::__is_function_p() const");
        assert_eq!(Style::Mangled.show(cpp).as_bytes(), cpp);
        assert_eq!(Style::Demangled.show(b"_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(Style::Demangled.show(b"_RNvC6_123foo3bar"), "123foo::bar");
        assert_eq!(Style::Demangled.show(b"_Znot mangled"), "_Znot mangled");
    }

    #[test]
    fn a_name_that_doubles_thirty_times_stays_mangled() {
        let doublings = "0123456789ABCDEFGHIJKLMNOPQRST".chars().map(|n| format!("S_IS{n}_S{n}_E"));
        let name = format!("_Z1f1AIiiE{}", doublings.collect::<String>());
        assert_eq!(Style::Demangled.show(name.as_bytes()), name);
    }
}
