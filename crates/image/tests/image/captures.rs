//! Names in the public captures, against what perf 7.3 printed.

use std::collections::BTreeSet;
use std::fs;

use capture::Capture;
use etmdecode_image::{Options, System, World};
use simulator::peers;

use crate::scene::View;

fn view(capture: &Capture) -> View {
    let system = System::new(capture, &Options { demangle: false, ..Options::default() }).unwrap();
    View { system, tid: -1, at: u64::MAX, world: World::default() }
}

#[test]
#[ignore = "needs the public captures"]
fn every_branch_end_has_the_symbol_and_dso_that_perf_printed() {
    let folders =
        ["arm", "pt"].into_iter().flat_map(|kind| fs::read_dir(peers::captures().join(kind)).unwrap());
    let (mut checked, mut wrong) = (0, Vec::new());
    for folder in folders.map(|entry| entry.unwrap().path()) {
        let expected = folder.join("expected/branches.txt.xz");
        if !expected.exists() {
            continue;
        }
        let text = peers::read_xz(expected);
        let mut ends = BTreeSet::new();
        for (from, to) in text.lines().filter_map(|line| line.split_once(" => ")) {
            let (tid, from) = from[16..].trim_start().split_once(' ').unwrap();
            ends.extend([from, to].map(|end| (tid, end.trim())));
        }

        let mut view = view(&Capture::open(folder.join("perf.data")).unwrap());
        for (tid, end) in ends {
            let [address, symbol, dso] = end.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{end}") };
            let address = u64::from_str_radix(address, 16).unwrap();
            let view = view.of(tid.parse().unwrap(), u64::MAX);
            // Programs that are not stored with the captures leave only the dso to check.
            let is_present = folder.join("symfs").join(dso.trim_matches(['(', ')', '/'])).exists();
            let name =
                if is_present || symbol == "[unknown]" { view.name(address) } else { symbol.to_owned() };
            let ours = format!("{address:x} {name} ({})", view.dso(address).unwrap_or("[unknown]"));
            checked += usize::from(is_present);
            if ours != end {
                wrong.push(format!("{}: {ours} instead of {end}", folder.display()));
            }
        }
    }
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong[..wrong.len().min(40)].join("\n"));
    assert!(checked > 10_000, "only {checked} addresses were checked");
}

#[test]
#[ignore = "needs the public captures"]
fn a_phones_module_is_placed_behind_the_veneers_that_its_kernel_put_first() {
    let folder = peers::captures().join("arm/simpleperf-pixel5-kernel");
    let view = view(&Capture::open(folder.join("perf.data")).unwrap());
    // `readelf` puts def_work_fn at 0x110 in .text, which follows .plt at an alignment of 0x1000.
    let address = 0xffff_ff99_f589_6000 + 0x1000 + 0x110;
    let region = view.region(address).unwrap().id;
    assert_eq!(view.system.dso(region).short_name(), "[rq_stats]");
    assert_eq!(view.name(address), "def_work_fn+0x0");
    if let Ok(file) = fs::read(folder.join("symfs/vendor/lib/modules/rq_stats.ko")) {
        assert_eq!(view.code(address), file[0x1110..0x1114]);
        assert_eq!(view.system.link_address(region, address), Some(0x110));
    }
}
