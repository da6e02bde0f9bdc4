//! Decides which profile runs a task.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Assignment<'a> {
    Named(&'a str),
    /// `default_assignee` took it.
    ByDefault(&'a str),
    /// No task names an assignee, so the active profile runs them all.
    Active(&'a str),
    UnknownProfile(&'a str),
    Unassigned,
}

pub struct Rules<'a> {
    pub active: &'a str,
    /// `default_assignee`, if it is a profile that exists.
    pub fallback: Option<&'a str>,
    pub any_task_is_assigned: bool,
}

impl<'a> Rules<'a> {
    pub fn assign(&self, named: Option<&'a str>, exists: impl FnOnce(&str) -> bool) -> Assignment<'a> {
        match (named, self.fallback) {
            (Some(name), _) if exists(name) => Assignment::Named(name),
            (Some(name), _) => Assignment::UnknownProfile(name),
            (None, Some(fallback)) => Assignment::ByDefault(fallback),
            (None, None) if self.any_task_is_assigned => Assignment::Unassigned,
            (None, None) => Assignment::Active(self.active),
        }
    }
}

impl<'a> Assignment<'a> {
    /// The profile that runs it, or why it is skipped.
    pub fn profile(self) -> Result<&'a str, &'static str> {
        match self {
            Self::Named(name) | Self::ByDefault(name) | Self::Active(name) => Ok(name),
            Self::UnknownProfile(_) => Err("unknown_assignee"),
            Self::Unassigned => Err("unassigned"),
        }
    }

    pub fn assignee(self) -> Option<&'a str> {
        match self {
            Self::UnknownProfile(name) => Some(name),
            other => other.profile().ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Assignment::{Active, ByDefault, Named, Unassigned, UnknownProfile};
    use super::*;

    #[test]
    fn an_explicit_assignee_is_never_changed_and_the_rest_fall_back_in_order() {
        let cases = [
            (Some("work"), Some("spare"), true, Named("work")),
            (Some("typo"), Some("spare"), true, UnknownProfile("typo")),
            (None, Some("spare"), true, ByDefault("spare")),
            (None, Some("spare"), false, ByDefault("spare")),
            (None, None, true, Unassigned),
            (None, None, false, Active("active")),
        ];
        for (named, fallback, any_task_is_assigned, expected) in cases {
            let rules = Rules { active: "active", fallback, any_task_is_assigned };
            assert_eq!(rules.assign(named, |name| name != "typo"), expected);
        }
    }
}
