//! Figures, their targets, and whether those were met.

use std::fmt::Write;
use std::time::Duration;

/// What a time should be, beside another.
#[derive(Debug, Clone, Copy)]
pub enum Target {
    TimesFaster(f64),
    AtMostTimes(f64),
}

/// The cells of one line of a table.
#[derive(Debug, Default)]
pub struct Row {
    measure: String,
    ours: String,
    peer: String,
    ratio: String,
    /// Each target in words, and whether it was met.
    targets: Vec<(String, bool)>,
}

impl Row {
    pub fn times(
        measure: &str,
        ours: Duration,
        (peer, theirs): (&str, Duration),
        targets: &[Target],
    ) -> Self {
        let (faster, slower) = (theirs.div_duration_f64(ours), ours.div_duration_f64(theirs));
        let judge = |target: &Target| match *target {
            Target::TimesFaster(times) => (format!("{times}× faster"), faster >= times),
            Target::AtMostTimes(1.0) => ("no slower".to_owned(), ours <= theirs),
            Target::AtMostTimes(times) => (format!("at most {times}× as long"), slower <= times),
        };
        Self {
            measure: measure.to_owned(),
            ours: show_time(ours),
            peer: format!("{peer}: {}", show_time(theirs)),
            ratio: if faster > 1.0 {
                format!("{faster:.2}× faster")
            } else {
                format!("{slower:.2}× as long")
            },
            targets: targets.iter().map(judge).collect(),
        }
    }

    #[expect(clippy::cast_precision_loss, reason = "it is shown to two places")]
    pub fn memory(measure: &str, bytes: u64, under_mb: Option<f64>) -> Self {
        let mb = bytes as f64 / 1e6;
        let targets = under_mb.map(|limit| (format!("under {limit} MB"), mb < limit)).into_iter().collect();
        Self { measure: measure.to_owned(), ours: format!("{mb:.2} MB"), targets, ..Self::default() }
    }

    /// A size that should be no greater than another.
    pub fn sizes(measure: &str, bytes: u64, (peer, theirs): (&str, u64)) -> Self {
        let (ours, peer) = (format!("{} KB", bytes / 1000), format!("{peer}: {} KB", theirs / 1000));
        let targets = vec![("no more".to_owned(), bytes <= theirs)];
        Self { measure: measure.to_owned(), ours, peer, targets, ..Self::default() }
    }

    /// A count of requests, and the fewest that the service's API allows, where that is clear.
    pub fn requests(measure: &str, count: usize, fewest: Option<usize>) -> Self {
        let targets = Vec::from_iter(fewest.map(|fewest| (format!("at most {fewest}"), count <= fewest)));
        Self { measure: measure.to_owned(), ours: count.to_string(), targets, ..Self::default() }
    }

    /// A count of something that should not happen.
    pub fn none(measure: &str, count: u64) -> Self {
        let targets = vec![("none".to_owned(), count == 0)];
        Self { measure: measure.to_owned(), ours: count.to_string(), targets, ..Self::default() }
    }
}

pub fn show_time(time: Duration) -> String {
    match time.as_secs_f64() * 1e3 {
        ms @ ..10.0 => format!("{ms:.2} ms"),
        ms @ ..100.0 => format!("{ms:.1} ms"),
        ms @ ..1000.0 => format!("{ms:.0} ms"),
        ms => format!("{:.2} s", ms / 1e3),
    }
}

/// A Markdown table.
pub fn render(rows: &[Row]) -> String {
    let mut table = "| measure | sandbox | beside | ratio | target |\n|---|--:|---|---|---|\n".to_owned();
    for Row { measure, ours, peer, ratio, targets } in rows {
        let verdict =
            |(target, met): &(String, bool)| format!("{target}: {}", if *met { "met" } else { "**missed**" });
        let verdicts = targets.iter().map(verdict).collect::<Vec<_>>().join("; ");
        let _ = writeln!(table, "| {measure} | {ours} | {peer} | {ratio} | {verdicts} |");
    }
    table
}

#[cfg(test)]
mod tests {
    use super::Target::{AtMostTimes, TimesFaster};
    use super::*;

    #[test]
    fn each_target_is_judged_on_its_own() {
        let ms = Duration::from_millis;
        let rows = [
            Row::times("a", ms(6), ("x", ms(72)), &[TimesFaster(10.0), TimesFaster(15.0)]),
            Row::times("b", ms(1500), ("y", ms(500)), &[AtMostTimes(3.0), AtMostTimes(1.0)]),
            Row::memory("c", 3_000_000, Some(3.0)),
            Row::none("d", 1),
        ];
        let expected = [
            "| a | 6.00 ms | x: 72.0 ms | 12.00× faster | 10× faster: met; 15× faster: **missed** |",
            "| b | 1.50 s | y: 500 ms | 3.00× as long | at most 3× as long: met; no slower: **missed** |",
            "| c | 3.00 MB |  |  | under 3 MB: **missed** |",
            "| d | 1 |  |  | none: **missed** |",
        ];
        assert_eq!(render(&rows).lines().skip(2).collect::<Vec<_>>(), expected);
    }
}
