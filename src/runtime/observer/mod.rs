//! The observer inside each Python worker, and the channel through which it reports.
