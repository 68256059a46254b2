//! What an ELF file's headers say that it needs. `head` is the start of the file.

use std::fs::File;
use std::os::unix::fs::FileExt;

pub const MAGIC: &[u8] = b"\x7fELF";
const MACHINES: [(u16, &str); 7] = [
    (3, "x86"),
    (21, "powerpc64"),
    (22, "s390x"),
    (40, "arm"),
    (62, "x86_64"),
    (183, "aarch64"),
    (243, "riscv64"),
];

/// The architecture, by the name that Rust gives it.
pub fn architecture(head: &[u8]) -> Option<&'static str> {
    let bytes = head.get(18..20)?.try_into().ok()?;
    let is_big_endian = head[5] == 2;
    let machine = if is_big_endian { u16::from_be_bytes(bytes) } else { u16::from_le_bytes(bytes) };
    match MACHINES.iter().find(|(code, _)| *code == machine) {
        Some((_, name)) => Some(name),
        None => Some("another machine"),
    }
}

/// The path of the dynamic loader, for a 64-bit, little-endian file.
pub fn loader(file: &File, head: &[u8]) -> Option<String> {
    let first_header = number(head, 32, 8)?;
    let header_size = number(head, 54, 2)?;
    let header_count = number(head, 56, 2)?;
    (0..header_count)
        .find_map(|index| loader_in_header(file, first_header.checked_add(index * header_size)?))
}

/// `None` unless the program header at `offset` is the one that names the loader.
fn loader_in_header(file: &File, offset: u64) -> Option<String> {
    const PT_INTERP: u64 = 3;
    const LONGEST_PATH: u64 = 4096;
    let mut header = [0; 56];
    file.read_exact_at(&mut header, offset).ok()?;
    if number(&header, 0, 4)? != PT_INTERP {
        return None;
    }
    let path_offset = number(&header, 8, 8)?;
    let path_length = number(&header, 32, 8)?.min(LONGEST_PATH);
    let mut path = vec![0; path_length as usize];
    file.read_exact_at(&mut path, path_offset).ok()?;
    Some(String::from_utf8_lossy(&path).trim_end_matches('\0').to_owned())
}

/// The little-endian number of `size` bytes, at most 8, at `offset`.
fn number(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let mut padded = [0; 8];
    padded[..size].copy_from_slice(bytes.get(offset..offset + size)?);
    Some(u64::from_le_bytes(padded))
}
