//! The names of model providers' keys and like secrets.

const NAMES: &[&str] =
    &["ANTHROPIC_API_KEY", "GH_TOKEN", "MODAL_TOKEN_SECRET", "OPENAI_API_KEY", "OPENROUTER_API_KEY"];

pub(crate) fn contains(name: &str) -> bool {
    NAMES.iter().any(|secret| secret.eq_ignore_ascii_case(name))
}
