//! The demo capture, which needs nothing from outside the repository.

use crate::run::{assert_same_lines, demo, etmdecode, refusal};

#[test]
fn both_decoders_print_the_same() {
    let line = "script --itrace=b -F +flags,+callindent,+addr";
    assert_same_lines(&etmdecode(demo(), line), &etmdecode(demo(), &format!("{line} --decoder opencsd")));
}

#[test]
fn options_and_fields_of_perf_that_are_lacking_are_refused_by_name() {
    assert!(refusal(demo(), "script --xed").contains("--xed"));
    assert!(refusal(demo(), "script -F +iregs").contains("'iregs' is perf's but is not supported"));
    assert!(refusal(demo(), "script --itrace=bq").contains("'q' is perf's but is not supported"));
}
