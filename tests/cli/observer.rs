//! The observer inside Python workers.
