//! Seeded property tests: a changed model gives a result or an error, and never a panic or a hang.
//!
//! `TEST_FUZZ_ROUNDS` is the number of changes to each model, and `TEST_FUZZ_FIRST` the seed of the first.

mod mutate;
mod random;

use std::io::Write;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{env, fs};

use cltensor::Device;
use cltensor_onnx::Model;

use crate::case::Tensors;
use crate::proto::*;
use crate::support::{load, vector};
use mutate::Mutant;
use random::Random;

const PATIENCE: Duration = Duration::from_secs(60);
/// A larger model would take most of the time.
const MAX_MODEL_BYTES: usize = 1 << 20;

fn seeds(default_count: u64) -> Range<u64> {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("TEST_FUZZ_FIRST", 0);
    first..first + number("TEST_FUZZ_ROUNDS", default_count)
}

struct Trials {
    device: Device,
    /// Tells the watchdog what is being tried.
    watchdog: Sender<String>,
    results: usize,
    errors: usize,
    panics: usize,
}

impl Trials {
    fn new() -> Trials {
        let (watchdog, labels) = mpsc::channel();
        std::thread::spawn(move || {
            let mut current = String::new();
            loop {
                match labels.recv_timeout(PATIENCE) {
                    Ok(label) => current = label,
                    Err(RecvTimeoutError::Disconnected) => return,
                    // A thread cannot be stopped, and what `eprintln` has is lost with the process.
                    Err(RecvTimeoutError::Timeout) => {
                        let _ = writeln!(std::io::stderr(), "HUNG {current}");
                        std::process::exit(1);
                    }
                }
            }
        });
        Trials { device: crate::plain_rust(), watchdog, results: 0, errors: 0, panics: 0 }
    }

    fn run(&mut self, label: String, bytes: &[u8], inputs: Tensors) {
        self.watchdog.send(label.clone()).unwrap();
        match catch_unwind(AssertUnwindSafe(|| Model::from_bytes(bytes, &self.device)?.run(inputs))) {
            Ok(Ok(_)) => self.results += 1,
            Ok(Err(error)) => {
                assert!(!error.to_string().contains(char::is_control), "{label}: {error:?}");
                self.errors += 1;
            }
            Err(_) => {
                println!("PANICKED {label}");
                self.panics += 1;
            }
        }
    }

    fn finish(self) {
        let Trials { results, errors, panics, .. } = self;
        println!("{results} results, {errors} errors and {panics} panics");
        assert_eq!(panics, 0);
        assert!(results > 0 && errors > 0, "the changes are all harmless or all fatal, so they test little");
    }
}

/// It has each kind of message that the loader reads, and no loop that a changed count could make endless.
fn sample() -> Message {
    let sparse = Message::default().bytes(1, floats("sparse", &[1], &[2.0])).bytes(2, integers("", &[1, 2], &[1, 0]));
    let factor = node("factor = Constant").attribute(reference("value_float", "by"));
    let scale = function("Scale", "p", [factor, node("q = Mul p factor")], "q").bytes(11, float_attribute("by", 2.0));
    let branch = |name, text| graph_attribute(name, graph("", [node(text)], "r"));
    let nodes = [
        node("shape = Constant").attribute(tensor_attribute("value", integers("", &[2], &[-1, 2]))),
        node("a = Reshape x shape"),
        node("b = Gemm a w sparse").attribute(int_attribute("transB", 1)),
        node("c = local.Scale b"),
        node("d = If flag")
            .attribute(branch("then_branch", "r = Relu c"))
            .attribute(branch("else_branch", "r = Neg c")),
        node("y = Transpose d").attribute(ints_attribute("perm", &[1, 0])),
    ];
    let graph = graph_with(&[shaped_port("x", FLOAT, &["n"])], nodes, &[port("y", FLOAT)]);
    let graph = graph.initializer(floats("w", &[2, 2], &[1.0; 4])).initializer(tensor("flag", BOOL, &[]).ints(5, &[1]));
    model(graph.bytes(15, sparse.ints(3, &[2, 2]))).functions([scale])
}

fn sample_inputs() -> Tensors {
    [("x".into(), vector(&[1.0, 2.0, 3.0, 4.0]))].into()
}

#[test]
fn any_change_to_the_bytes_of_a_file_gives_a_result_or_an_error() {
    let original = sample().0;
    load(&original).unwrap().run(sample_inputs()).unwrap();
    let mut trials = Trials::new();
    for seed in seeds(3000) {
        let bytes = mutate::damaged(&original, &mut Random::new(seed));
        trials.run(format!("seed {seed}"), &bytes, sample_inputs());
    }
    trials.finish();
}

fn try_mutants(trials: &mut Trials, name: &str, bytes: &[u8], inputs: &Tensors, seeds: Range<u64>) {
    let salt = name.bytes().fold(0u64, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    for seed in seeds {
        let mutant = Mutant::new(bytes, inputs, Random::new(salt.rotate_left(32) ^ seed));
        trials.run(format!("{name}, seed {seed}: {}", mutant.changes.join("; ")), &mutant.bytes.0, mutant.inputs);
    }
}

#[test]
fn any_change_to_the_fields_of_a_file_gives_a_result_or_an_error() {
    let mut trials = Trials::new();
    try_mutants(&mut trials, "sample", &sample().0, &sample_inputs(), seeds(1000));
    trials.finish();
}

#[test]
#[ignore = "needs generated cases"]
fn any_change_to_a_case_gives_a_result_or_an_error() {
    let mut trials = Trials::new();
    for case in crate::suites::cases() {
        let path = case.model_path();
        if fs::metadata(&path).unwrap().len() <= MAX_MODEL_BYTES as u64 && case.settings.runs > 0 {
            println!("{}", case.name);
            let inputs = case.tensors("inputs", 0).unwrap();
            try_mutants(&mut trials, &case.name, &fs::read(path).unwrap(), &inputs, seeds(10));
        }
    }
    trials.finish();
}
