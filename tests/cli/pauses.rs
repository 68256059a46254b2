//! Time limits and early warnings.
