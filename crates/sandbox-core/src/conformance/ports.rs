//! Forwarded ports. Each port is one that the system gave to a process of the suite's.

use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::jobs::needs_guest;
use super::trial::read_until;
use super::verdict::{Miss, Verdict, ensure, eventually, refused, same};
use super::{Case, Trial};
use crate::{ErrorKind, NoticeKind, Running};

pub(super) const CASES: &[Case] = cases![
    a_port_in_use_or_a_missing_guest_is_refused,
    many_connections_reach_a_server,
    a_connection_to_nothing_is_closed_with_a_notice,
];

/// Answers each connection, once its input has ended, with that input backwards.
const SERVE: &str = "
import threading
def answer(peer):
    with peer:
        peer.sendall(peer.makefile('rb').read()[::-1])
while True:
    threading.Thread(target=answer, args=(server.accept()[0],)).start()";

/// Runs Python with `server` bound to a free port, which is announced between `before` and `after`.
async fn bind(trial: &Trial<'_>, before: &str, after: &str) -> Verdict<(Running, u16)> {
    needs_guest(trial)?;
    trial.needs("python3")?;
    let program = format!(
        "import socket, time\nserver = socket.socket()\nserver.bind(('127.0.0.1', 0))\n{before}\n\
         print(server.getsockname()[1], flush=True)\n{after}"
    );
    let mut running = trial.sandbox.start(trial.command("python3 -").stdin(program)).await?;
    let port = read_until(&mut running, "\n").await?.trim().parse().map_err(Miss::failed)?;
    Ok((running, port))
}

async fn a_port_in_use_or_a_missing_guest_is_refused(trial: &Trial<'_>) -> Verdict {
    let taken = TcpListener::bind("127.0.0.1:0").await?;
    let port = taken.local_addr()?.port();
    let kind = if trial.is_plain() { ErrorKind::Unsupported } else { ErrorKind::AddressInUse };
    refused(trial.sandbox.forward_port(port, port), kind)
}

async fn many_connections_reach_a_server(trial: &Trial<'_>) -> Verdict {
    let (_server, port) = bind(trial, "server.listen(64)", SERVE).await?;
    let forward = trial.sandbox.forward_port(0, port)?;
    let address = forward.local_addr();
    ensure(address.ip().is_loopback(), format_args!("it listens on {address}"))?;
    let talk = |first: u8| async move {
        let mut sent: Vec<u8> = (first..=u8::MAX).cycle().take(100_000).collect();
        let (mut socket, mut answer) = (TcpStream::connect(address).await?, Vec::new());
        socket.write_all(&sent).await?;
        socket.shutdown().await?;
        socket.read_to_end(&mut answer).await?;
        sent.reverse();
        ensure(answer == sent, format_args!("a wrong answer of {} bytes", answer.len()))
    };
    try_join_all((0..16).map(talk)).await.map(drop)
}

async fn a_connection_to_nothing_is_closed_with_a_notice(trial: &Trial<'_>) -> Verdict {
    let (_holder, port) = bind(trial, "", "time.sleep(100)").await?;
    // A handle of its own, so that no other case's command takes the notice.
    let other = trial.reopen(|_| {}).await?;
    let forward = other.forward_port(0, port)?;
    let mut socket = TcpStream::connect(forward.local_addr()).await?;
    same(&socket.read(&mut [0]).await.unwrap_or(0), &0)?;
    eventually("a notice is given", async || Ok(other.notices().is_waiting(NoticeKind::Port))).await?;
    Ok(other.cleanup(false).await?)
}
