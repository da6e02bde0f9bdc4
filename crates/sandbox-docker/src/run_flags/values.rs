//! Reads the kinds of value that many flags share, in the forms that Docker's client takes.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bollard::models::{RestartPolicy, RestartPolicyNameEnum};

use super::Parsed;
use crate::engine::HostEnv;

const LARGEST_FILE: u64 = 4 << 20;

pub(super) fn set<T>(field: &mut Option<T>, value: Parsed<T>) -> Parsed {
    *field = Some(value?);
    Ok(())
}

pub(super) fn push<T>(field: &mut Option<Vec<T>>, value: Parsed<T>) -> Parsed {
    field.get_or_insert_default().push(value?);
    Ok(())
}

pub(super) fn insert(field: &mut Option<HashMap<String, String>>, entry: Parsed<(String, String)>) -> Parsed {
    field.get_or_insert_default().extend([entry?]);
    Ok(())
}

pub(super) fn text(value: &str) -> Parsed<String> {
    if value.is_empty() { Err("has an empty value".into()) } else { Ok(value.to_owned()) }
}

pub(super) fn absolute(value: &str) -> Parsed<String> {
    if value.starts_with('/') {
        Ok(value.to_owned())
    } else {
        Err("needs an absolute path in the sandbox".into())
    }
}

pub(super) fn choice<T: FromStr>(value: &str, choices: &[&str]) -> Parsed<T> {
    let chosen = value.parse().ok().filter(|_| choices.contains(&value));
    chosen.ok_or_else(|| format!("takes one of: {}", choices.join(", ")))
}

pub(super) fn boolean(value: &str) -> Parsed<bool> {
    match value {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("takes true or false".into()),
    }
}

pub(super) fn integer<T: FromStr>(value: &str) -> Parsed<T> {
    value.parse().map_err(|_| "takes a whole number, within its range".into())
}

pub(super) fn within(value: &str, range: RangeInclusive<i64>) -> Parsed<i64> {
    let number = value.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("takes a whole number from {} to {}", range.start(), range.end()))
}

/// `decimal` times `unit`, rounded down, without the errors of floating point.
fn scaled(decimal: &str, unit: i64) -> Option<i64> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits = format!("{whole}{fraction}");
    let number: i128 = digits.parse().ok().filter(|_| digits.bytes().all(|digit| digit.is_ascii_digit()))?;
    let divisor = 10_i128.checked_pow(fraction.len().try_into().ok()?)?;
    (number.checked_mul(unit.into())? / divisor).try_into().ok()
}

fn split_number(value: &str) -> (&str, &str) {
    value.split_at(value.find(|next: char| !next.is_ascii_digit() && next != '.').unwrap_or(value.len()))
}

pub(super) fn nano_cpus(value: &str) -> Parsed<i64> {
    Ok(scaled(value, 1_000_000_000).ok_or("takes a number such as 1.5")?)
}

/// Every unit is a power of 1024, with or without its `i`.
pub(super) fn bytes(value: &str) -> Parsed<i64> {
    const EXPECTED: &str = "takes a size such as 512m or 2g";
    let (number, unit) = split_number(value);
    let power = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        "p" | "pb" | "pib" => 5,
        _ => return Err(EXPECTED.into()),
    };
    Ok(scaled(number, 1024_i64.pow(power)).ok_or(EXPECTED)?)
}

