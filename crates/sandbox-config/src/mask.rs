//! Hides what looks like a secret in values that are shown.

use sandbox_core::Forwarded;

use crate::value::Value;

const MASK: &str = "****";

const SECRET_NAME_PARTS: &[&str] = &[
    "AUTH", "COOKIE", "CRED", "DSN", "KEY", "PASS", "PRIVATE", "PWD", "SECRET", "SESSION", "TOKEN", "WEBHOOK",
];

const TOKEN_PREFIXES: &[&str] = &[
    "-----BEGIN",
    "AIza",
    "AKIA",
    "Bearer ",
    "eyJ",
    "gho_",
    "ghp_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "hf_",
    "sk-",
    "xox",
];

pub(crate) fn value(value: &Value) -> Value {
    match value {
        Value::Text(one) => Value::Text(text(one)),
        Value::List(items) => Value::List(items.iter().map(|item| text(item)).collect()),
        Value::Map(variables) => Value::Map(
            variables
                .iter()
                .map(|(name, value)| {
                    (name.clone(), if is_secret_name(name) { MASK.into() } else { text(value) })
                })
                .collect(),
        ),
        other => other.clone(),
    }
}

/// Masks a token, all that follows `SECRET_NAME=`, and the user and password of an address.
pub(crate) fn text(text: &str) -> String {
    let mut kept = 0;
    for part in text.split_inclusive('=') {
        let is_token = part.len() >= 12 && TOKEN_PREFIXES.iter().any(|prefix| part.starts_with(prefix));
        if is_token {
            return format!("{}{MASK}", without_login(&text[..kept]));
        }
        kept += part.len();
        if part.ends_with('=') && is_secret_name(part.trim_end_matches('=')) {
            return format!("{}{MASK}", without_login(&text[..kept]));
        }
    }
    without_login(text)
}

fn without_login(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.to_owned() };
    match rest.rsplit_once('@') {
        // `docker://name@sha256:…` pins an image, and has no login.
        Some((_, host)) if !host.starts_with("sha256:") => format!("{scheme}://{MASK}@{host}"),
        _ => text.to_owned(),
    }
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    Forwarded::is_provider_secret(&name)
        || SECRET_NAME_PARTS.iter().any(|part| name.contains(part))
        || name.ends_with("_PAT")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_and_the_rest_is_not() {
        for (given, shown) in [
            ("--env=DB_PASSWORD=a=b", "--env=DB_PASSWORD=****"),
            ("api_key=abc", "api_key=****"),
            ("X=ghp_0123456789abcdef", "X=****"),
            ("sk-0123456789abcdef", "****"),
            ("postgres://me:p@ss@db/x", "postgres://****@db/x"),
            ("https://h/x?token=abc", "https://h/x?token=****"),
            ("docker://debian@sha256:00", "docker://debian@sha256:00"),
            ("--add-host=db:10.0.0.1", "--add-host=db:10.0.0.1"),
            ("GH_TOKEN", "GH_TOKEN"),
        ] {
            assert_eq!(text(given), shown);
        }
    }
}
