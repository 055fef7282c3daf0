//! Asking at a terminal before a command that cannot be undone.

use std::io::{self, IsTerminal};

use super::render::printable;
use crate::error::Context;
use crate::{Code, Result};

/// Whether someone can see a question and reply.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Fails unless the reply is yes. `action` completes "This will".
pub fn confirm(action: &str) -> Result<()> {
    eprint!("This will {}. Go on? [y/N] ", printable(action));
    let mut reply = String::new();
    io::stdin().read_line(&mut reply).context("cannot read the reply")?;
    match reply.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Code::Invalid.error("not confirmed, so nothing was changed")),
    }
}
