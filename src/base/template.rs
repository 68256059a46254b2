//! `$name` and `${name}`, as Python's `string.Template.safe_substitute` replaces them.

/// `$$` becomes `$`. Any other name, and any other `$`, stays as it is.
pub fn substitute(template: &[u8], values: &[(&str, &str)]) -> Vec<u8> {
    let mut filled = Vec::new();
    let mut rest = template;
    while let Some((first, after)) = rest.split_first() {
        rest = after;
        if *first != b'$' {
            filled.push(*first);
        } else if let Some(after) = rest.strip_prefix(b"$") {
            filled.push(b'$');
            rest = after;
        } else if let Some((value, after)) = value_at(rest, values) {
            filled.extend(value.as_bytes());
            rest = after;
        } else {
            filled.push(b'$');
        }
    }
    filled
}

/// The value of the name that `text` starts with, and what follows the name.
fn value_at<'a>(text: &'a [u8], values: &[(&str, &'a str)]) -> Option<(&'a str, &'a [u8])> {
    let braced = text.strip_prefix(b"{");
    let text = braced.unwrap_or(text);
    let length = text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_');
    let (name, after) = text.split_at(length.count());
    let after = if braced.is_some() { after.strip_prefix(b"}")? } else { after };
    let (_, value) = values.iter().find(|(known, _)| known.as_bytes() == name)?;
    Some((value, after))
}
