//! Saves under way, and the checkpoints that they leave.
