//! Setting torn checkpoints aside.
