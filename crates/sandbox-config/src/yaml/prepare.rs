//! What is done to a text before the YAML parser sees it.

use std::borrow::Cow;

use super::{Broken, DEEPEST};
use crate::text_file::line_at;

const NO_BREAK_SPACE: char = '\u{a0}';

/// Turns the no-break spaces of a web page, and indentation made of tabs alone, into spaces.
///
/// Where some lines use tabs and others spaces the nesting would be a guess, so the tabs stay and the
/// parser refuses them.
pub(crate) fn with_plain_indentation(text: &str) -> Cow<'_, str> {
    let has_content = |line: &&str| !matches!(line.trim_start().as_bytes(), [] | [b'#', ..]);
    let has_tabs = text.contains('\t');
    if !has_tabs && !text.contains(NO_BREAK_SPACE) {
        return text.into();
    }
    let only_tabs = has_tabs && !text.lines().filter(has_content).any(|line| line.starts_with(' '));
    let mut plain = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let body = line.trim_start_matches([' ', '\t', NO_BREAK_SPACE]);
        for blank in line[..line.len() - body.len()].chars() {
            plain.push_str(match blank {
                '\t' if only_tabs || !has_content(&body) => "  ",
                '\t' => "\t",
                _ => " ",
            });
        }
        // The one that follows a key's colon or an item's dash is syntax; later ones are the value's.
        let syntax = body
            .split_once(NO_BREAK_SPACE)
            .filter(|(head, _)| !head.contains([' ', '"', '\'']) && (head.ends_with(':') || *head == "-"));
        match syntax {
            Some((head, tail)) => plain.extend([head, " ", tail]),
            None => plain.push_str(body),
        }
    }
    plain.into()
}

/// Refuses deep `[[[[…` early, since the parser's time grows with the square of that depth.
pub(super) fn check_brackets(text: &str) -> Result<(), Broken> {
    // Prose may leave some brackets open, so this is looser than the limit on the tree itself.
    const MOST_OPEN: usize = 4 * DEEPEST;
    if text.bytes().filter(|byte| b"[{".contains(byte)).count() <= MOST_OPEN {
        return Ok(());
    }
    let (mut depth, mut previous) = (0_usize, b'\n');
    // A closing bracket closes nothing from a quote or `#` up to the byte that ends it.
    let mut hidden_until = None;
    for (offset, byte) in text.bytes().enumerate() {
        let starts_token = b"\n\t [{,:".contains(&previous);
        match (hidden_until, byte) {
            (Some(b'"'), b'"') if previous == b'\\' => {}
            (Some(end), _) if byte == end || byte == b'\n' => hidden_until = None,
            (None, b'"' | b'\'') if starts_token => hidden_until = Some(byte),
            (None, b'#') if starts_token => hidden_until = Some(b'\n'),
            (None, b'[' | b'{') if depth == MOST_OPEN => return Err(Broken::too_deep(line_at(text, offset))),
            (None, b'[' | b'{') => depth += 1,
            (None, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        previous = byte;
    }
    Ok(())
}
