//! Messages as bytes: a length of four bytes, most significant first, and that much JSON.

use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a peer may send before it has been welcomed.
pub const GREETING_BYTES: usize = 4 << 10;
/// Room for the stacks of a node with the most workers there can be.
pub const MESSAGE_BYTES: usize = 2 << 20;
const HEADER: usize = size_of::<u32>();

pub type Frame = Rc<[u8]>;

pub fn encode(message: &impl Serialize) -> Frame {
    let json = serde_json::to_vec(message).unwrap_or_default();
    [&(json.len() as u32).to_be_bytes()[..], &json].concat().into()
}

/// The peer speaks something else.
#[derive(Debug, PartialEq)]
pub struct Garbage;

#[derive(Debug, Default)]
pub struct Decoder {
    unread: Vec<u8>,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// The next whole message. One above `limit` is refused by its length alone.
    pub fn next<T: DeserializeOwned>(&mut self, limit: usize) -> Result<Option<T>, Garbage> {
        let Some((header, rest)) = self.unread.split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*header) as usize;
        if length > limit {
            return Err(Garbage);
        }
        let Some(json) = rest.get(..length) else { return Ok(None) };
        let message = serde_json::from_slice(json).map_err(|_| Garbage)?;
        self.unread.drain(..HEADER + length);
        if self.unread.is_empty() {
            // Thousands of connections must not each keep their largest message's room.
            self.unread = Vec::new();
        }
        Ok(Some(message))
    }
}
