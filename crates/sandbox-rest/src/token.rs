//! A bearer token.

use reqwest::header::HeaderValue;
use secrecy::{ExposeSecret, SecretString};

use crate::Failure;

/// A bearer token, which `Debug` hides.
#[derive(Debug, Clone)]
pub struct Token(SecretString);

impl Token {
    /// `text` without the blanks and the byte order mark that a file leaves around it.
    pub fn new(text: &str) -> Result<Self, Failure> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Failure::invalid("the token is empty, or has a character that no token has"));
        }
        Ok(Self(text.into()))
    }

    pub(crate) fn header(&self) -> Result<HeaderValue, Failure> {
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.0.expose_secret()))
            .map_err(|_| Failure::invalid("the token does not fit a header"))?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// Services quote the credential that they refuse.
    pub(crate) fn hide_in(&self, text: &str) -> String {
        text.replace(self.0.expose_secret(), "***")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_trimmed_and_never_shown() {
        let token = Token::new("\u{feff} s3cret\r\n").unwrap();
        assert_eq!(token.header().unwrap(), "Bearer s3cret");
        assert!(!format!("{token:?} {:?}", token.header()).contains("s3cret"));
        for bad in ["", " ", "s3cret\nX-Other: 1", "s3cret\u{2026}"] {
            assert!(!Token::new(bad).unwrap_err().to_string().contains("s3cret"));
        }
    }
}
