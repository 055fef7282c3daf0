pub mod clock;
mod error;
pub mod model;
pub mod profile;
pub use error::{Code, Error, Result};
