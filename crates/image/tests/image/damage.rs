//! Damaged files give fewer answers, and never a panic or a hang.

use crate::scene::View;
use crate::toolchain::Built;
use crate::{jit, kernel};

/// Copies of `file` that are cut short or have some bytes overwritten.
fn damaged(file: Vec<u8>, count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(9);
    let used: Vec<_> = (0..file.len()).filter(|&at| file[at] != 0).collect();
    (0..count).map(move |round| {
        let mut copy = file.clone();
        for _ in 0..random.usize(1..40) {
            let at = used[random.usize(..used.len())];
            let end = (at + random.usize(1..9)).min(copy.len());
            copy[at..end].fill([0, 0xff, 0x7f, random.u8(..)][random.usize(..4)]);
        }
        copy.truncate(if round % 10 == 0 { random.usize(..copy.len()) } else { copy.len() });
        copy
    })
}

/// Asks everything about some addresses, and returns how many had code.
fn ask(view: &View, addresses: impl Iterator<Item = u64>) -> usize {
    let system = &view.system;
    let mut with_code = 0;
    for (address, region) in addresses.filter_map(|address| Some((address, view.region(address)?))) {
        with_code += usize::from(!view.code(address).is_empty());
        system.symbol(region.id, address);
        system.function(region.id, address);
        system.landing_pad(region.id, address);
        system.source_lines(region.id, address);
        system.line_rows(region.id, address..address + 64);
        system.file_offset(region.id, address);
    }
    system.used_files();
    with_code
}

#[test]
fn a_damaged_program() {
    let Built { mut scene, path, .. } = Built::new("", &["-pie", "-fPIE"]);
    let file = std::fs::read(&path).unwrap();
    scene.capture.sideband.programs.clear();
    scene.map(0, capture::Map { offset: 0, len: 0x2000, ..crate::scene::mapping("/demo", 0) });
    let with_code = damaged(file, 500).filter(|copy| {
        scene.write("symfs/demo", copy);
        ask(&scene.view(), (0..0x1400).step_by(20)) > 0
    });
    assert!(with_code.count() > 100);
}

#[test]
fn a_damaged_module() {
    let scene = kernel::module_scene();
    let with_code = damaged(kernel::module().bytes(), 1000).filter(|copy| {
        scene.write("symfs/lib/modules/snd-demo.ko", copy);
        ask(&scene.view(), kernel::MODULE..kernel::MODULE + 20) > 0
    });
    assert!(with_code.count() > 10);
}

#[test]
fn a_damaged_jitdump() {
    let scene = jit::scene();
    let with_code = damaged(jit::dump(), 1000).filter(|copy| {
        scene.write("jit-100.dump", copy);
        ask(&scene.view(), (crate::scene::BASE..).step_by(0x40).take(3)) > 0
    });
    assert!(with_code.count() > 10);
}
