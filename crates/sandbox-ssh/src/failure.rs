//! From what OpenSSH said to a cause and a next step.

use sandbox_core::{Error, ErrorKind, printable};

use crate::destination::Destination;

/// The status with which `ssh` reports a failure of its own.
const OWN_FAILURE: i32 = 255;
const REACH: &str = "check `ssh_host` and `ssh_port`, and that the host is up and runs an SSH server";

/// OpenSSH's words, the kind, the cause and the next step. `{ssh}` is the login by hand.
const KNOWN: &[(&str, ErrorKind, &str, &str)] = &[
    (
        "REMOTE HOST IDENTIFICATION HAS CHANGED",
        ErrorKind::PermissionDenied,
        "its host key has changed",
        "ask its owner whether it should have; `{ssh}` shows how to forget the old key",
    ),
    (
        "Host key verification failed",
        ErrorKind::PermissionDenied,
        "its host key is not known",
        "log in once with `{ssh}`, and check the fingerprint that it shows",
    ),
    (
        "UNPROTECTED PRIVATE KEY FILE",
        ErrorKind::PermissionDenied,
        "others may read the private key, so OpenSSH will not use it",
        "run `chmod 600` on the key's file",
    ),
    ("Permission denied (", ErrorKind::PermissionDenied, "it refuses the login", LOG_IN),
    ("Too many authentication failures", ErrorKind::PermissionDenied, "it refuses the login", LOG_IN),
    (
        "Could not resolve hostname",
        ErrorKind::Config,
        "its name is not known",
        "check `ssh_host`; a port goes in `ssh_port`",
    ),
    ("ad configuration option", ErrorKind::Config, "OpenSSH refuses its settings", SETTINGS),
    ("Bad owner or permissions", ErrorKind::Config, "OpenSSH refuses its settings", SETTINGS),
    ("timed out", ErrorKind::NoAnswer, "it does not answer", REACH),
];
const LOG_IN: &str =
    "check `ssh_user` and `ssh_key`; no password is asked for, so add a key with a passphrase to ssh-agent";
const SETTINGS: &str = "mend ~/.ssh/config, and use OpenSSH 7.6 or later";

/// For an `ssh` that ended with `status` before its script had begun.
pub(crate) fn explain(destination: &Destination, status: i32, said: &str) -> Error {
    let by_hand = destination.by_hand();
    if status != OWN_FAILURE {
        let message = format!("the shell on {destination} ended with status {status}: {}", last_lines(said));
        return Error::new(ErrorKind::Backend, message.trim_end_matches([':', ' '])).with_hint(format!(
            "check that `{by_hand} sh -c true` works, and that the home there can be written"
        ));
    }
    let (kind, cause, hint) = match KNOWN.iter().find(|(words, ..)| said.contains(words)) {
        Some(&(_, kind, cause, hint)) => (kind, cause, hint),
        None => (ErrorKind::NotRunning, "it cannot be reached", REACH),
    };
    Error::new(
        kind,
        format!("cannot log in to {destination}, as {cause}: {}", last_lines(said))
            .trim_end_matches([':', ' ']),
    )
    .with_hint(hint.replace("{ssh}", &by_hand))
}

/// Whether a busy server dropped the connection before the login, so that nothing has run.
pub(crate) fn was_turned_away(error: &Error) -> bool {
    error.kind() == ErrorKind::NotRunning && error.message().contains("_exchange_identification")
}

fn last_lines(said: &str) -> String {
    let lines: Vec<_> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    printable(&lines[lines.len().saturating_sub(3)..].join(" ").chars().take(600).collect::<String>())
}

#[cfg(test)]
mod tests {
    use sandbox_core::{Identity, Spec};

    use super::*;

    #[test]
    fn what_needs_a_network_to_cause_is_told_apart() {
        let mut spec = Spec::new(Identity::new("/h", "default", "t"));
        spec.options.insert("ssh_host".into(), "box".into());
        let destination = Destination::new(&spec).unwrap();
        for (said, kind, is_retried) in [
            ("ssh: Could not resolve hostname box: Name or service not known", ErrorKind::Config, false),
            ("ssh: connect to host box port 22: Connection refused", ErrorKind::NotRunning, false),
            ("ssh: connect to host box port 22: Connection timed out", ErrorKind::NoAnswer, false),
            ("kex_exchange_identification: read: Connection reset by peer", ErrorKind::NotRunning, true),
        ] {
            let error = explain(&destination, OWN_FAILURE, &format!("\x1b[2J\n{said}\r\n"));
            assert_eq!((error.kind(), was_turned_away(&error)), (kind, is_retried), "{error}");
            assert!(error.message().ends_with(said) && !error.message().contains('\x1b'), "{error}");
        }
    }
}
