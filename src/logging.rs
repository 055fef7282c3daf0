//! The log holds ids, counts and error kinds, and nothing that a user or a receiver wrote.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{FilterExt, Targets, filter_fn};
use tracing_subscriber::prelude::*;

/// Logs to standard error at the level of `RUST_LOG`.
pub fn init(default: LevelFilter) {
    let chosen = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty()).and_then(|text| text.parse().ok());
    let chosen: Targets = chosen.unwrap_or_default();
    // A value that is meant for another program, such as `myapp=debug`, must not silence us.
    let level = chosen.default_level().unwrap_or(default);
    let chosen = chosen.with_default(level);
    // Libraries log hosts, URLs, headers and SQL parameters, so no level switches them on.
    let ours = filter_fn(|metadata| metadata.target().starts_with(env!("CARGO_CRATE_NAME")));
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(layer.with_filter(ours.and(chosen))).init();

    // A panic's message can quote the text that caused it.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(tracing::field::display), "panic; please report it");
    }));
}
