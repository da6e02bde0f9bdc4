//! What a tool is. Its arguments are a struct, whose doc comments are what a model reads.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{JsonObject, ToolAnnotations};
use sandbox_core::backend::FileLock;
use sandbox_core::{Error, ErrorKind, Result, Sandbox};
use sandbox_project::ProjectCopy;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard, mpsc, oneshot};

use crate::notices::{Notice, PendingNotices};

pub const DEFAULT_SESSION: &str = "default";

/// The sandbox, and the project's copy in it if the server has a project.
pub type Opened = (Sandbox, Option<ProjectCopy>);
/// Asks `serve` for the sandbox, which it opens at the first request.
pub type SandboxRequests = mpsc::Sender<oneshot::Sender<Result<Opened>>>;

pub trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &str;
    const IS_READ_ONLY: bool = false;
    type Answer: Serialize + JsonSchema;

    fn call(self, state: &ServerState) -> impl Future<Output = Result<Self::Answer>> + Send;
}

/// What all calls share.
pub struct ServerState {
    requests: SandboxRequests,
    pub options: crate::Options,
    write_queue: Mutex<()>,
    pub notices: PendingNotices,
}

impl ServerState {
    pub fn new(requests: SandboxRequests, options: crate::Options) -> Self {
        Self { requests, options, write_queue: Mutex::default(), notices: PendingNotices::default() }
    }

    /// Models send several edits of one file at once, also through several servers, and each must see the one before.
    pub async fn lock_writes(&self) -> Result<(MutexGuard<'_, ()>, FileLock)> {
        let (turn, sandbox) = (self.write_queue.lock().await, self.sandbox().await?);
        let (spec, backend) = (sandbox.spec(), sandbox.describe().backend);
        let path =
            spec.sandbox_dir.join(backend).join(".locks").join(format!("{}.writes", spec.identity.hash()));
        Ok((turn, FileLock::acquire(&path, Duration::from_mins(2)).await?))
    }

    /// The shell session that a call has `named`, or else the server's.
    pub fn session<'a>(&'a self, named: Option<&'a str>) -> &'a str {
        // Some models fill in every argument, and write "" for none.
        named.filter(|name| !name.is_empty()).or(self.options.session.as_deref()).unwrap_or(DEFAULT_SESSION)
    }

    pub async fn sandbox(&self) -> Result<Sandbox> {
        Ok(self.open().await?.0)
    }

    pub async fn project_copy(&self) -> Result<ProjectCopy> {
        self.open().await?.1.ok_or_else(|| Error::new(ErrorKind::Unsupported, "this server has no project"))
    }

    async fn open(&self) -> Result<Opened> {
        let (requester, answer) = oneshot::channel();
        let _ = self.requests.send(requester).await;
        let opened = answer.await.map_err(|_| Error::new(ErrorKind::Closed, "the server is ending"))?;
        opened.inspect(|(sandbox, _)| self.notices.watch(sandbox.notices())).map_err(|error| {
            Error::new(error.kind(), format!("the sandbox could not be opened: {error}"))
                .with_hint("this needs the user, on the host; the next call tries again")
        })
    }

    /// The sandbox, and `path` as that shell session reads it.
    pub async fn locate(&self, path: &str, session: Option<&str>) -> Result<(Sandbox, PathBuf)> {
        let sandbox = self.sandbox().await?;
        let path = sandbox.resolve_path(self.session(session), path).await?;
        Ok((sandbox, path))
    }
}

type Call<'a> = Pin<Box<dyn Future<Output = Result<Value>> + Send + 'a>>;

/// A tool with its types erased.
pub struct Entry {
    pub tool: rmcp::model::Tool,
    pub call: fn(JsonObject, &ServerState) -> Call<'_>,
}

impl Entry {
    pub fn of<T: Tool>() -> Self {
        let settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(without_format));
        let (description, mut input) =
            schema::<T>(settings.clone().with_transform(RecursiveTransform(without_null)));
        input.entry("properties").or_insert_with(|| JsonObject::new().into());
        let (_, mut output) = schema::<T::Answer>(settings.clone().for_serialize());
        if let Some(Value::Object(properties)) = output.get_mut("properties") {
            properties
                .entry("notices")
                .or_insert_with(|| schema::<Vec<Notice>>(settings.for_serialize()).1.into());
        }
        let tool = rmcp::model::Tool::new(T::NAME, description, input)
            .with_raw_output_schema(Arc::new(output))
            .with_annotations(ToolAnnotations::new().read_only(T::IS_READ_ONLY));
        Self { tool, call: |arguments, state| Box::pin(call::<T>(arguments, state)) }
    }
}

async fn call<T: Tool>(arguments: JsonObject, state: &ServerState) -> Result<Value> {
    let tool: T = serde_path_to_error::deserialize(Value::from(arguments)).map_err(|cause| {
        let cause = crate::excerpt::head(&cause.to_string(), 500).to_owned();
        invalid(format!("the arguments are not valid: {cause}"), "see the tool's input schema")
    })?;
    let mut answer = serde_json::to_value(tool.call(state).await?)
        .map_err(|cause| Error::io("make the answer", &cause.into()))?;
    // `exec` has taken them already, together with its command's own.
    if answer.get("notices").is_none()
        && let notices = state.notices.take(Vec::new())
        && !notices.is_empty()
    {
        answer["notices"] = serde_json::json!(notices);
    }
    Ok(answer)
}

/// A type's description, and the rest of its schema.
fn schema<T: JsonSchema>(mut settings: SchemaSettings) -> (String, JsonObject) {
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    let mut schema = std::mem::take(settings.into_generator().into_root_schema_for::<T>().ensure_object());
    schema.remove("title");
    let description = schema.remove("description");
    (description.as_ref().and_then(Value::as_str).unwrap_or_default().replace('\n', " "), schema)
}

/// Validators know no format such as `uint64`, and some refuse it.
fn without_format(schema: &mut Schema) {
    schema.remove("format");
}

/// Several model providers take one type for each argument. An optional one is simply left out.
fn without_null(schema: &mut Schema) {
    if let Some(one) = schema.get("type").and_then(|types| types.get(0)).cloned() {
        schema.insert("type".to_owned(), one);
    }
}

pub fn seconds(timeout: f64) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(timeout).ok().filter(|time| time.as_millis() > 0);
    time.ok_or_else(|| invalid(format!("`timeout` is {timeout:?}"), "give a number of seconds above zero"))
}

pub fn invalid(message: impl Into<String>, hint: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_hint(hint)
}
