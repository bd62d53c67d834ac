//! Code that belongs to no process: ELF files that the user names, and memory dumps.

use capture::{MemoryDump, MemorySpace, Program, SourceId};
use etmdecode_image::{Security, World};

use crate::elf_writer::Elf;
use crate::scene::Scene;

fn dump(address: u64, bytes: &'static str, space: MemorySpace) -> MemoryDump {
    MemoryDump { path: "memory.bin".into(), address, bytes: bytes.into(), space, source: None }
}

fn add_program(scene: &mut Scene, address: Option<u64>) {
    let path =
        scene.write("firmware.elf", Elf::new(0x8000, b"LINKCODE").function("reset", 0x8004, 4).bytes());
    scene.capture.sideband.programs.push(Program { path, address });
}

#[test]
fn an_elf_file_is_seen_at_its_link_address_or_the_one_given() {
    for (address, start) in [(None, 0x8000), (Some(0x2000_0000), 0x2000_0000)] {
        let mut scene = Scene::new();
        add_program(&mut scene, address);
        let view = scene.view();
        assert_eq!((view.code(start), view.name(start + 6)), (b"LINK".into(), "reset+0x2".into()));
        assert_eq!(view.region(start + 8), None);
    }
}

#[test]
fn an_elf_file_that_is_none_is_an_error() {
    let mut scene = Scene::new();
    let path = scene.write("firmware.bin", [0; 100]);
    scene.capture.sideband.programs.push(Program { path, address: None });
    assert!(scene.error().contains("firmware.bin is not a usable ELF file"), "{}", scene.error());
}

#[test]
fn a_dump_takes_names_from_an_elf_file() {
    let mut scene = Scene::new();
    scene.capture.sideband.dumps.push(dump(0x8000, "LIVECODE", MemorySpace::all()));
    add_program(&mut scene, None);
    let view = scene.view();
    assert_eq!((view.code(0x8000), view.name(0x8004)), (b"LIVE".into(), "reset+0x0".into()));
}

#[test]
fn the_state_of_the_core_picks_among_dumps_at_one_address() {
    let mut scene = Scene::new();
    scene.capture.sideband.dumps = vec![
        dump(0x1000, "EL1N", MemorySpace::EL1_NON_SECURE),
        dump(0x1000, "EL2N", MemorySpace::EL2_NON_SECURE),
        dump(0x0ffe, "..EL3S..", MemorySpace::EL3),
        dump(0x1000, "REAL", MemorySpace::EL1_REALM | MemorySpace::EL2_REALM),
    ];
    let mut view = scene.view();
    let mut code = |level, security| {
        view.world = World { level, security: Some(security), ..World::default() };
        String::from_utf8(view.code(0x1000)).unwrap()
    };
    assert_eq!(code(Some(0), Security::NonSecure), "EL1N");
    assert_eq!(code(Some(2), Security::NonSecure), "EL2N");
    assert_eq!(code(Some(2), Security::Realm), "REAL");
    assert_eq!(code(None, Security::Secure), "EL3S");
    assert_eq!(code(Some(1), Security::Secure), "");
}

#[test]
fn a_core_prefers_its_own_dump_and_borrows_from_others() {
    let of = |core, dump| MemoryDump { source: Some(SourceId(core)), ..dump };
    let all = MemorySpace::all();
    let mut scene = Scene::new();
    scene.capture.sideband.dumps = vec![of(0, dump(0, "CPU0ONLY", all)), of(1, dump(0, "CPU1", all))];
    let mut view = scene.view();
    view.world.source = Some(SourceId(1));
    assert_eq!([view.code(0), view.code(4)], [b"CPU1", b"ONLY"]);
}
