//! Pairs each flag with its value, as Docker's client does, and carries it out.

use std::iter::Zip;
use std::ops::RangeFrom;
use std::slice;

use sandbox_core::{Error, Result, printable};

use super::refusal;
use super::request::Request;
use super::table::{self, Action, Flag};

const SPLIT_THEM: &str = "write --flag=value as one item, or the flag and its value as two";

/// The items that are left, each with its place in the list.
type Items<'a> = Zip<RangeFrom<usize>, slice::Iter<'a, String>>;

pub(super) fn read(args: &[String], request: &mut Request) -> Result<()> {
    let mut items = (1..).zip(args);
    while let Some((place, item)) = items.next() {
        if let Some(long) = item.strip_prefix("--").filter(|long| !long.is_empty()) {
            let (name, rest) = long.split_at(long.find(['=', ' ', '\t']).unwrap_or(long.len()));
            let flag = table::long(name).ok_or_else(|| unknown(&format!("--{name}"), place))?;
            carry_out(flag, rest, place, &mut items, request)?;
        } else if let Some(letters) = item.strip_prefix('-').filter(|letters| !matches!(*letters, "" | "-")) {
            read_cluster(letters, place, &mut items, request)?;
        } else {
            return Err(refusal(
                format!("item {place} is neither a flag nor the value of one"),
                "list only flags: the image is `docker_image`, and a switch takes its value after `=`",
            ));
        }
    }
    Ok(())
}

/// In `-Pp80`, each letter is a flag, until one takes the rest as its value.
fn read_cluster(letters: &str, place: usize, items: &mut Items<'_>, request: &mut Request) -> Result<()> {
    let mut letters = letters.chars();
    while let Some(letter) = letters.next() {
        let flag = table::short(letter).ok_or_else(|| unknown(&format!("-{letter}"), place))?;
        let rest = letters.as_str();
        if !matches!(flag.action, Action::Switch(_)) || rest.starts_with(['=', ' ', '\t']) {
            return carry_out(flag, rest, place, items, request);
        }
        carry_out(flag, "", place, items, request)?;
    }
    Ok(())
}

/// `rest` is what follows the flag's name in its own item.
fn carry_out(
    flag: &Flag,
    rest: &str,
    place: usize,
    items: &mut Items<'_>,
    request: &mut Request,
) -> Result<()> {
    let fail = |why: &str, hint| refusal(format!("{flag} (item {place}) {why}"), hint);
    let attached =
        Some(rest).filter(|rest| !rest.is_empty()).map(|rest| rest.strip_prefix('=').unwrap_or(rest));
    match flag.action {
        Action::Refused(why) => Err(fail(&format!("is refused: {why}"), "remove it")),
        _ if rest.starts_with([' ', '\t']) => Err(fail("is followed by a space", SPLIT_THEM)),
        Action::Switch(apply) => {
            let on = attached.map_or(Ok(true), super::values::boolean);
            apply(request, on.map_err(|why| fail(&why, "correct it"))?);
            Ok(())
        }
        Action::Value(apply) => {
            let value = attached.or_else(|| Some(items.next()?.1));
            let value = value.ok_or_else(|| fail("needs a value", SPLIT_THEM))?;
            if value.contains('\0') {
                return Err(fail("holds a NUL character", "correct it"));
            }
            apply(request, value).map_err(|why| fail(&why, "correct it, or remove it"))
        }
    }
}

fn unknown(flag: &str, place: usize) -> Error {
    let why = format!("{} (item {place}) is not a flag of `docker run`", printable(flag));
    refusal(why, "check its spelling against `docker run --help`")
}
