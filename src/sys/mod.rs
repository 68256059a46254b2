//! Typed wrappers for what nix and std lack. This is the only module with `unsafe`.
#![allow(unsafe_code)]

pub mod descriptors;
mod entry;
pub mod files;
pub mod process;
pub mod runtime;
pub mod signals;
pub mod sockets;
pub mod spawn;
pub mod threads;
pub mod wait;
