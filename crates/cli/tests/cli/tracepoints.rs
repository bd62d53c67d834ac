//! Tracepoints, shown by their `print fmt`.

use crate::sampled::{Hit, Sampled, Tracepoint, content};

const FIELDS: &[(&str, usize)] = &[
    ("unsigned long site", 8),
    ("int error", 4),
    ("unsigned int flags", 4),
    ("char comm[8]", 8),
    ("__data_loc char[] path", 4),
    ("__rel_loc char[] tail", 4),
    ("u16 ports[2]", 4),
    ("u8 ip[4]", 4),
    ("u8 socket[16]", 16),
];

/// Each `print fmt`, and what C makes of it with [`data`].
const CASES: [(&str, &str); 14] = [
    (
        r#""%d %u %#06x %-4d|%hhu %lld%%", REC->error, REC->error, REC->flags, 7, 257, REC->error"#,
        "-2 4294967294 0x0025 7 |1 -2%",
    ),
    (
        r#""%s %.2s %s %s" "!\n", REC->comm, REC->comm, __get_str(path), __get_rel_str(tail)"#,
        "bash ba /etc/x x!",
    ),
    (
        r#""%s", __print_flags(REC->flags, "|", { (1U << 0), "A" }, { 2, "B" }, { 0x4, "C" }, { 0, ((void *)0) })"#,
        "A|C|0x20",
    ),
    (
        r#""%s %s", __print_symbolic(REC->error, { UNKNOWN, "?" }, { -2, "ENOENT" }), __print_symbolic(9, { 1, "x" })"#,
        "ENOENT 0x9",
    ),
    (r#""%s%c", REC->error < 0 && !(REC->flags & 2) ? "bad" : "good", REC->flags ? '+' : '-'"#, "bad+"),
    (
        r#""%d %d %u", 1 + 2 * 3 << 1 | 1, (REC->flags - 1) / sizeof(u32) % 5, (unsigned char)~(gfp_t)1"#,
        "15 4 254",
    ),
    (
        r#""%ps %pS %p %p", (void *)REC->site, REC->site, REC->site, 0"#,
        "probe probe+0x10 0xffffffff81000110 (nil)",
    ),
    (r#""%pI4 %pISpc %pM", REC->ip, REC->socket, REC->socket"#, "10.0.0.1 127.0.0.1:8080 02:00:1f:90:7f:00"),
    (r#""%pI6c %pU", REC->socket, REC->socket"#, "200:1f90:7f00:1:: 02001f90-7f00-0001-0000-000000000000"),
    (
        r#""%u %s %s", REC->ports[1], __print_hex(REC->ip, 2), __print_array(REC->ports, 2, 2)"#,
        "443 0a 00 {0x50,0x1bb}",
    ),
    (r#""%s %*pbl", __get_cpumask(ip), 32, REC->ip"#, "1,3,24 1,3,24"),
    (r#""%u", jiffies_to_msecs(REC->flags)"#, FALLBACK),
    (r#""%d %d", 1 / (REC->flags - 37), REC->ports[2]"#, FALLBACK),
    (r#""%s, ({ char *p; )"#, FALLBACK),
];
const FALLBACK: &str = "site=0xffffffff81000110 error=-2 flags=37 comm=bash path=/etc/x tail=x ports=ARRAY[50, 00, bb, 01] \
    ip=ARRAY[0a, 00, 00, 01] socket=ARRAY[02, 00, 1f, 90, 7f, 00, 00, 01, 00, 00, 00, 00, 00, 00, 00, 00]";

fn data() -> Vec<u8> {
    let numbers =
        [&0xffff_ffff_8100_0110u64.to_le_bytes()[..], &(-2i32).to_le_bytes(), &37u32.to_le_bytes()].concat();
    let (locations, arrays) =
        ([64, 0, 7, 0, 29, 0, 2, 0], [80, 0, 187, 1, 10, 0, 0, 1, 2, 0, 31, 144, 127, 0, 0, 1]);
    [&numbers[..], b"bash\0xyz", &locations, &arrays, &[0; 8], b"/etc/x\0"].concat()
}

/// How `report` shows one sample.
fn shown(print: &'static str, fields: Vec<u8>) -> String {
    let hit = Hit { tid: 1, period: 1, stack: "probe".into(), fields, ..Hit::default() };
    let text = Sampled::write(&[Tracepoint("test:event", FIELDS, print)], &[hit]).ours("report");
    content(&text).concat().trim_start_matches("100.00% ").to_owned()
}

#[test]
fn a_print_fmt_is_evaluated_as_c_or_else_the_fields_are_listed() {
    for (print, expected) in CASES {
        assert_eq!(shown(print, data()), expected, "{print}");
    }
}

#[test]
fn short_data_deep_nesting_and_control_characters_do_no_harm() {
    assert!(
        shown(CASES[1].0, data()[..20].to_vec())
            .ends_with("flags=37 comm=? path=? tail=? ports=? ip=? socket=?")
    );
    for (open, close) in [("(", ")"), ("-", ""), ("REC->flags + ", ""), ("1 ? 1 : ", "")] {
        let print = format!(r#""%d", {}1{}"#, open.repeat(20_000), close.repeat(20_000));
        assert_eq!(shown(print.leak(), data()), FALLBACK);
    }
    assert_eq!(shown(r#""%c[2J", 27"#, data()), r"\x1b[2J");
}

#[test]
#[ignore = "needs perf 7.3, and the right to record the kernel's tracepoints"]
fn a_fresh_recording_reads_as_in_perf() {
    let events = "sched:*,kmem:kmalloc,kmem:mm_page_alloc,irq:*,timer:hrtimer_*,lock:*,signal:*,task:*,raw_syscalls:sys_enter";
    let capture = Sampled::record(&format!("record -c 7 -e {events}"));
    let line = "script -F event,trace";
    let (ours, perfs) = (content(&capture.ours(line)), content(&capture.perfs(line)));
    assert!(perfs.len() > 1000);
    assert_eq!(ours.len(), perfs.len());
    ours.iter().zip(perfs).for_each(|(ours, perfs)| assert_eq!(*ours, perfs));
}
