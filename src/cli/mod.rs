//! The command line and its options' variables: first the `Flags` as given, then one `Config`.

pub mod completions;
pub mod config;
mod events;
mod flags;
pub mod help;
mod inits;
pub mod manual;
mod parse;
mod program;
mod recovery;
mod resolve;
pub mod salvage;
mod saves;
mod spec;
pub mod table;
pub mod torchrun;
pub mod values;

pub use config::{Action, Config, MetricsAddress};
use flags::Flags;
pub use parse::parse;
pub use program::with_name;
pub use resolve::Resolved;
