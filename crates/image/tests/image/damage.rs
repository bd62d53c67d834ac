//! Damaged files give fewer answers, and never a panic or a hang.

use object::elf;

use crate::elf_writer::Elf;
use crate::scene::{Scene, View};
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

/// A scene with the module `file`, with more section headers at the end of its own.
fn module_with(file: &Elf, headers: impl FnOnce(&[[u8; 64]]) -> Vec<[u8; 64]>) -> Scene {
    let (mut file, scene) = (file.bytes(), kernel::module_scene());
    let own = file[file.len() - 64 * usize::from(file[60])..].as_chunks().0;
    let (count, more) = (own.len(), headers(own));
    file[60..62].copy_from_slice(&((count + more.len()) as u16).to_le_bytes());
    scene.write("symfs/lib/modules/snd-demo.ko", [&file, more.as_flattened()].concat());
    scene
}

#[test]
fn a_module_has_no_more_code_than_its_file_however_many_sections_name_it() {
    let file = Elf::new(0, &b"CODE".repeat(0x600)).relocation(0, elf::R_AARCH64_NONE, "none");
    let scene = module_with(&file, |headers| vec![headers[1]; 2]);
    assert_eq!([0, 0x1800, 0x3000].map(|offset| scene.view().code(kernel::MODULE + offset).len()), [4, 0, 0]);
}

#[test]
fn a_module_has_no_more_relocations_than_its_file_however_many_sections_name_them() {
    let file = Elf::new(0, b"CODE");
    let file = (0..1000).fold(file, |file, _| file.relocation(0, elf::R_AARCH64_CALL26, "unheard_of"));
    // Each copy of the table would cut the call out of its own copy of the code.
    let scene = module_with(&file, |headers| {
        let mut table = headers[3];
        table[44] = headers.len() as u8;
        vec![headers[1], table]
    });
    assert_eq!([0, 4].map(|offset| scene.view().code(kernel::MODULE + offset).len()), [0, 4]);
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
