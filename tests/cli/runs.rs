//! One run of a linked job.
