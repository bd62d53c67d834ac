//! Panics that unwind through destructors, are caught, and are resumed.

use std::hint::black_box;
use std::panic;

struct Guard(Vec<u32>);

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        black_box(self.0.pop());
    }
}

#[inline(never)]
fn fail(levels: u32) -> u32 {
    let guard = Guard(vec![levels]);
    assert!(levels > 0, "at the bottom");
    black_box(fail(levels - 1)) + guard.0[0]
}

#[inline(never)]
fn resume(levels: u32) -> u32 {
    let _guard = Guard(vec![levels]);
    panic::catch_unwind(|| fail(levels)).unwrap_or_else(|payload| panic::resume_unwind(payload))
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn landmark() {
    black_box(10);
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    for round in 0..black_box(10) {
        let function = if round % 2 == 0 { fail } else { resume };
        assert!(panic::catch_unwind(|| function(round / 3)).is_err());
        landmark();
    }
}
