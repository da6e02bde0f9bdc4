//! A program on a real pseudo-terminal, as its controlling terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use sandbox_rig::poll;
use sandbox_tests::{Home, PATIENCE, sandbox_binary, wait_until};

pub struct Pty {
    keyboard: File,
    device: OwnedFd,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen earlier expectations have used up.
    read: usize,
    first_modes: String,
    child: Child,
}

impl Pty {
    /// `sandbox` with `args`, on a terminal of 30 rows and 100 columns.
    pub fn start(home: &Home, args: &[&str]) -> Self {
        Self::start_with(home, args, |_| {})
    }

    pub fn start_with(home: &Home, args: &[&str], adjust: impl FnOnce(&mut Command)) -> Self {
        let keyboard = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        rustix::io::fcntl_setfd(&keyboard, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = rustix::fs::open(ptsname(&keyboard, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        resize(&device, 30, 100);
        let first_modes = modes(&device);

        let mut command = home.command("setsid");
        command.arg("--ctty").arg(sandbox_binary()).args(args).env("TERM", "xterm");
        let copy = || device.try_clone().unwrap();
        adjust(command.stdin(copy()).stdout(copy()).stderr(copy()));
        let child = command.spawn().unwrap();

        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (shared, mut output) = (Arc::clone(&screen), keyboard.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                shared.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { keyboard, device, screen, read: 0, first_modes, child }
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    /// Waits for `text`, after whatever was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let found = poll(PATIENCE, || self.screen().get(self.read..)?.find(text));
        self.read += found.unwrap_or_else(|| panic!("expected {text:?} on {:?}", self.screen())) + text.len();
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        resize(&self.device, rows, columns);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_raw(&self) -> bool {
        let cooked = LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        !tcgetattr(&self.device).unwrap().local_modes.intersects(cooked)
    }

    /// Waits for the program's end, after which the terminal must be as it was before.
    #[track_caller]
    pub fn exits(&mut self, code: i32) {
        wait_until("the program ends", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{:?}", self.screen());
        assert_eq!(modes(&self.device), self.first_modes, "the terminal was not restored");
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn modes(device: &OwnedFd) -> String {
    format!("{:?}", tcgetattr(device).unwrap())
}

fn resize(device: &OwnedFd, rows: u16, columns: u16) {
    tcsetwinsize(device, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}
