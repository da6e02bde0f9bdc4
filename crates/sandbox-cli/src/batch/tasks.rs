//! Reads the task file: JSON Lines, all of which are checked before anything runs.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use sandbox_core::{Command, Error, ErrorKind, Result, is_variable_name, printable};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::files::Files;

const MAX_BYTES: u64 = 1 << 30;
const MAX_ERRORS_SHOWN: usize = 10;

#[derive(Debug)]
pub struct Task {
    pub id: String,
    pub command: Command,
    pub assignee: Option<String>,
    pub image: Option<String>,
    pub snapshot: Option<String>,
    pub files: Files,
    pub meta: Option<Box<RawValue>>,
}

/// A misspelt or repeated field is refused, since the task would run with the wrong settings.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    id: Value,
    command: Value,
    assignee: Option<String>,
    image: Option<String>,
    snapshot: Option<String>,
    timeout: Option<Value>,
    env: Option<Value>,
    cwd: Option<String>,
    stdin: Option<Value>,
    files: Option<Value>,
    outputs: Option<Value>,
    meta: Option<Box<RawValue>>,
}

/// `-` is standard input.
pub fn read(path: &Path) -> Result<Vec<Task>> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".to_owned() } else { printable(&path.to_string_lossy()) };
    let mut bytes = Vec::new();
    let source: std::io::Result<Box<dyn Read>> = if is_stdin {
        Ok(Box::new(std::io::stdin()))
    } else {
        std::fs::File::open(path).map(|file| Box::new(file) as _)
    };
    source.and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(|cause| {
        Error::io(format_args!("read {name}"), &cause).with_hint("check the path of the task file")
    })?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::new(ErrorKind::Config, format!("{name} is over 1 GiB")).with_hint("split it"));
    }
    parse(&bytes, path.parent().unwrap_or(path)).map_err(|errors| {
        let mut lines: Vec<_> =
            errors.iter().take(MAX_ERRORS_SHOWN).map(|error| format!("{name}, {error}")).collect();
        if errors.len() > MAX_ERRORS_SHOWN {
            lines.push(format!("and {} more", errors.len() - MAX_ERRORS_SHOWN));
        }
        Error::new(ErrorKind::Config, lines.join("\n")).with_hint(
            r#"nothing has run; each line is one object, such as {"id": "a", "command": "make test"}"#,
        )
    })
}

/// Relative paths on the host start at `base`.
fn parse(bytes: &[u8], base: &Path) -> Result<Vec<Task>, Vec<String>> {
    let (text, _, is_lossy) = encoding_rs::UTF_8.decode(bytes);
    if text.trim_start().starts_with('[') && serde_json::from_str::<IgnoredAny>(&text).is_ok() {
        // Each of its lines would be an error of its own, and none would name the cause.
        return Err(vec![
            "line 1: the file is one JSON array; `jq -c '.[]'` makes JSON Lines of it".to_owned(),
        ]);
    }
    let (mut tasks, mut errors, mut first_seen) = (Vec::new(), Vec::new(), HashMap::new());
    // JSON allows a carriage return between values, so one ends a line only in a file with no line feed.
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    for (number, line) in (1..).zip(text.split(line_end)) {
        // Files that were joined have a byte order mark on any line.
        let task = match line.trim_start_matches('\u{feff}').trim() {
            "" => continue,
            line if is_lossy && line.contains(char::REPLACEMENT_CHARACTER) => {
                Err("it is not UTF-8".to_owned())
            }
            line => task(line, base),
        };
        let error = match task {
            Ok(task) => match *first_seen.entry(task.id.clone()).or_insert(number) {
                first if first == number => {
                    tasks.push(task);
                    continue;
                }
                first => format!("the id `{}` is on line {first} too", task.id),
            },
            Err(error) => error,
        };
        errors.push(format!("line {number}: {}", printable(&crate::human::shortened(&error, 200))));
    }
    if errors.is_empty() { Ok(tasks) } else { Err(errors) }
}

fn task(line: &str, base: &Path) -> Result<Task, String> {
    if !line.starts_with('{') {
        return Err("it is not a JSON object".to_owned());
    }
    let mut json = serde_json::Deserializer::from_str(line);
    let describe = |cause: &dyn ToString| cause.to_string().replace(" line 1 ", " ");
    let fields: Fields = serde_path_to_error::deserialize(&mut json).map_err(|cause| describe(&cause))?;
    json.end().map_err(|cause| describe(&cause))?;
    let id = match fields.id {
        Value::String(id) if !id.trim().is_empty() => id,
        Value::Number(id) if !id.is_f64() => id.to_string(),
        _ => return Err("`id` must be text that is not blank, or a whole number".to_owned()),
    };
    let mut command =
        command(&fields.command).ok_or("`command` must be a script or a list of words, with no NUL")?;
    if let Some(timeout) = fields.timeout {
        let limit = scalar(&timeout).and_then(|text| sandbox_config::parse_duration(&text).ok());
        command = command.timeout(limit.ok_or("`timeout` must be seconds, or a time such as \"5m\"")?);
    }
    let no_variables = Map::new();
    let env =
        fields.env.as_ref().map_or(Some(&no_variables), Value::as_object).ok_or("`env` must be an object")?;
    for (name, value) in env {
        if !is_variable_name(name) {
            return Err(format!("`{name}` in `env` is not a variable name"));
        }
        command = command
            .env(name, scalar(value).ok_or_else(|| format!("the value of {name} must be text with no NUL"))?);
    }
    let given =
        |text: Option<String>| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    let (assignee, image, snapshot) = (given(fields.assignee), given(fields.image), given(fields.snapshot));
    if image.is_some() && snapshot.is_some() {
        return Err("it has both `image` and `snapshot`, and a snapshot brings its own image".to_owned());
    }
    if let Some(cwd) = &fields.cwd {
        command = command.cwd(
            Some(cwd).filter(|cwd| !cwd.is_empty() && !cwd.contains('\0')).ok_or("`cwd` must be a path")?,
        );
    }
    if let Some(stdin) = &fields.stdin {
        command = command.stdin(stdin.as_str().ok_or("`stdin` must be text")?);
    }
    let files = Files::parse(fields.files.as_ref(), fields.outputs.as_ref(), fields.cwd.as_deref(), base)?;
    Ok(Task { id, command, assignee, image, snapshot, files, meta: fields.meta })
}

