//! Seeded random calls of every tensor method, singly and as programs, each beside its answer from plain loops.

mod arrangements;
mod array;
mod contractions;
mod copies;
mod elementwise;
mod fourier;
mod indexing;
mod layers;
mod learning;
mod mixers;
mod operands;
mod products;
mod rows;
mod signals;
mod solvers;
mod special;
mod statistics;
mod together;
mod transfers;
mod views;
mod vision;
mod windows;

use std::collections::BTreeSet;
use std::fmt::{Debug, Write};
use std::ops::Deref;

use array::{Array, exactly, from_bytes};
use operands::State;
use views::Kind;

use crate::common::random::Random;
use cltensor::{DType, Device, Result, Tensor};

/// Makes operands and calls one of a few related methods. The number is its share of a program's steps.
pub type Case = (&'static str, usize, fn(&mut Script<'_>) -> Result<Value>);

const CASES: &[Case] = &[
    ("views", 16, views::any_view),
    ("exact functions", 3, elementwise::exact_function),
    ("other functions", 2, elementwise::other_function),
    ("arithmetic", 10, elementwise::arithmetic),
    ("other pairs", 1, elementwise::other_pair),
    ("choices", 2, elementwise::choice),
    ("conversions", 2, elementwise::conversion),
    ("updates", 4, elementwise::update),
    ("joins", 2, copies::join),
    ("rearrangements", 2, copies::rearrangement),
    ("padding", 5, copies::padding),
    ("assignments", 4, copies::assignment),
    ("reductions", 4, rows::reduction),
    ("normalisations", 2, rows::normalisation),
    ("unit vectors", 1, rows::unit_vectors),
    ("scans", 1, rows::scan),
    ("sorts", 2, rows::sort),
    ("special functions", 1, special::function),
    ("running extremes", 1, statistics::running),
    ("ranks", 1, statistics::rank),
    ("sums with gaps", 1, statistics::sum_with_gaps),
    ("counts", 1, statistics::count),
    ("searches", 1, statistics::search),
    ("covariances", 1, statistics::covariance),
    ("arrangements", 1, arrangements::arrangement),
    ("picks", 1, arrangements::pick),
    ("writes to parts", 1, arrangements::write_to_part),
    ("products", 2, products::product),
    ("products of bytes", 1, products::product_of_bytes),
    ("Einstein's sums", 1, contractions::einsum),
    ("named products", 1, contractions::named_product),
    ("distances", 1, contractions::distances),
    ("linear", 4, products::linear),
    ("convolutions", 3, windows::convolution),
    ("pools", 1, windows::pool),
    ("adaptive pools", 1, windows::adaptive_pool),
    ("resizing", 1, layers::resize),
    ("warping and boxes", 1, vision::any_call),
    ("norms of channels", 1, layers::channel_norm),
    ("attention", 1, layers::attention),
    ("rotations", 1, layers::rotation),
    ("recurrent layers", 1, layers::recurrent),
    ("experts", 1, mixers::experts),
    ("the delta rule", 1, mixers::delta_rule),
    ("transforms", 1, fourier::transform),
    ("solvers of one matrix", 1, solvers::of_one_matrix),
    ("systems", 1, solvers::system),
    ("signals", 1, signals::signal),
    ("reads by indices", 1, indexing::read_by_indices),
    ("writes by indices", 2, indexing::write_by_indices),
    ("masks", 2, indexing::by_mask),
    ("pointwise losses", 1, learning::pointwise_loss),
    ("class losses", 1, learning::class_loss),
    ("labels", 1, learning::by_labels),
    ("evaluations together", 1, together::evaluation),
    ("long joins", 1, together::long_join),
    ("cache appends", 2, together::cache_append),
    ("creation", 2, transfers::creation),
    ("reads", 3, transfers::read),
];

/// What the calls may use. Each dtype, and each form of pending work, costs an OpenCL device builds.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The names of the cases, or none for all.
    pub cases: &'a [&'a str],
    pub dtypes: &'a [DType],
    /// Whether new operands may be pending.
    pub pending: bool,
    /// Whether tensors are large enough for the routes that only pay from thousands of elements.
    pub large: bool,
}

