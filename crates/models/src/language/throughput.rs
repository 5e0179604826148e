//! Tokens per second, without the time that goes into programs.

use std::time::Duration;

/// The steps of prefill, or of decoding.
#[derive(Debug, Default)]
pub struct Throughput {
    /// The first step, which loads its programs, and any later one that compiled a program.
    cold: Total,
    warm: Total,
}

#[derive(Debug, Default)]
struct Total {
    tokens: usize,
    time: Duration,
}

impl Throughput {
    pub fn add_step(&mut self, tokens: usize, time: Duration, has_compiled: bool) {
        let is_first = self.cold.tokens == 0;
        let total = if is_first || has_compiled { &mut self.cold } else { &mut self.warm };
        total.tokens += tokens;
        total.time += time;
    }

    /// The cold steps count only if there were no others.
    pub fn tokens_per_second(&self) -> f64 {
        let total = if self.warm.tokens > 0 { &self.warm } else { &self.cold };
        if total.tokens == 0 { 0.0 } else { total.tokens as f64 / total.time.as_secs_f64() }
    }
}
