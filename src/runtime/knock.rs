//! Meeting on the coordinator's port, where PyTorch's store or its clients may be instead.
//!
//! A node begins with a ping in the store's own protocol, and node 0 says nothing before it. So
//! each side knows at once what the other is, and neither sends PyTorch anything that breaks it.

/// The store's `VALIDATE` query with its magic number, which each of its clients sends first.
const VALIDATE: [u8; 5] = [0, 0xCE, 0xF7, 0x85, 0x3C];
const PING: u8 = 13;
/// A store sends this back. It is neither text nor a message's length, so the link never does.
const NONCE: [u8; 4] = [0xFE, b't', b'i', 0xFE];

#[derive(Debug, PartialEq)]
pub enum Caller {
    /// Too few bytes have come to tell.
    Unknown,
    Trainit,
    PyTorch,
    Other,
}

pub fn bytes() -> Vec<u8> {
    [&VALIDATE[..], &[PING], &NONCE].concat()
}

/// Who has connected, by all that it has sent.
pub fn caller(heard: &[u8]) -> Caller {
    let knock = bytes();
    if heard == knock {
        Caller::Trainit
    } else if knock.starts_with(heard) {
        Caller::Unknown
    } else if heard.starts_with(&VALIDATE) {
        Caller::PyTorch
    } else {
        Caller::Other
    }
}

pub fn is_answer_of_store(bytes: &[u8]) -> bool {
    bytes == NONCE
}
