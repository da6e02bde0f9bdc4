//! Reads standard input on a thread that nobody waits for, so that a blocked read never delays the exit.

use std::io;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use sandbox_core::{Error, Result};
use tokio::sync::mpsc;

const CHUNK: usize = 128 << 10;

pub struct Stdin(mpsc::Receiver<io::Result<Vec<u8>>>);

impl Stdin {
    pub fn open() -> Result<Self> {
        let (sender, chunks) = mpsc::channel(2);
        let work =
            move || while read().transpose().is_some_and(|chunk| sender.blocking_send(chunk).is_ok()) {};
        std::thread::Builder::new().spawn(work).map_err(|cause| failure(&cause))?;
        Ok(Self(chunks))
    }

    /// The next bytes, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        self.0.recv().await.transpose().map_err(|cause| failure(&cause))
    }
}

fn read() -> io::Result<Option<Vec<u8>>> {
    let (descriptor, mut chunk) = (rustix::stdio::stdin(), Vec::with_capacity(CHUNK));
    loop {
        match rustix::io::read(descriptor, spare_capacity(&mut chunk)) {
            Ok(count) => return Ok((count > 0).then_some(chunk)),
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None)),
            Err(errno) => return Err(errno.into()),
        }
    }
}

fn failure(cause: &io::Error) -> Error {
    Error::io("read standard input", cause).with_hint("give it a file, a pipe or a terminal")
}
