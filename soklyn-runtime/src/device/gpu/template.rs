//! Filling in a kernel template.

use std::fmt::{Display, Write};

/// Replaces each `$NAME` that has a value, indenting a value's later lines like its first. Others stay as they are.
///
/// A name is the longest run of capitals, digits and underscores. Values are not searched for names.
pub fn splice(template: &str, values: &[(&str, &dyn Display)]) -> String {
    let mut text = String::with_capacity(template.len());
    let mut pieces = template.split('$');
    text.extend(pieces.next());
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        let name = &piece[..piece.len() - rest.len()];
        let Some((_, value)) = values.iter().find(|(known, _)| *known == name) else {
            let _ = write!(text, "${piece}");
            continue;
        };
        let line = &text[text.rfind('\n').map_or(0, |end| end + 1)..];
        let line_break = format!("\n{}", &line[..line.len() - line.trim_start().len()]);
        text += &value.to_string().trim_end().replace('\n', &line_break);
        text += rest;
    }
    text
}
