//! The command line and its options' variables: first the `Flags` as given, then one `Config`.

mod command;
mod command_line;
pub mod config;
mod conflicts;
mod console;
mod flags;
pub mod help;
mod inits;
mod merge;
mod parse;
mod program;
mod resolve;
pub mod salvage;
mod spec;
pub mod table;
pub mod torchrun;
pub mod values;
mod variables;

pub use config::{Action, Config, MetricsAddress};
pub use merge::parse;
pub use program::with_name;
pub use resolve::Resolved;
