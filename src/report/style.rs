//! What the words for every kind of ending have in common.

use std::time::{Duration, SystemTime};

/// It begins each line of detail under a headline.
pub const QUOTE: &str = "| ";

pub fn timestamp(since_1970: Duration) -> String {
    // A peer may send any number, and the format ends with the year 9999.
    let time = SystemTime::UNIX_EPOCH + since_1970.min(Duration::from_secs(1 << 37));
    humantime::format_rfc3339_seconds(time).to_string()
}
