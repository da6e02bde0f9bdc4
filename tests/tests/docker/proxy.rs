//! A socket in front of the engine, to count calls, fail them and age containers.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use sandbox_tests::Home;

#[derive(Default)]
struct Rules {
    calls: Vec<String>,
    /// What to look for in a request, the message to answer with, and how often.
    failing: Vec<(String, String, usize)>,
    slow: Option<(String, Duration)>,
    rewrites: Vec<(String, String)>,
}

pub struct Proxy {
    pub socket: PathBuf,
    rules: Arc<Mutex<Rules>>,
}

impl Proxy {
    pub fn start(home: &Home) -> Self {
        let engine = home.engine().host().strip_prefix("unix://").expect("a local engine").to_owned();
        let (socket, rules) = (home.work_dir().with_file_name("proxy.sock"), Arc::<Mutex<Rules>>::default());
        let listener = UnixListener::bind(&socket).unwrap();
        fs::set_permissions(&socket, fs::Permissions::from_mode(0o600)).unwrap();
        let shared = Arc::clone(&rules);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let ends = Arc::new((client, UnixStream::connect(&engine).unwrap()));
                for pass in [pass_requests, pass_answers] {
                    let (ends, rules) = (Arc::clone(&ends), Arc::clone(&shared));
                    thread::spawn(move || pass(&ends.0, &ends.1, &rules));
                }
            }
        });
        Self { socket, rules }
    }

    pub fn endpoint(&self) -> String {
        format!("unix://{}", self.socket.display())
    }

    /// Takes the request lines so far, leaving out the handshake of a new client.
    pub fn calls(&self) -> Vec<String> {
        let mut calls = self.all_calls();
        calls.retain(|call| !call.starts_with("GET /version") && !call.contains("/_ping"));
        calls
    }

    pub fn all_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.rules.lock().unwrap().calls)
    }

    /// Answers each request that has `text` in it with status 500 and `message`.
    pub fn fail(&self, text: &str, message: &str) {
        self.fail_times(usize::MAX, text, message);
    }

    pub fn fail_times(&self, times: usize, text: &str, message: &str) {
        self.rules.lock().unwrap().failing = vec![(text.to_owned(), message.to_owned(), times)];
    }

    pub fn also_fail(&self, text: &str) {
        self.rules.lock().unwrap().failing.push((text.to_owned(), "failed".to_owned(), usize::MAX));
    }

    pub fn stop_failing(&self) {
        self.rules.lock().unwrap().failing.clear();
    }

    /// Holds back each request that has `text` in it.
    pub fn delay(&self, text: &str, by: Duration) {
        self.rules.lock().unwrap().slow = Some((text.to_owned(), by));
    }

    /// Moves the time in each `field` of the engine's answers back by a century.
    pub fn age(&self, field: &str) {
        self.rewrite(&format!(r#""{field}":"20"#), &format!(r#""{field}":"19"#));
    }

    /// Replaces text in the engine's answers with as many other bytes.
    pub fn rewrite(&self, from: &str, to: &str) {
        assert_eq!(from.len(), to.len());
        self.rules.lock().unwrap().rewrites.push((from.to_owned(), to.to_owned()));
    }
}

fn pass_requests(mut client: &UnixStream, mut engine: &UnixStream, rules: &Mutex<Rules>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..count]);
        let mut rules = rules.lock().unwrap();
        rules
            .calls
            .extend(text.lines().next().and_then(|line| line.strip_suffix(" HTTP/1.1")).map(str::to_owned));
        let mut failing = rules.failing.iter_mut().filter(|(.., times)| *times > 0);
        if let Some((_, message, times)) = failing.find(|(wanted, ..)| text.contains(wanted)) {
            *times -= 1;
            let body = serde_json::json!({ "message": message }).to_string();
            let head = format!("HTTP/1.1 500 Failed\r\nConnection: close\r\nContent-Length: {}", body.len());
            let _ = client.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
            break;
        }
        let delay = rules.slow.as_ref().filter(|(wanted, _)| text.contains(wanted)).map(|slow| slow.1);
        drop(rules);
        thread::sleep(delay.unwrap_or_default());
        if engine.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = engine.shutdown(Shutdown::Write);
}

fn pass_answers(mut client: &UnixStream, mut engine: &UnixStream, rules: &Mutex<Rules>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = engine.read(&mut buffer) {
        let chunk = &mut buffer[..count];
        for (from, to) in &rules.lock().unwrap().rewrites {
            while let Some(at) = chunk.windows(from.len()).position(|window| window == from.as_bytes()) {
                chunk[at..at + to.len()].copy_from_slice(to.as_bytes());
            }
        }
        if client.write_all(chunk).is_err() {
            break;
        }
    }
    let _ = client.shutdown(Shutdown::Both);
}
