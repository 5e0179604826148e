//! The command line.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use cltensor::DType;

use crate::Outcome;

/// Each option, its default and its meaning. Those before `--stop` shape the run, and a checkpoint remembers them.
const OPTIONS: [(&str, &str, &str); 12] = [
    ("steps", "2000", "the length of the whole run"),
    ("batch", "16", "sequences in a step"),
    ("context", "64", "characters in a sequence"),
    ("width", "128", "the model's width"),
    ("heads", "4", "attention heads, which must divide the width"),
    ("layers", "3", "transformer blocks"),
    ("rate", "0.003", "the highest learning rate"),
    ("seed", "0", "the seed of the weights and the batches"),
    ("dtype", "f32", "f32, bf16 or f16"),
    ("stop", "", "pauses after this step"),
    ("sample", "400", "characters to write at the end"),
    ("out", "train_gpt", "the folder for the checkpoint and the picture"),
];
const REMEMBERED: usize = 9;

pub struct Options {
    pub text: PathBuf,
    given: BTreeMap<&'static str, String>,
}

impl Options {
    pub fn parse() -> Outcome<Options> {
        let mut words = std::env::args_os().skip(1);
        let mut text = None;
        let mut given = BTreeMap::new();
        while let Some(word) = words.next() {
            let Some(flag) = word.to_str().filter(|word| word.starts_with('-')) else {
                if text.replace(word.into()).is_some() {
                    return Err(usage("give one text file"));
                }
                continue;
            };
            if matches!(flag, "--help" | "-h") {
                println!("{}", usage("Trains a GPT on a text file."));
                std::process::exit(0);
            }
            let known = OPTIONS.iter().find(|option| flag.strip_prefix("--") == Some(option.0));
            let (name, ..) = known.ok_or_else(|| usage(&format!("there is no option {flag}")))?;
            let value = words.next().and_then(|value| value.into_string().ok());
            given.insert(*name, value.ok_or_else(|| usage(&format!("{flag} needs a value")))?);
        }
        Ok(Options { text: text.ok_or_else(|| usage("give a text file to learn from"))?, given })
    }

    pub fn get(&self, name: &str) -> &str {
        let default = || OPTIONS.iter().find(|option| option.0 == name).expect("the option exists").1;
        self.given.get(name).map_or_else(default, String::as_str)
    }

    pub fn count(&self, name: &str, least: usize) -> Outcome<usize> {
        let count = self.get(name).parse().ok().filter(|&count| count >= least);
        Ok(count.ok_or_else(|| format!("--{name} needs a whole number from {least}, not {:?}", self.get(name)))?)
    }

    pub fn rate(&self) -> Outcome<f64> {
        let rate = self.get("rate").parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
        Ok(rate.ok_or_else(|| format!("--rate needs a number above 0, not {:?}", self.get("rate")))?)
    }

    pub fn dtype(&self) -> Outcome<DType> {
        let dtype = [DType::F32, DType::BF16, DType::F16].into_iter().find(|dtype| dtype.name() == self.get("dtype"));
        Ok(dtype.ok_or_else(|| format!("--dtype needs f32, bf16 or f16, not {:?}", self.get("dtype")))?)
    }

    pub fn remembered(&self) -> impl Iterator<Item = (&'static str, &str)> {
        OPTIONS[..REMEMBERED].iter().map(|&(name, ..)| (name, self.get(name)))
    }

    /// Takes over a saved run's options. Of those that were given again, only `--steps` may differ.
    pub fn recall(&mut self, saved: &cltensor::io::Checkpoint) -> Outcome<()> {
        for &(name, ..) in &OPTIONS[..REMEMBERED] {
            let old = saved.note(name)?;
            let new = self.given.entry(name).or_insert_with(|| old.into());
            // A rate has several spellings, such as 0.003 and 3e-3.
            let is_same_rate = name == "rate" && new.parse::<f64>().is_ok_and(|new| old.parse() == Ok(new));
            if new != old && !is_same_rate && name != "steps" {
                return Err(
                    format!("the saved run has --{name} {old}, not {new}; for a new run, give another --out").into()
                );
            }
        }
        Ok(())
    }
}

fn usage(problem: &str) -> Box<dyn std::error::Error> {
    let mut text = format!("{problem}\n\nusage: train_gpt FILE [OPTIONS]\n");
    for (name, default, meaning) in OPTIONS {
        let _ = write!(text, "\n  --{name:8} {default:10} {meaning}");
    }
    text.into()
}
