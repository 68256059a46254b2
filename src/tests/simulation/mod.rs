//! The real supervisor and link, on simulated machines and in simulated time.
//!
//! A `Scenario` says what the programs do and what befalls the nodes. The `world` plays it and
//! writes a `History` of what really happened. The `referee` judges trainit against that history.
//! Only `adapter` knows how to drive the supervisor and the link.

mod adapter;
mod cases;
mod generate;
mod history;
mod kernel;
mod network;
mod random;
mod referee;
mod scale;
mod scenario;
mod world;
