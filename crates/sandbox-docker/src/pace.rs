//! Bounded waiting, for things that the engine gives no signal of.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(100);

/// Pauses that grow, until a budget is spent. The time between pauses, such as a pull, is free.
#[derive(Debug)]
pub(crate) struct Pace {
    waited: Duration,
    budget: Duration,
}

impl Pace {
    pub(crate) fn new(budget: Duration) -> Self {
        Self { waited: Duration::ZERO, budget }
    }

    pub(crate) fn waited(&self) -> Duration {
        self.waited
    }

    /// Pauses, or gives false at once when the budget is spent.
    pub(crate) async fn wait(&mut self) -> bool {
        if self.waited >= self.budget {
            return false;
        }
        let pause = (self.waited / 2).clamp(SHORTEST, LONGEST);
        self.waited += pause;
        tokio::time::sleep(pause).await;
        true
    }
}
