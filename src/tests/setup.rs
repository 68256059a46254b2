//! The checks of a set-up, and binding, on recorded machines.
