//! Makes the commands that messages suggest safe to type as they stand.
//!
//! The libraries write "`sandbox reset`". After `--task build`, that would reset another sandbox.

use sandbox_core::quote;

use crate::args::Global;

const PROGRAM: &str = "`sandbox ";

/// The options that chose the sandbox, each with a space after it.
#[derive(Default)]
pub struct Advice {
    task: String,
    others: String,
    image: Option<String>,
}

impl Advice {
    pub fn new(global: &Global, image: Option<&str>) -> Self {
        let config = global.config.as_ref().map(|file| file.to_string_lossy());
        let others = [
            option("profile", global.profile.as_deref()),
            option("backend", global.backend.as_deref()),
            option("config", config.as_deref()),
        ];
        Self { task: option("task", global.task.as_deref()), others: others.concat(), image: image.map(word) }
    }

    /// `text`, with those options in each command that it suggests.
    pub fn complete(&self, text: &str) -> String {
        let mut parts = text.split(PROGRAM);
        let mut whole = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let task = if part.starts_with("--task") { "" } else { &self.task };
            whole.extend([PROGRAM, &self.others, task]);
            match (part.strip_prefix("reset`"), &self.image) {
                (Some(rest), Some(image)) => whole.extend(["reset --image ", image, "`", rest]),
                _ => whole += part,
            }
        }
        whole
    }
}

fn option(name: &str, value: Option<&str>) -> String {
    value.map(|value| format!("--{name}={} ", word(value))).unwrap_or_default()
}

fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:@".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) { text.to_owned() } else { quote(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_suggested_command_gets_the_options_that_it_lacks() {
        let text = "run `sandbox reset`, or `sandbox --task=b rm`, in the sandbox";
        assert_eq!(Advice::default().complete(text), text);
        let advice = Advice {
            task: option("task", Some("a b")),
            others: option("profile", Some("work")),
            image: Some("debian:12".to_owned()),
        };
        assert_eq!(
            advice.complete(text),
            "run `sandbox --profile=work --task='a b' reset --image debian:12`, \
             or `sandbox --profile=work --task=b rm`, in the sandbox"
        );
    }
}
