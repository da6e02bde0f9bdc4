//! Finds the known name that a misspelt one was meant to be.

use crate::key::Key;
use crate::table::KEYS;

/// The nearest of `known`, if `name` differs from it by case, separators or a slip or two.
pub(crate) fn among<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = simplified(name);
    let allowed = if name.len() < 8 { 1 } else { 2 };
    known
        .into_iter()
        .filter(|known| known.len().abs_diff(name.len()) <= allowed)
        .map(|known| (strsim::osa_distance(&name, known), known))
        .filter(|&(distance, _)| distance <= allowed)
        .min()
        .map(|(_, known)| known)
}

/// The key that `field`, which `section` does not have, was probably meant to be.
pub(crate) fn of_key(section: &str, field: &str) -> Option<&'static Key> {
    let keys = || KEYS.iter().filter(|key| key.section == section);
    if let Some(known) = among(field, keys().flat_map(Key::fields)) {
        return Key::in_yaml(section, known);
    }
    // `network` or `container_network` for `docker_network`; `lifetime` and `timeout_seconds`.
    let field = simplified(field);
    keys().find(|key| stem(key.field) == stem(&field))
}

fn stem(field: &str) -> &str {
    let field =
        ["docker_", "container_"].iter().find_map(|prefix| field.strip_prefix(prefix)).unwrap_or(field);
    ["_seconds", "_mb", "s"].iter().find_map(|suffix| field.strip_suffix(suffix)).unwrap_or(field)
}

fn simplified(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace(['-', ' '], "_")
}
