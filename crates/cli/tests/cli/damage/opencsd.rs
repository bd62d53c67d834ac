//! Input that OpenCSD would not survive without its wrapper.

use super::crafted::{ETE, ETM_START, addressed, etm};
use crate::run::Outcome;

#[test]
fn packets_that_opencsd_does_not_survive_are_kept_from_it() {
    let (exception, commit, mispredict) = (&[0x06, 0x1d][..], &[0x2d, 0x02][..], &[0x30][..]);
    let without_address = [&[0xf7], exception, commit].concat();
    let address_dropped = [&[0xf7], exception, &addressed(0x9a, 0), mispredict, commit].concat();
    for packets in [without_address, address_dropped] {
        let packets = [&packets, ETM_START, &[0xf7; 50]].concat();
        let subject = etm(&format!("{ETE} --reg TRCIDR8=8"), &[0x1400_0000], &packets);
        let Outcome { stdout, stderr, .. } = subject.run("script --itrace=b --decoder opencsd");
        assert!(stderr.contains("bad packet") && stdout.lines().count() > 40, "{stdout}{stderr}");
    }
}
