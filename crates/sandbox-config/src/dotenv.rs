//! Reads `.env` files.
//!
//! The dialect is the one that Hermes Agent reads and writes: unquoted values may hold spaces, and a bad
//! line spoils no other. `dotenvy` differs in both, and reads the process environment while it parses.

use sandbox_core::is_variable_name;

use crate::text_file::without_curly_quotes;

/// One `NAME=value`. It has no `Debug`, since most values are secrets.
pub(crate) struct Assignment<'a> {
    pub line: usize,
    pub name: &'a str,
    /// The value, or what is wrong with it.
    pub value: Result<String, &'static str>,
    /// Single quotes keep `${VAR}` as it is in a forwarded value.
    pub is_literal: bool,
}

/// Every line that is not blank or a comment, in order.
pub(crate) fn parse(text: &str) -> Vec<Assignment<'_>> {
    let mut assignments = Vec::new();
    let (mut rest, mut line) = (text, 1);
    while !rest.is_empty() {
        let (first, mut next) = split_line(rest);
        let statement = first.trim_start();
        let statement = match statement.strip_prefix("export") {
            // A shell's `export NAME` gives no value.
            Some(after) if after.starts_with(char::is_whitespace) && is_variable_name(after.trim()) => "",
            Some(after) if after.starts_with(char::is_whitespace) => after.trim_start(),
            _ => statement,
        };
        if !statement.is_empty() && !statement.starts_with('#') {
            let name_end = statement.find(|c: char| "=:".contains(c) || c.is_whitespace());
            let (name, after) = statement.split_at(name_end.unwrap_or(statement.len()));
            let mut is_literal = false;
            let value = match after.trim_start().strip_prefix('=') {
                None => Err("the line has no `=` after the name"),
                Some(value) if value.trim_start().starts_with(['"', '\'']) => {
                    let opened = &rest[first.len() - value.trim_start().len()..];
                    is_literal = opened.starts_with('\'');
                    quoted(opened).map(|(value, after)| {
                        next = after;
                        value
                    })
                }
                Some(value) => Ok(without_curly_quotes(without_comment(value).trim()).to_owned()),
            };
            assignments.push(Assignment { line, name, value, is_literal });
        }
        line += rest[..rest.len() - next.len()].matches('\n').count();
        rest = next;
    }
    assignments
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn without_comment(value: &str) -> &str {
    let comment = value.match_indices('#').find(|&(at, _)| value[..at].ends_with(char::is_whitespace));
    comment.map_or(value, |(at, _)| &value[..at])
}

/// Reads the quoted value that `text` starts with, and gives the lines after it too.
fn quoted(text: &str) -> Result<(String, &str), &'static str> {
    let mut characters = text.chars();
    let quote = characters.next();
    let mut value = String::new();
    while let Some(character) = characters.next() {
        if Some(character) == quote {
            let (tail, next) = split_line(characters.as_str());
            let tail = tail.trim();
            let is_whole = tail.is_empty() || tail.starts_with('#');
            return if is_whole { Ok((value, next)) } else { Err("its quotes do not match") };
        }
        let unescaped = match (character, characters.clone().next(), quote) {
            ('\\', Some(next), _) if next == '\\' || Some(next) == quote => next,
            ('\\', Some('n'), Some('"')) => '\n',
            ('\\', Some('r'), Some('"')) => '\r',
            ('\\', Some('t'), Some('"')) => '\t',
            _ => {
                value.push(character);
                continue;
            }
        };
        characters.next();
        value.push(unescaped);
    }
    Err("its quote is never closed")
}
