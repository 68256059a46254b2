//! --metrics, --events and --on-event.
