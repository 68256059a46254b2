//! Saves under way, torn checkpoints and memory.
