//! What is written can be read back.

use std::io::{self, Cursor, Seek, SeekFrom, Write};

use etmdecode_capture::perf::*;
use etmdecode_capture::*;

use crate::build::*;

#[test]
fn every_record_survives_every_mode() {
    for (pipe, compression) in modes() {
        let capture = open(&everything(pipe, compression, 3000));
        assert_eq!(capture.warnings, []);
        assert_eq!(capture.events, events(0));
        assert_eq!(capture.features, features());
        assert_eq!(capture.arch, Some(Arch::Aarch64));
        assert_eq!(capture.sideband.build_ids, [build_id()]);
        assert_eq!(capture.sideband.records, (10..).map(Moment).zip(changes()).collect::<Vec<_>>());
        assert!(capture.samples().eq((100..3100).map(|time| (Moment(time), sample(time)))));
        assert_eq!(contents(&capture.queues[0]), [(Seam::Restart, vec![0; 64])]);
    }
}

#[test]
fn tracing_data_survives_both_modes() {
    let features = Features { tracing_data: vec![7; 80_000].into(), ..features() };
    for start in [Writer::file, Writer::pipe] {
        let writer = start(Cursor::new(Vec::new()), &events(0), &features, Compression::None).unwrap();
        let capture = open(writer.finish().unwrap().get_ref());
        assert_eq!((capture.features, capture.warnings), (features.clone(), vec![]));
    }
}

#[test]
fn records_without_time_are_placed_by_position() {
    let mut events = events(0);
    events.iter_mut().for_each(|event| event.attr.sample_type.remove(SampleType::TIME));
    let mut writer = Writer::pipe(Vec::new(), &events, &features(), Compression::None).unwrap();
    changes().iter().for_each(|change| writer.change(0, change).unwrap());
    let capture = open(&writer.finish().unwrap());
    assert!(!capture.timed_sideband);
    assert_eq!(capture.sideband.records, (1..).map(Moment).zip(changes()).collect::<Vec<_>>());
}

#[test]
fn a_folder_brings_its_kcore_and_its_threads_files() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("kcore_dir")).unwrap();
    std::fs::write(folder.path().join("data"), file(|_| ())).unwrap();
    std::fs::write(folder.path().join("data.0"), record(2, &words(&[1, 42, 0, 0, 0, 1]))).unwrap();
    let capture = Capture::open(&folder).unwrap();
    assert_eq!(capture.kcore_dir, Some(folder.path().join("kcore_dir")));
    assert_eq!(capture.warnings, [Warning::LostRecords(42)]);
}

#[test]
fn control_characters_in_names_are_spelled_out() {
    let comm = Change::Comm(Comm { name: "a\x1b[2Jb\n\u{202e}".into(), ..Comm::default() });
    let lines: Vec<_> = open(&file(|out| out.change(1, &comm).unwrap())).record_lines().collect();
    assert_says(&lines[0], &["PERF_RECORD_COMM: a\\x1b[2Jb\\x0a\\u{202e}:0/0"]);
}

/// A file on a disk with room for so many bytes.
struct SmallDisk(Cursor<Vec<u8>>, u64);

impl Write for SmallDisk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.1.saturating_sub(self.0.position()).min(bytes.len() as u64) {
            0 => Err(io::ErrorKind::StorageFull.into()),
            room => self.0.write(&bytes[..room as usize]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for SmallDisk {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn a_full_disk_leaves_a_complete_file() {
    for room in (20_000..24_200).step_by(150) {
        let disk = SmallDisk(Cursor::new(Vec::new()), room);
        let mut writer = Writer::file(disk, &events(0), &features(), Compression::None).unwrap();
        writer.trace_info(&TraceInfo::CoreSight(coresight(1, &[0]))).unwrap();
        let error = (0..).map(|n| n * 4096).find_map(|offset| {
            writer.aux(offset, on(0), Aux { offset, size: 4096, flags: AuxFlags::empty() }).unwrap();
            writer
                .auxtrace(Auxtrace { offset, cpu: Some(Cpu(0)), ..Auxtrace::default() }, &[&[1; 4096]])
                .err()
        });
        assert_eq!(error.unwrap().kind(), io::ErrorKind::StorageFull);
        let capture = open(writer.finish().unwrap().0.get_ref());
        assert_eq!((&capture.warnings, &capture.features), (&vec![], &features()));
        assert!(capture.queues[0].buffers.len() >= 4);
    }
}
