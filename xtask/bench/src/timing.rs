//! Timing contestants side by side.

use std::thread;
use std::time::{Duration, Instant};

use sandbox_rig::Result;

/// Does the measured thing once, and says how long that took. It may prepare and check untimed.
pub type Contestant<'a> = &'a mut dyn FnMut() -> Result<Duration>;

/// The median time of each contestant, which comes with the number of its runs in a round.
///
/// They take turns, round after round, so that a change in the machine's load falls on all alike.
pub fn race<const N: usize>(rounds: usize, mut field: [(usize, Contestant<'_>); N]) -> Result<[Duration; N]> {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for ((runs, contestant), times) in field.iter_mut().zip(&mut times) {
            // What the last one set going in the engine must not be charged to this one.
            thread::sleep(Duration::from_millis(30));
            for _ in 0..*runs {
                times.push(contestant()?);
            }
        }
    }
    Ok(times.map(|mut times| percentile(&mut times, 50)))
}

pub fn time<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

/// The least of `times` that `percent` of them do not exceed. There must be at least one.
pub fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort_unstable();
    times[(times.len() * percent).div_ceil(100) - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_contestant_gets_the_median_of_all_its_rounds() {
        let replay = |times: &'static [u64]| {
            let mut times = times.iter();
            move || Ok(Duration::from_millis(*times.next().unwrap()))
        };
        let medians = race(3, [(1, &mut replay(&[900, 1, 5])), (2, &mut replay(&[7, 7, 2, 8, 9, 1]))]);
        assert_eq!(medians.unwrap().map(|median| median.as_millis()), [5, 7]);
    }

    #[test]
    fn the_99th_percentile_leaves_out_one_in_a_hundred() {
        let mut times: Vec<_> = (1..=200).rev().map(Duration::from_millis).collect();
        assert_eq!(percentile(&mut times, 99), Duration::from_millis(198));
    }
}
