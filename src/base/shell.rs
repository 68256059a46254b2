//! Telling a shell's syntax from its data, for text that people write as they would for a shell.

/// What `unquoted` leaves of a quoted or escaped byte. No name or operator has it.
const HIDDEN: u8 = b'%';

/// `text` with every byte in its place, but with quotes, what they enclose and escapes hidden, and
/// with comments and continued line ends blank. What is left is what a shell would act on.
pub fn unquoted(text: &[u8]) -> Vec<u8> {
    let mut syntax = text.to_vec();
    let mut offset = 0;
    while let Some(&byte) = text.get(offset) {
        let rest = &text[offset..];
        let starts_word = offset == 0 || syntax[offset - 1].is_ascii_whitespace();
        let (length, filler) = match byte {
            b'\\' if rest.starts_with(b"\\\n") => (2, b' '),
            b'\\' => (rest.len().min(2), HIDDEN),
            b'\'' | b'"' => (quoted_length(rest), HIDDEN),
            b'#' if starts_word => (rest.iter().take_while(|byte| **byte != b'\n').count(), b' '),
            _ => (1, byte),
        };
        syntax[offset..offset + length].fill(filler);
        offset += length;
    }
    syntax
}

/// The length of the quoted string that `text` starts with, or of all `text` if it never closes.
fn quoted_length(text: &[u8]) -> usize {
    let quote = text[0];
    let mut offset = 1;
    while let Some(&byte) = text.get(offset) {
        if byte == quote {
            return offset + 1;
        }
        let is_escape = quote == b'"' && byte == b'\\';
        offset += if is_escape { 2 } else { 1 };
    }
    text.len()
}

/// The first thing in a command that only a shell could carry out, as a message would name it.
pub fn first_operator(command: &[u8]) -> Option<&'static str> {
    const OPERATORS: [&str; 11] = ["&&", "||", "2>&1", ">>", "$(", ";", "|", "&", ">", "<", "`"];
    let syntax = String::from_utf8_lossy(&unquoted(command)).into_owned();
    for word in syntax.split_ascii_whitespace() {
        for operator in OPERATORS {
            if word.contains(operator) && !is_data(word, operator) {
                return Some(operator);
            }
        }
    }
    // No program's name starts with a dash, so such a line continues the one before it.
    let mut later_lines = syntax.lines().map(str::trim).filter(|line| !line.is_empty()).skip(1);
    if later_lines.any(|line| !line.starts_with('-')) { Some("a second line") } else { None }
}

/// Whether `operator` is in `word` for some other reason than to instruct a shell.
fn is_data(word: &str, operator: &str) -> bool {
    let is_url_with_query = word.contains("://") && word.contains('?') && !word.ends_with('&');
    // Such as <pad> or <|endoftext|>.
    let is_placeholder = word.contains('<') && word.ends_with('>') && word != "<>";
    match operator {
        "&" => is_url_with_query,
        "|" => is_placeholder,
        // A comparison such as torch>=2.
        ">" | "<" => is_placeholder || word.contains(&format!("{operator}=")),
        _ => false,
    }
}
