//! A service's address, and the token that goes there.

use std::sync::Arc;

use reqwest::{Method, Url};
use sandbox_core::Variables;

use crate::transport::Transport;
use crate::{Failure, Request, Token};

/// A service's address and its token. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Client {
    pub(crate) base: Url,
    pub(crate) token: Token,
    pub(crate) transport: Arc<Transport>,
}

impl Client {
    /// For an address that the user chose, which may be plain HTTP. It contacts nothing.
    ///
    /// `variables` gives `HTTPS_PROXY`, `ALL_PROXY`, `NO_PROXY`, `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub fn new(address: &str, token: Token, variables: &Variables) -> Result<Self, Failure> {
        Ok(Self { base: parse(address)?, token, transport: Arc::new(Transport::new(variables)) })
    }

    /// For an address that the service named. Plain HTTP is refused, unless the user chose it for that host.
    pub fn at(&self, address: &str) -> Result<Self, Failure> {
        let other = Self { base: parse(address)?, ..self.clone() };
        if other.is_secure() || (!self.is_secure() && other.base.host() == self.base.host()) {
            return Ok(other);
        }
        Err(Failure::invalid(format!(
            "{} named {} over plain HTTP, and no token is sent there",
            self.host(),
            other.host()
        )))
    }

    /// The same address, with another token.
    #[must_use]
    pub fn with_token(&self, token: Token) -> Self {
        Self { token, ..self.clone() }
    }

    /// The host, and the port unless it is the usual one.
    #[must_use]
    pub fn host(&self) -> &str {
        self.base.authority()
    }

    /// Whether it uses TLS.
    #[must_use]
    pub fn is_secure(&self) -> bool {
        self.base.scheme() == "https"
    }

    /// A `GET`, which is repeatable. Each part of `path` is escaped.
    pub fn get(&self, path: &[&str]) -> Request {
        Request::new(self, Method::GET, path).repeatable()
    }

    /// A `POST`.
    pub fn post(&self, path: &[&str]) -> Request {
        Request::new(self, Method::POST, path)
    }

    /// A `PATCH`.
    pub fn patch(&self, path: &[&str]) -> Request {
        Request::new(self, Method::PATCH, path)
    }

    /// A `DELETE`.
    pub fn delete(&self, path: &[&str]) -> Request {
        Request::new(self, Method::DELETE, path)
    }
}

/// The address is not shown, since a password may be what is wrong with it.
fn parse(address: &str) -> Result<Url, Failure> {
    let is_usable = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    };
    Url::parse(address.trim()).ok().filter(is_usable).ok_or_else(|| {
        Failure::invalid("the address must be an https:// or http:// URL with no user, query or fragment")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(address: &str) -> Result<Client, Failure> {
        Client::new(address, Token::new("t")?, &[("A", "b")].into_iter().collect())
    }

    #[test]
    fn plain_http_goes_only_to_a_host_for_which_the_user_chose_it() {
        let cases = [
            ("https://a.invalid", "https://b.invalid/x", true),
            ("https://a.invalid", "http://a.invalid", false),
            ("https://a.invalid", "http://127.0.0.1", false),
            ("http://a.invalid", "http://a.invalid:81/x", true),
            ("http://a.invalid", "http://b.invalid", false),
            ("http://a.invalid", "http://a.invalid@b.invalid", false),
            ("http://a.invalid", "https://b.invalid", true),
        ];
        for (chosen, named, is_allowed) in cases {
            assert_eq!(client(chosen).unwrap().at(named).is_ok(), is_allowed, "{chosen} {named}");
        }
    }

    #[test]
    fn an_unusable_address_is_refused_and_not_shown() {
        for address in
            ["", "a.invalid", "ftp://a.invalid", "https://me:s3cret@a.invalid", "https://a.invalid?s3cret"]
        {
            assert!(!client(address).unwrap_err().to_string().contains("s3cret"));
        }
    }
}