impl Scope<'_> {
    pub const EVERYTHING: Scope<'static> = Scope { cases: &[], dtypes: DType::ALL, pending: true, large: false };

    pub fn cases(&self) -> impl Iterator<Item = &'static Case> {
        assert!(self.cases.iter().all(|name| CASES.iter().any(|case| case.0 == *name)), "{:?}", self.cases);
        CASES.iter().filter(|case| self.cases.is_empty() || self.cases.contains(&case.0))
    }

    /// The most elements in a result that is built on.
    fn limit(&self) -> usize {
        if self.large { 150_000 } else { 4000 }
    }
}

/// A tensor, and what it must hold whenever it is read.
#[derive(Clone)]
pub struct Value {
    tensor: Tensor,
    array: Array,
    /// Its line in the log.
    line: usize,
}

impl Deref for Value {
    type Target = Array;

    fn deref(&self) -> &Array {
        &self.array
    }
}

pub struct Script<'a> {
    device: &'a Device,
    scope: Scope<'a>,
    random: Random,
    /// How the next operands are to be made, from the last. After that it is left to chance.
    arrangements: Vec<(Kind, State)>,
    /// Results that later calls may take.
    held: Vec<Value>,
    /// Other handles to the storage of operands, which no call may change.
    bystanders: Vec<Value>,
    title: String,
    /// Each call so far, with its method first.
    log: Vec<String>,
}

/// A failure prints the calls that led to it.
impl Drop for Script<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let lines: String =
                self.log.iter().enumerate().map(|(line, call)| format!("  t{line} = {call}\n")).collect();
            eprintln!("{} on {}:\n{lines}", self.title, self.device);
        }
    }
}

