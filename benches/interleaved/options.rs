//! The command line.

use super::Outcome;

const USAGE: &str = "[--rounds=N] [--small] [--skip=PART OF A NAME]... [PART OF A NAME]...";

#[derive(Default)]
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
        let mut options = Options { rounds: 1, ..Options::default() };
        // `cargo bench` adds `--bench`.
        for word in std::env::args().skip(1).filter(|word| word != "--bench") {
            if word == "--small" {
                options.small = true;
            } else if let Some(Ok(count @ 1..)) = word.strip_prefix("--rounds=").map(str::parse::<usize>) {
                options.rounds = count;
            } else if let Some(part) = word.strip_prefix("--skip=") {
                options.skipped.push(part.into());
            } else if own_flags.contains(&word.as_str()) {
                options.flags.push(word);
            } else if !word.starts_with("--") {
                options.picked.push(word);
            } else {
                let own: String = own_flags.iter().map(|flag| format!("[{flag}] ")).collect();
                return Err(format!("cannot use {word}; the arguments are {own}{USAGE}").into());
            }
        }
        Ok(options)
    }

    pub fn wants(&self, row: &str) -> bool {
        let matches = |parts: &[String]| parts.iter().any(|part| row.contains(part));
        (self.picked.is_empty() || matches(&self.picked)) && !matches(&self.skipped)
    }
}