/// In nanoseconds.
pub(super) fn duration(value: &str) -> Parsed<i64> {
    const EXPECTED: &str = "takes a time such as 500ms or 1m30s";
    if value == "0" {
        return Ok(0);
    }
    let (mut total, mut rest) = (0_i64, value);
    loop {
        let (number, after) = split_number(rest);
        let unit;
        (unit, rest) = after.split_at(after.find(|next: char| !next.is_alphabetic()).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return Err(EXPECTED.into()),
        };
        total = scaled(number, unit).and_then(|part| total.checked_add(part)).ok_or(EXPECTED)?;
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

pub(super) fn address(value: &str) -> Parsed<String> {
    let address: IpAddr = value.trim().parse().map_err(|_| "takes an IP address")?;
    Ok(address.to_string())
}

pub(super) fn pair(value: &str) -> Parsed<(String, String)> {
    if value.contains('=') { key_and_any_value(value) } else { Err("takes name=value".into()) }
}

pub(super) fn key_and_any_value(value: &str) -> Parsed<(String, String)> {
    match value.split_once('=').unwrap_or((value, "")) {
        ("", _) => Err("needs a name before `=`".into()),
        (key, value) => Ok((key.to_owned(), value.to_owned())),
    }
}

/// In capitals and without `CAP_`, which every engine takes.
pub(super) fn capability(value: &str) -> Parsed<String> {
    let name = value.trim().to_ascii_uppercase();
    let name = name.strip_prefix("CAP_").unwrap_or(&name);
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_') {
        return Err("takes one capability, such as SYS_PTRACE".into());
    }
    Ok(name.to_owned())
}

/// Its name and its setting. A colon is the older way to join them.
pub(super) fn security_option(option: &str) -> (&str, &str) {
    option.split_once('=').or_else(|| option.split_once(':')).unwrap_or((option, ""))
}

pub(super) fn restart_policy(value: &str) -> Parsed<RestartPolicy> {
    let (name, retries) = value.split_once(':').unwrap_or((value, "0"));
    let name = choice(name, &["no", "always", "unless-stopped", "on-failure"])?;
    let retries = within(retries, 0..=i32::MAX.into())?;
    if retries != 0 && name != RestartPolicyNameEnum::ON_FAILURE {
        return Err("takes a count only after on-failure".into());
    }
    Ok(RestartPolicy { name: Some(name), maximum_retry_count: Some(retries) })
}

/// Splits one line of CSV, such as `a=1,"b=2,3",c`, into keys in lower case and their values.
pub(super) fn fields(value: &str) -> Parsed<Vec<(String, Option<String>)>> {
    let (mut fields, mut field, mut quoted) = (Vec::new(), String::new(), false);
    let mut characters = value.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if quoted && characters.next_if_eq(&'"').is_some() => field.push('"'),
            '"' if quoted || field.is_empty() => quoted = !quoted,
            '"' => return Err("has a quote inside a field: quote the whole field, name and all".into()),
            ',' if !quoted => fields.push(std::mem::take(&mut field)),
            other => field.push(other),
        }
    }
    if quoted {
        return Err("has a quote that is never closed".into());
    }
    fields.push(field);
    let split = |field: &String| match field.split_once('=') {
        Some((key, value)) => (key.trim().to_lowercase(), Some(value.to_owned())),
        None => (field.trim().to_lowercase(), None),
    };
    Ok(fields.iter().map(split).collect())
}

/// A path on this machine. No shell has seen it, so `~` is expanded here.
pub(super) fn host_path(value: &str, env: &HostEnv) -> Parsed<PathBuf> {
    let path = match Path::new(value).strip_prefix("~") {
        Ok(rest) => env.path("HOME").ok_or("starts with ~, and HOME is not set")?.join(rest),
        Err(_) => PathBuf::from(value),
    };
    let path = std::path::absolute(path).map_err(|cause| format!("has a path that is not valid: {cause}"))?;
    Ok(path.components().collect())
}

pub(super) fn file(value: &str, env: &HostEnv) -> Parsed<String> {
    let unreadable = |cause| format!("names a file that cannot be read: {cause}");
    let path = host_path(value, env)?;
    // Opening a pipe could wait for ever.
    let found = std::fs::metadata(&path).map_err(unreadable)?;
    if !found.is_file() || found.len() > LARGEST_FILE {
        return Err("needs a regular file of at most 4 MiB".into());
    }
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE).read_to_string(&mut text))
        .map_err(unreadable)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
