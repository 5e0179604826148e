//! Runs the ledger's work on `driver.c`, which poses as a card and prints the commands that it gets.
//!
//! `ledger jobs` and `ledger probes` list the names. `ledger NAME...` runs those, and prints where each one's counted
//! part begins and ends, with the cost of each launch. `.ci/ledger` builds and runs it.

mod jobs;
mod meter;
mod probes;

// The benchmarks' own models, of which the ledger uses a part.
#[allow(dead_code)]
#[path = "../first_seconds/encoder.rs"]
mod encoder;
#[path = "../../examples/train_gpt/model.rs"]
mod gpt;
#[allow(dead_code)]
#[path = "../language_model/mod.rs"]
mod language_model;
#[allow(dead_code)]
#[path = "../../crates/models/src/vision/resnet.rs"]
mod resnet;
#[allow(dead_code)]
#[path = "../first_seconds/weights.rs"]
mod weights;

use cltensor::Result;
use meter::Meter;

/// A job or a probe, with its name.
type Work = (&'static str, fn(&Meter) -> Result<()>);

fn main() -> Result<()> {
    meter::print_the_log();
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "jobs" => jobs::ALL.iter().for_each(|(name, _)| println!("{name}")),
            "probes" => probes::ALL.iter().for_each(|(name, _)| println!("{name}")),
            wanted => {
                let found = jobs::ALL.iter().chain(probes::ALL).find(|(name, _)| *name == wanted);
                let (name, work) = found.unwrap_or_else(|| panic!("there is no job or probe called {wanted}"));
                // The other counts are still of use.
                if let Err(error) = work(&Meter::new(name)?) {
                    println!("error {name}: {error}");
                }
            }
        }
    }
    Ok(())
}
