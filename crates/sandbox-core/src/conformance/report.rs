//! What a run of the suite found.

use std::fmt;
use std::time::Duration;

use super::verdict::{Miss, Verdict};
use crate::Driver;

/// What a run of the suite found. `Display` gives a line for each case, with the failures last.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[must_use = "a report does not fail a test by itself"]
pub struct Report {
    /// The back end's name.
    pub backend: &'static str,
    /// The driver that was tested, unless the sandbox could not be opened.
    pub driver: Option<Driver>,
    /// Every case, by name.
    pub cases: Vec<CaseReport>,
}

/// How one case went.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CaseReport {
    /// Its group and what it checks, as in `sessions::sessions_are_apart`.
    pub name: &'static str,
    /// How it went.
    pub result: CaseResult,
    /// How long it took.
    pub duration: Duration,
}

/// Whether a case passed, and why not.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum CaseResult {
    /// The back end behaved as it must.
    Passed,
    /// It did not, in this way.
    Failed(String),
    /// The case could not be tried, for this reason.
    NotApplicable(String),
}

impl Report {
    pub(super) fn new(backend: &'static str) -> Self {
        Self { backend, driver: None, cases: Vec::new() }
    }

    /// Whether no case failed, and at least one passed.
    #[must_use]
    pub fn is_success(&self) -> bool {
        self.failures().next().is_none() && self.passed() > 0
    }

    /// The cases that failed.
    pub fn failures(&self) -> impl Iterator<Item = &CaseReport> {
        self.cases.iter().filter(|case| case.has_failed())
    }

    /// How many cases passed.
    #[must_use]
    pub fn passed(&self) -> usize {
        self.cases.iter().filter(|case| case.result == CaseResult::Passed).count()
    }
}

impl CaseReport {
    pub(super) fn new(name: &'static str, verdict: Verdict, duration: Duration) -> Self {
        let result = match verdict {
            Ok(()) => CaseResult::Passed,
            Err(Miss::Failed(why)) => CaseResult::Failed(why),
            Err(Miss::NotApplicable(why)) => CaseResult::NotApplicable(why),
        };
        Self { name, result, duration }
    }

    fn has_failed(&self) -> bool {
        matches!(self.result, CaseResult::Failed(_))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for case in self.cases.iter().filter(|case| !case.has_failed()).chain(self.failures()) {
            writeln!(formatter, "{case}")?;
        }
        let driver = match self.driver {
            Some(Driver::Guest) => ", guest driver",
            Some(Driver::Plain) => ", plain driver",
            None => "",
        };
        let (passed, failed) = (self.passed(), self.failures().count());
        let rest = self.cases.len() - passed - failed;
        write!(formatter, "{}{driver}: {passed} passed, {failed} failed, {rest} not applicable", self.backend)
    }
}

impl fmt::Display for CaseReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, result, duration } = self;
        match result {
            CaseResult::Passed => write!(formatter, "passed  {name} ({:.1} s)", duration.as_secs_f32()),
            CaseResult::Failed(why) => write!(formatter, "FAILED  {name}: {why}"),
            CaseResult::NotApplicable(why) => write!(formatter, "n/a     {name}: {why}"),
        }
    }
}
