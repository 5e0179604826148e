//! The command line that the benchmarks share.

use cltensor::Result;

use super::Outcome;
use super::timing::median;

const USAGE: &str = "[--rounds=N] [--small] [--skip=PART OF A NAME]... [PART OF A NAME]...";

pub struct Options {
    pub rounds: usize,
    /// Tiny inputs, which show only that the benchmark works.
    pub small: bool,
    /// Those of the benchmark's own flags that were given.
    pub flags: Vec<String>,
    picked: Vec<String>,
    skipped: Vec<String>,
}

impl Options {
    pub fn parse(own_flags: &[&str]) -> Outcome<Options> {
        let mut options = Options { rounds: 1, small: false, flags: vec![], picked: vec![], skipped: vec![] };
        for word in std::env::args().skip(1) {
            let rounds = word.strip_prefix("--rounds=").and_then(|count| count.parse().ok());
            match (word.as_str(), rounds, word.strip_prefix("--skip=")) {
                ("--bench", ..) => {}
                ("--small", ..) => options.small = true,
                (_, Some(count @ 1..), _) => options.rounds = count,
                (.., Some(part)) => options.skipped.push(part.into()),
                (flag, ..) if own_flags.contains(&flag) => options.flags.push(word),
                (name, ..) if !name.starts_with("--") => options.picked.push(word),
                _ => {
                    let own: String = own_flags.iter().map(|flag| format!("[{flag}] ")).collect();
                    return Err(format!("cannot use {word}; the arguments are {own}{USAGE}").into());
                }
            }
        }
        Ok(options)
    }

    pub fn wants(&self, row: &str) -> bool {
        let matches = |parts: &[String]| parts.iter().any(|part| row.contains(part));
        (self.picked.is_empty() || matches(&self.picked)) && !matches(&self.skipped)
    }

    pub fn median_of_rounds(&self, mut round: impl FnMut() -> Result<f64>) -> Result<f64> {
        (0..self.rounds).map(|_| round()).collect::<Result<_>>().map(median)
    }
}
