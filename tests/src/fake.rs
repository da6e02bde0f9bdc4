//! A vendor's service, faked on loopback by a program in `tests/fakes`.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::{Mutex, PoisonError};

use sandbox_rig::{Result, Scratch, needs, workspace_dir};
use serde_json::{Value, json};

/// A running fake, steered as `tests/fakes/control.py` describes. Dropping it ends its sandboxes.
#[derive(Debug)]
pub struct Fake {
    url: String,
    program: Mutex<Program>,
    _files: Scratch,
}

impl Fake {
    /// Runs `tests/fakes/<script>` with `python`.
    pub fn start(python: &Path, script: &str) -> Result<Self> {
        let files = Scratch::new(None)?;
        let mut command = files.command(python);
        command.arg(Self::script(script)).arg(files.work_dir());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().ok_or("the fake has no output")?);
        let mut program = Program { child, answers };
        let url = serde_json::from_value(program.answer()?)?;
        Ok(Self { url, program: Mutex::new(program), _files: files })
    }

    /// The fake Daytona.
    pub fn daytona() -> Result<Self> {
        Self::start(&needs::DAYTONA.program("python")?, "daytona_service.py")
    }

    /// What leads a client to the fake Daytona: the key, then the address.
    #[must_use]
    pub fn daytona_variables(&self) -> [(&'static str, String); 2] {
        [("DAYTONA_API_KEY", "dtn_fake_key_0123456789".to_owned()), ("DAYTONA_V2_API_URL", self.url.clone())]
    }

    /// The fake Modal.
    pub fn modal() -> Result<Self> {
        Self::start(&needs::MODAL.program("python")?, "modal_service.py")
    }

    /// The fake of the gateway to Modal.
    pub fn modal_gateway() -> Result<Self> {
        Self::start(&needs::MODAL.program("python")?, "modal_gateway.py")
    }

    /// What leads a client to [`Fake::modal`] if `is_direct`, or else to [`Fake::modal_gateway`]. Both
    /// addresses are always this fake's, so no choice of mode can reach a real service.
    pub fn modal_variables(&self, is_direct: bool) -> Result<Vec<(&'static str, String)>> {
        let python = needs::MODAL.program("python")?.display().to_string();
        let mut all = vec![
            ("MODAL_SERVER_URL", &*self.url),
            ("MODAL_GATEWAY_URL", &self.url),
            ("SANDBOX_MODAL_PYTHON", &python),
        ];
        if is_direct {
            all.extend([("MODAL_TOKEN_ID", "ak-fake"), ("MODAL_TOKEN_SECRET", "as-fake-0123456789")]);
        } else {
            all.push(("TOOL_GATEWAY_USER_TOKEN", "gateway-fake-0123456789"));
        }
        Ok(all.into_iter().map(|(name, value)| (name, value.to_owned())).collect())
    }

    /// The path of a file in `tests/fakes`.
    #[must_use]
    pub fn script(name: &str) -> PathBuf {
        workspace_dir().join("tests/fakes").join(name)
    }

    /// Where it listens, such as `http://127.0.0.1:40000`.
    #[must_use]
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Gives it the order `name`, with the fields of the object `arguments`, and returns its answer.
    pub fn order(&self, name: &str, mut arguments: Value) -> Result<Value> {
        arguments
            .as_object_mut()
            .ok_or("an order's arguments are an object")?
            .insert("do".into(), name.into());
        let mut program = self.program.lock().unwrap_or_else(PoisonError::into_inner);
        writeln!(program.child.stdin.as_mut().ok_or("the fake has no input")?, "{arguments}")?;
        program.answer()
    }

    /// The route of each request since the last call, in order.
    pub fn requests(&self) -> Result<Vec<String>> {
        Ok(serde_json::from_value(self.order("requests", json!({}))?)?)
    }

    /// Plans a fault: `route`, optionally `times` and `skip`, and the keys that the fake defines.
    pub fn inject(&self, fault: Value) -> Result<()> {
        self.order("inject", fault).map(drop)
    }

    /// Drops the planned faults, and gives the routes of those that were not used up.
    pub fn clear(&self) -> Result<Vec<String>> {
        Ok(serde_json::from_value(self.order("clear", json!({}))?)?)
    }
}

#[derive(Debug)]
struct Program {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Program {
    fn answer(&mut self) -> Result<Value> {
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            return Err("the fake has ended; its standard error says why".into());
        }
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // This closes its input first, which is what ends it.
        let _ = self.child.wait();
    }
}