impl<'a> Script<'a> {
    fn new(title: String, seed: u64, device: &'a Device, scope: Scope<'a>) -> Script<'a> {
        let random = Random(seed);
        let title = format!("{title}, seed {seed}");
        Script { device, scope, random, arrangements: vec![], held: vec![], bystanders: vec![], title, log: vec![] }
    }

    fn note(&mut self, method: &str, inputs: &[&Value], arguments: impl Debug) {
        let mut call = format!("{method} ");
        inputs.iter().for_each(|input| write!(call, "t{} ", input.line).unwrap());
        write!(call, "{arguments:?}").unwrap();
        self.log.push(call);
    }

    /// Makes a call, and checks what can be checked without running pending work.
    fn call(
        &mut self,
        method: &str,
        inputs: &[&Value],
        arguments: impl Debug,
        expected: Array,
        call: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Value> {
        self.note(method, inputs, format_args!("{arguments:?} -> {} {:?}", expected.dtype, expected.shape));
        let tensor = call()?;
        assert_eq!((tensor.shape(), tensor.dtype()), (&expected.shape[..], expected.dtype));
        Ok(Value { tensor, array: expected, line: self.log.len() - 1 })
    }

    /// `call`, for a method that changes its first operand. Without an `expected` result it must fail and change nothing.
    fn write(
        &mut self,
        method: &str,
        (x, others): (Value, Vec<Value>),
        arguments: impl Debug,
        expected: Option<Array>,
        write: impl FnOnce(&mut Tensor) -> Result<()>,
    ) -> Result<Value> {
        self.note(method, &[&x].into_iter().chain(&others).collect::<Vec<_>>(), arguments);
        // Only `write` may hold the other operands, so that it can let go of storage that they share with `x`.
        drop(others);
        let Value { mut tensor, array, .. } = x;
        match (write(&mut tensor), &expected) {
            (Ok(()), None) => panic!("{method} was not refused"),
            (Err(error), Some(_)) => return Err(error),
            _ => assert_eq!((tensor.shape(), tensor.dtype()), (&array.shape[..], array.dtype)),
        }
        Ok(Value { tensor, array: expected.unwrap_or(array), line: self.log.len() - 1 })
    }

    /// Compares every element, and gives them.
    fn check(&mut self, x: &Value) -> Result<Vec<f64>> {
        self.note("to_bytes", &[x], ());
        let got: Vec<f64> = from_bytes(&x.tensor.to_bytes()?, x.dtype).collect();
        assert_eq!(got.len(), x.cells.len());
        if let Some(wrong) = (0..got.len()).find(|&at| !x.cells[at].allows(got[at])) {
            let near = wrong.saturating_sub(4)..got.len().min(wrong + 8);
            let expected: Vec<f64> = x.values().collect();
            let line = x.line;
            let cell = x.cells[wrong];
            let around = &got[near.clone()];
            let expected = &expected[near];
            panic!("t{line}[{wrong}] is {}, not {cell:?}: around it lie {around:?}, for {expected:?}", got[wrong]);
        }
        Ok(got)
    }

    /// `x` with exact values, to build on. Where the model has only bounds, they are checked and then taken from `x`.
    fn read(&mut self, mut x: Value) -> Result<Value> {
        if x.cells.iter().any(|cell| cell.slack != 0.0) {
            x.array.cells = self.check(&x)?.into_iter().map(exactly).collect();
        }
        Ok(x)
    }

    /// Keeps a result for later calls, unless it is so large or so small that the model's bounds would not hold for them.
    fn hold(&mut self, x: Value) -> Result<()> {
        let sizes = if x.dtype.is_float() { 1e-4..1e4 } else { 1.0..5e9 };
        let ordinary = |value: f64| value == 0.0 || !value.is_finite() || sizes.contains(&value.abs());
        if x.cells.len() > self.scope.limit() || !x.values().all(ordinary) {
            return self.check(&x).map(drop);
        }
        self.held.push(x);
        for list in [&mut self.held, &mut self.bystanders] {
            list.drain(..list.len().saturating_sub(6));
        }
        Ok(())
    }

    /// Runs the steps and checks all that is still held. Gives the methods that were called.
    fn finish(mut self, steps: impl FnOnce(&mut Self) -> Result<()>) -> BTreeSet<String> {
        let outcome = steps(&mut self).and_then(|()| {
            while let Some(x) = self.held.pop().or_else(|| self.bystanders.pop()) {
                self.check(&x)?;
            }
            Ok(())
        });
        outcome.unwrap_or_else(|error| panic!("{error}"));
        self.log.iter().filter_map(|call| Some(call.split(' ').next()?.to_owned())).collect()
    }
}

/// After this many seeds, each of a call's first three operands has been every kind of view in every state.
pub const ROUND: u64 = (Kind::ALL.len() * State::ALL.len()) as u64;

/// One call, on new operands.
pub fn single_call(&(name, _, case): &Case, seed: u64, device: &Device, scope: Scope<'_>) -> BTreeSet<String> {
    let mut script = Script::new(name.into(), seed, device, scope);
    // Every other round leaves the later operands to chance, which may make them scalars or views of the first.
    let operands = if (seed / ROUND).is_multiple_of(2) { 3 } else { 1 };
    for turn in (0..operands).rev().map(|operand| (seed + operand * (1 + seed / ROUND) * 7) as usize) {
        script.arrangements.push((Kind::ALL[turn % Kind::ALL.len()], State::ALL[turn % State::ALL.len()]));
    }
    script.finish(|script| case(script).and_then(|result| script.hold(result)))
}

/// Calls that build on each other's results, while handles to those are held and dropped.
pub fn program(seed: u64, steps: usize, device: &Device, scope: Scope<'_>) {
    let mut script = Script::new("a program".into(), seed, device, scope);
    // Each program leaves out some kinds of call, so that the rest meet more often.
    let kept: Vec<&Case> = scope.cases().filter(|case| case.1 >= 10 || script.random.one_in(2)).collect();
    let shares: Vec<&Case> = kept.into_iter().flat_map(|case| std::iter::repeat_n(case, case.1)).collect();
    script.finish(|script| {
        (0..steps).try_for_each(|_| script.random.pick(&shares).2(script).and_then(|result| script.hold(result)))
    });
}
