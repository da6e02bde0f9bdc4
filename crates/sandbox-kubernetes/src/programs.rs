//! What runs in the pod: an init container that waits for the guest, and then the guest.
//!
//! Both containers use the sandbox's own image, so no image of ours is needed. They share one small
//! volume in memory, which only the init container may write.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use sandbox_core::backend::guest::Serve;
use sandbox_core::{Spawn, quote};

pub(crate) const DIRECTORY: &str = "/.sandbox";
const GUEST: &str = "/.sandbox/guest";

/// What the init container reports when the guest is the main process.
pub(crate) const WITH_GUEST: &str = "guest";
pub(crate) const WITHOUT_GUEST: &str = "shell";
/// The init container's status when no client came, as when the one that made the pod was killed.
pub(crate) const ABANDONED: i32 = 75;
/// Its status when the image's files could not be copied to the volume.
pub(crate) const NOT_COPIED: i32 = 73;

/// Where the init container sees the volume that holds `/root` and `/workspace`.
pub(crate) const FILES: &str = "/.sandbox-files";

/// First gives the home, and the directory `$3`, if the volume lacks them, the image's files, which its mount will hide.
const WAIT_FOR_INSTALL: &str = r#"trap 'exit 143' TERM
for name in home $3; do
  to=/.sandbox-files/$name from=/$name
  [ $name = home ] && from=${HOME:-/root}
  [ ! -e $to ] && [ "$from" != / ] && [ "$(ls -A "$from" 2>/dev/null)" ] || continue
  part=$to.$HOSTNAME
  rm -rf "$part" && cp -a "$from/." "$part" && chmod 777 "$part" && { [ -e $to ] || mv "$part" $to; } || exit "$2"
  rm -rf "$part"
done
sleep 60 & timer=$!
until [ -e /.sandbox/ready ]; do
  kill -0 $timer 2>/dev/null || exit "$1"
  sleep 0.05 2>/dev/null || sleep 1 || exit
done
cat /.sandbox/ready >/dev/termination-log"#;

/// Runs the guest. Without one, the shell is the main process: it counts the lease `$2` down, and [`RENEW`]
/// resets the count.
const MAIN: &str = r#"read -r sandbox_main </.sandbox/ready
if [ "$sandbox_main" = "$1" ]; then shift 2; . /.sandbox/variables; exec "$@"; fi
lease=$2 left=$(($2 + 15))
trap 'exit 0' TERM
trap 'left=$((lease + 1))' USR1
while [ "$lease" = 0 ]; do sleep 86400 & wait $!; done
while [ "$left" -gt 0 ]; do sleep 1 & wait $! && left=$((left - 1)); done
exit 0"#;

/// Renews the lease of a pod with no guest, for each line of its input.
pub(crate) const RENEW: &str = "while read -r line; do kill -s USR1 1; done";

/// Prints the machine's architecture, the address of the cluster's API service, and the user's home. It leaves that out
/// if the volume has a home with none of its files, which was never a copy of it and would hide them.
pub(crate) const PROBE: &str = r#"uname -m && echo "$KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT" || exit
kept=/.sandbox-files/home
[ -d "$HOME" ] && cd "$HOME" || exit 0
if [ ! -e $kept ] || [ -z "$(ls -A)" ]; then printf %s "$HOME"; exit; fi
for name in * .[!.]*; do [ ! -e "$kept/$name" ] || { printf %s "$HOME"; exit; }; done"#;

/// Stores its input, of `$2` bytes, as `$1`. Two clients may do so at once.
const STORE: &str = r#"cd /.sandbox && part=part.$$ && cat >$part && [ "$(wc -c <$part)" -eq "$2" ] &&
chmod 700 $part && mv -f $part "$1" || exit"#;

/// Checks that the command `$2…` can start in the directory `$1`, prints its pid, and executes it.
const PRINT_PID_AND_EXEC: &str = r#". /.sandbox/variables; cd "$1" || exit; shift
command -v "$1" >/dev/null || { echo "$1: not found" >&2; exit 127; }
echo $$; exec "$@""#;

pub(crate) fn init(fills_workspace: bool) -> Vec<String> {
    let also_filled = if fills_workspace { "workspace" } else { "" };
    Spawn::script(WAIT_FOR_INSTALL, &[&ABANDONED.to_string(), &NOT_COPIED.to_string(), also_filled]).argv
}

pub(crate) fn main(lease: Option<Duration>) -> Vec<String> {
    let seconds = lease.map_or(0, |lease| lease.as_secs().clamp(1, 1 << 30)).to_string();
    let mut argv = Spawn::script(MAIN, &[WITH_GUEST, &seconds]).argv;
    argv.extend(guest().lease(lease).own_cgroup().argv());
    argv
}

pub(crate) fn guest() -> Serve {
    Serve::new(GUEST, "@sandbox")
}

/// Prints those of `addresses` that accept a connection.
pub(crate) fn reach(addresses: &[String]) -> Spawn {
    Spawn::new([GUEST, "reach"].into_iter().chain(addresses.iter().map(String::as_str)))
}

pub(crate) fn store_guest(length: usize) -> Spawn {
    Spawn::script(&format!("{STORE}\n{GUEST} version"), &["guest", &length.to_string()])
}

/// Stores the script of [`variables`], and lets the pod go on to its main process.
pub(crate) fn release(length: usize, main: &str) -> Spawn {
    let script = format!("{STORE}\necho \"$3\" >$part && mv -f $part ready");
    Spawn::script(&script, &["variables", &length.to_string(), main])
}

/// A script that exports `env`. `command` keeps a name that the shell reserves from ending it.
pub(crate) fn variables(env: &BTreeMap<String, String>) -> String {
    env.iter().fold(":\n".to_owned(), |mut script, (name, value)| {
        let _ = writeln!(script, "command export {}", quote(&format!("{name}={value}")));
        script
    })
}

pub(crate) fn with_pid_line(request: Spawn) -> Spawn {
    let mut spawn = Spawn::script(PRINT_PID_AND_EXEC, &[request.cwd.as_deref().unwrap_or("/")]);
    if !request.env.is_empty() {
        spawn.argv.push("env".to_owned());
        spawn.argv.extend(request.env.iter().map(|(name, value)| format!("{name}={value}")));
    }
    spawn.argv.extend(request.argv);
    spawn
}
