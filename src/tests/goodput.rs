//! The account of a job's time.
