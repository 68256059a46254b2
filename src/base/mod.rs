//! Errors, limits and text: what every other part shares. Nothing here touches the system.

pub mod env;
pub mod error;
pub mod json;
pub mod limits;
pub mod node;
pub mod process;
pub mod shell;
pub mod signal;
pub mod template;
pub mod text;
pub mod words;
