//! A whole perf.data file, with the code of the seeds at hand.
#![no_main]

use capture::Capture;
use decoder::Engine;
use etmdecode_fuzz::{Scratch, exercise};

const SYMFS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/symfs");

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let folder = Scratch::default();
    match Capture::open(folder.write("perf.data", input).expect("a writable folder")) {
        Ok(capture) => {
            let images = image::Options { symfs: Some(SYMFS.into()), ..image::Options::default() };
            exercise(capture, images, Engine::Native, 256);
        }
        Err(error) => drop(std::hint::black_box(error.to_string())),
    }
});
