//! Warnings about a set-up, --check and --bind.