fn command(value: &Value) -> Option<Command> {
    match value {
        Value::String(script) if !script.trim().is_empty() => scalar(value).map(Command::new),
        Value::Array(words) if !words.is_empty() => {
            words.iter().map(scalar).collect::<Option<Vec<_>>>().map(Command::words)
        }
        _ => None,
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.contains('\0') => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(bytes: &[u8]) -> Result<Vec<Task>, Vec<String>> {
        super::parse(bytes, Path::new("/"))
    }

    #[test]
    fn files_are_read_however_they_were_saved() {
        let text = "\u{feff}{\"id\": 7, \"command\": [\"a\", 1], \"assignee\": \" \", \"env\": null}\r\n\r\n  \
                    {\"id\": \"日本\", \"command\": \"b\", \"assignee\": \"work\", \"timeout\": \"5m\"}";
        let wide = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        let returns_only = text.replace('\n', "").into_bytes();
        for bytes in [text.as_bytes().to_vec(), wide(u16::to_le_bytes), wide(u16::to_be_bytes), returns_only]
        {
            let tasks = parse(&bytes).unwrap();
            let read: Vec<_> =
                tasks.iter().map(|task| (task.id.as_str(), task.assignee.as_deref())).collect();
            assert_eq!(read, [("7", None), ("日本", Some("work"))]);
        }
    }

    #[test]
    fn a_carriage_return_within_a_line_is_a_space() {
        assert_eq!(parse(b"{\"id\": 1,\r\"command\": \"x\"}\n").unwrap().len(), 1);
    }

    #[test]
    fn an_invalid_byte_is_an_error_on_its_line_and_a_replacement_character_is_text() {
        let errors =
            parse(b"{\"id\": 1, \"command\": \"x\"}\n{\"id\": 2, \"command\": \"\xe9\"}").unwrap_err();
        assert_eq!(errors, ["line 2: it is not UTF-8"]);
        assert_eq!(parse("{\"id\": \"\u{fffd}\", \"command\": \"x\"}".as_bytes()).unwrap()[0].id, "\u{fffd}");
    }

    #[test]
    fn an_array_of_tasks_is_one_error_that_says_how_to_convert_it() {
        let errors = parse(b"[\n  {\n    \"id\": 1,\n    \"command\": \"x\"\n  }\n]\n").unwrap_err();
        assert!(matches!(&errors[..], [error] if error.contains("jq -c")), "{errors:?}");
    }

    #[test]
    fn each_bad_line_is_named_with_its_cause_and_no_secret() {
        let cases = [
            (r#"{"id": "1", "command": "again"}"#, "the id `1` is on line 1 too"),
            (r#"{"id": "a"}"#, "missing field `command`"),
            (r#"{"id": "b", "command": "x", "timout": 1}"#, "unknown field `timout`"),
            (r#"{"id": "c", "command": "x", "command": "y"}"#, "duplicate field `command`"),
            (r#"{"id": "d", "command": "x",}"#, "trailing comma at column"),
            (r#"{"id": "", "command": "x"}"#, "`id` must"),
            (r#"{"id": "e", "command": "\u0000"}"#, "`command` must"),
            (r#"{"id": "f", "command": "x", "timeout": -1}"#, "`timeout` must"),
            (r#"{"id": "g", "command": "x", "env": "KEY=secret"}"#, "`env` must"),
            (r#"{"id": "h", "command": "x", "env": {"KEY": ["secret"]}}"#, "the value of KEY"),
            (r#"{"id": "i", "command": "x", "env": {"1": "secret"}}"#, "not a variable name"),
            (r#"{"id": "j", "command": "x", "image": "a", "snapshot": "b"}"#, "both"),
            (r#"{"id": "l", "command": "x", "cwd": ""}"#, "`cwd` must"),
            (r#"{"id": "m", "command": "x", "stdin": ["secret"]}"#, "`stdin` must"),
            (r#"{"id": "n", "command": "x", "files": {"a": "no/such/file"}}"#, "cannot read /no/such/file"),
            (r#"{"id": "o", "command": "x", "files": {"a": {"text": "secret"}}}"#, "must have a path"),
            (r#"{"id": "p", "command": "x", "outputs": ["a/x", "b/x"]}"#, "would be one file"),
            (r#"{"id": "q", "command": "x", "outputs": [".."]}"#, "names no file"),
            (r#"{"id": "r", "command": "x", "image": 3}"#, "image: invalid type"),
            (r#"{"id": "s", "command": "x"} {"id": "t", "command": "x"}"#, "trailing characters at column"),
            (r#"["k", "x"]"#, "not a JSON object"),
        ];
        let text = format!("{{\"id\": 1, \"command\": \"x\"}}\n{}", cases.map(|case| case.0).join("\n"));
        let errors = parse(text.as_bytes()).unwrap_err();
        assert_eq!(errors.len(), cases.len());
        for ((number, error), (_, cause)) in (2..).zip(errors).zip(cases) {
            assert!(error.starts_with(&format!("line {number}: ")) && error.contains(cause), "{error}");
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
