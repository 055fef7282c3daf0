//! The benchmark: the real binary with its default settings, and every delivery counted at a TLS receiver.
//!
//! `cargo bench` runs all parts, `cargo bench -- NAME…` some. `SCALE=10` makes each ten times as large.

mod load;
mod outbox;
mod sending;
mod stored;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/integration/support/mod.rs"]
mod support;

const PARTS: [(&str, fn()); 11] = [
    ("throughput", sending::throughput),
    ("profiles", sending::profiles),
    ("latency", sending::latency),
    ("projects", sending::projects),
    ("backlog", sending::backlog),
    ("cli", sending::command_line),
    ("history", stored::history),
    ("bulk", stored::bulk),
    ("outbox-sqlite", outbox::sqlite),
    ("outbox-postgres", outbox::postgres),
    ("idle", sending::idle),
];

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the parts are {names:?}");
    for (name, run) in
        PARTS.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name))
    {
        println!("\n{name}");
        run();
    }
}
