//! Snapshot folders.

use etmdecode_capture::*;

use crate::build::*;
use crate::damaged::{corrupt, read_all};

pub const ETM: &str = "[device]\nname=etm_0\nclass=trace_source\ntype=ETM4.2\n[regs]\nTRCCONFIGR(id:0x4)=0x41\n\
    TRCTRACEIDR(0x010)=0x10\nTRCIDR0=0x28000ea1\nTRCIDR2=0x488\n";
const FILES: [(&str, &str); 5] = [
    (
        "snapshot.ini",
        "[snapshot]\nversion=1.0\n[device_list]\ndevice0=cpu.ini\ndevice1=etm.ini\ndevice2=itm.ini\n[trace]\nmetadata=trace.ini\n",
    ),
    (
        "cpu.ini",
        "[device]\nname=cpu_0\nclass=core\ntype=Cortex-A53\n[dump1]\nfile=memory.bin\naddress=0x8000\noffset=4\nlength=0x8\nspace=EL2\n",
    ),
    ("etm.ini", ETM),
    ("itm.ini", "[device]\nname=itm_0\nclass=trace_source\ntype=ITM\n[regs]\nITMTCR=0x200001\n"),
    (
        "trace.ini",
        "[trace_buffers]\nbuffers=buffer0,buffer1\n[buffer0]\nname=etb\nfile=trace.bin\nformat=coresight\n\
        [buffer1]\nname=swo\nfile=memory.bin\nformat=source_data\n[source_buffers]\netm_0=etb\nitm_0=swo\n[core_trace_sources]\ncpu_0=etm_0\n",
    ),
];

fn open_saved(mut save: impl FnMut(&str) -> Vec<u8>) -> Result<Capture> {
    let folder = tempfile::tempdir().unwrap();
    let binaries = [("memory.bin", counting(0..16)), ("trace.bin", vec![7; 1024])];
    for (name, bytes) in FILES.map(|(name, text)| (name, save(text))).into_iter().chain(binaries) {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    Capture::open(&folder)
}

fn edited(from: &str, to: &str) -> Result<Capture> {
    open_saved(|text| text.replace(from, to).into())
}

/// Ways in which people save a text file.
pub const VARIANTS: [fn(&str) -> Vec<u8>; 7] = [
    |text| text.into(),
    |text| text.replace('\n', "\r\n").into(),
    |text| text.replace('\n', "\r").into(),
    |text| format!("\u{feff}{}", text.trim_end()).into(),
    |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    |text| format!("; saved by me\n\n# twice\n{text}").into(),
    |text| text.replace('\n', " \t\n\n  ").replace('=', " = ").replace(',', " , ").replace('[', "[ ").into(),
];

#[test]
fn a_snapshot_reads_alike_however_it_was_saved() {
    let only_ini: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.to_uppercase().into(),
        |text| text.to_lowercase().into(),
        |text| text.replace('\n', " ; why\n").replace("=memory", "=.\\memory").into(),
    ];
    for save in VARIANTS.into_iter().chain(only_ini) {
        let capture = open_saved(save).unwrap();
        let protocols: Vec<_> = capture.sources.iter().map(|source| source.protocol).collect();
        assert_eq!(protocols, [Protocol::Etm4(etm4()), Protocol::Itm { tcr: 0x20_0001 }]);
        assert_eq!(routes(&capture, &capture.queues[0].buffers[0]), [(0x10, Some(0))]);
        assert_eq!(capture.queues[1].buffers[0].framing, Framing::Raw(SourceId(1)));
        let [dump] = &capture.sideband.dumps[..] else { panic!("one dump") };
        assert_eq!((dump.address, dump.bytes.to_vec()), (0x8000, counting(4..12)));
        assert_eq!((dump.space, dump.source), (MemorySpace::EL2_NON_SECURE, Some(SourceId(0))));
        assert_eq!((capture.warnings, capture.arch), (vec![], Some(Arch::Aarch64)));
    }
}

#[test]
fn the_name_of_a_core_gives_its_profile_and_architecture() {
    use CoreProfile::*;
    let cores = [
        ("Cortex-M55", Microcontroller, 8),
        ("Cortex-R52", RealTime, 8),
        ("Cortex-R8", RealTime, 7),
        ("ARMv7-M", Microcontroller, 7),
        ("ARMv8.3-A", Application, 8),
        ("ARM-AA64", Application, 9),
    ];
    for (name, profile, architecture) in cores {
        let protocol = edited("Cortex-A53", name).unwrap().sources[0].protocol;
        assert_eq!(protocol, Protocol::Etm4(Etm4Config { profile, architecture, ..etm4() }), "{name}");
    }
}

#[test]
fn dstream_blocks_lose_their_trailers() {
    let capture = edited("=coresight", "=dstream_coresight").unwrap();
    let buffer = &capture.queues[0].buffers[0];
    assert!(matches!(buffer.framing, Framing::Frames { kind: FrameKind::Port, .. }));
    assert_eq!((buffer.len(), buffer.load().unwrap().len()), (1008, 1008));
}

#[test]
fn what_cannot_be_used_is_left_out_by_name() {
    let warning = |from, to| edited(from, to).unwrap().warnings.remove(0);
    assert_says(warning("=0x41", "=0x10041"), &["etm_0", "data trace"]);
    assert_says(warning("=0x41", "=0x141"), &["etm_0", "conditional non-branch"]);
    assert_says(warning("TRCIDR0", "X"), &["etm_0", "TRCIDR0"]);
    assert_says(warning("memory.bin\naddress", "gone.bin\naddress"), &["0x8000", "gone.bin"]);
    assert_says(warning("length=0x8", "length=99"), &["16 bytes of 103"]);
    assert_says(edited(".bin", ".gone").unwrap().require_trace().unwrap_err(), &["\"etb\"", "trace.gone"]);
}

#[test]
fn mistakes_in_the_text_are_placed() {
    assert_says(edited("offset=4", "offset 4").unwrap_err(), &["cpu.ini", "line 8", "offset 4"]);
    assert_says(edited("0x8000", "08000000").unwrap_err(), &["cpu.ini", "address", "0x"]);
    assert_says(edited("metadata", "x").unwrap_err(), &["snapshot.ini", "[trace]", "metadata="]);
}

#[test]
fn corrupted_snapshots_never_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut save =
        |text: &str| if random.u8(..4) == 0 { corrupt(&mut random, text.as_bytes()) } else { text.into() };
    assert!((0..500).filter(|_| read_all(|| open_saved(&mut save))).count() > 100);
}

#[test]
fn the_name_of_a_missing_file_cannot_drive_the_terminal() {
    let error = edited("cpu.ini", "c\x1b]0;pu.ini").unwrap_err().to_string();
    assert_says(&error, &["cannot read", r"c\x1b]0;pu.ini"]);
}

#[test]
fn the_address_of_a_dump_loses_its_thumb_bit_with_a_warning() {
    let capture = edited("address=0x8000", "address=0x8001").unwrap();
    assert_eq!(capture.sideband.dumps[0].address, 0x8000);
    assert_eq!(capture.warnings, [Warning::ThumbAddress(0x8001)]);
}
