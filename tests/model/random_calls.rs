//! How many random calls and programs each configuration runs, and the guard that every method has a case.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use cltensor::{DType, DeviceKind};

use crate::common;
use crate::model::calls::{ROUND, Scope, program, single_call};
use crate::model::configurations::Configuration::{CpuStyle, GpuStyle, GroupsOf3, PlainRust};
use crate::model::configurations::{configuration, device, sweeping};

/// The cases that make pending work, or take it into their own kernels.
const FUSING: &[&str] = &[
    "views",
    "exact functions",
    "arithmetic",
    "updates",
    "padding",
    "assignments",
    "reductions",
    "normalisations",
    "sorts",
    "linear",
];
/// The cases whose work may share a launch or be a second output, and some that feed them.
const SHARING: &[&str] =
    &["views", "arithmetic", "linear", "rotations", "evaluations together", "long joins", "cache appends"];
/// With stored f32 operands, the calls of one method share a few programs whatever their layouts.
pub const STORED_F32: Scope<'static> = Scope { cases: &[], dtypes: &[DType::F32], pending: false, large: false };
/// Nearly every call builds a program.
const PENDING_F32: Scope<'static> = Scope { cases: FUSING, pending: true, ..STORED_F32 };

/// Seeds for the sweep, which differ between the styles. A GPU builds many times faster than PoCL, and takes more.
fn swept(count: u64) -> Range<u64> {
    let first = if configuration() == CpuStyle { 100 } else { 200 };
    first..first + count * if device().info().kind == DeviceKind::OpenClCpu { 1 } else { 8 }
}

/// Gives the methods that were called.
fn single_calls(seeds: Range<u64>, scope: Scope<'_>) -> BTreeSet<String> {
    let calls = scope.cases().flat_map(|case| seeds.clone().map(move |seed| (case, seed)));
    calls.flat_map(|(case, seed)| single_call(case, seed, &device(), scope)).collect()
}

fn programs(seeds: Range<u64>, steps: usize, scope: Scope<'_>) {
    seeds.for_each(|seed| program(seed, steps, &device(), scope));
}

#[test]
fn every_method_matches_the_model_on_every_kind_of_view_on_plain_rust() {
    let called = single_calls(0..12 * ROUND, Scope::EVERYTHING);
    if !Path::new("src").exists() {
        return common::skip("there are no sources here to list the methods from");
    }
    let mut methods = BTreeSet::new();
    list_methods(Path::new("src"), &mut methods);
    for one_of_each_form in ["matmul", "from_expr", "tanh", "hypot", "try_add_assign"] {
        assert!(methods.contains(one_of_each_form), "the sources are no longer understood: {methods:?}");
    }
    // It gives a driver's handle, which `tests/drivers` uses.
    methods.remove("raw_buffer");
    let missing: Vec<_> = methods.difference(&called).collect();
    assert!(missing.is_empty(), "these public methods of Tensor have no case in tests/model/calls: {missing:?}");
}

/// Finds `pub fn` in each `impl Tensor`, and the rows of the tables that macros make methods from.
fn list_methods(path: &Path, methods: &mut BTreeSet<String>) {
    if path.is_dir() {
        return path.read_dir().unwrap().for_each(|entry| list_methods(&entry.unwrap().path(), methods));
    }
    let mut inside = false;
    for line in std::fs::read_to_string(path).unwrap().lines().filter(|line| !line.trim_start().starts_with("//")) {
        inside = line == "impl Tensor {" || (inside && line != "}");
        let words: Vec<&str> = line.split([' ', '(', '<']).filter(|word| !word.is_empty()).collect();
        let method = match words[..] {
            ["pub", "fn", name, ..] | ["pub", "unsafe" | "const", "fn", name, ..] if inside => Some(name),
            [_, "pub", name, ..] if path.starts_with("src/ops") => name.strip_suffix(':'),
            [_, _, _, _, name, _, _] if name.starts_with("try_") && name.ends_with("_assign") => Some(name),
            _ => None,
        };
        methods.extend(method.map(String::from));
    }
}

#[test]
fn random_calls_match_the_model() {
    match (configuration(), sweeping()) {
        (PlainRust, _) => single_calls(0..4, Scope { cases: FUSING, large: true, ..Scope::EVERYTHING }),
        (CpuStyle | GpuStyle, false) => single_calls(0..6, Scope { cases: &["sorts", "scans"], ..STORED_F32 }),
        (CpuStyle | GpuStyle, true) => single_calls(swept(2), STORED_F32),
        (GroupsOf3, _) => return,
    };
}

#[test]
fn random_programs_match_the_model() {
    match (configuration(), sweeping()) {
        (PlainRust, _) => {
            let device = common::own(&device());
            (0..1000).for_each(|seed| program(seed, 60, &device, Scope::EVERYTHING));
            assert_eq!(device.stats().bytes_in_use, 0);
            programs(600..1000, 60, Scope { cases: FUSING, ..Scope::EVERYTHING });
            programs(0..300, 40, Scope { cases: SHARING, ..Scope::EVERYTHING });
            programs(0..8, 12, Scope { cases: FUSING, large: true, ..Scope::EVERYTHING });
        }
        (CpuStyle, false) => programs(0..1, 20, PENDING_F32),
        (GpuStyle, false) => programs(1..2, 20, PENDING_F32),
        (CpuStyle | GpuStyle, true) => {
            programs(swept(2), 30, PENDING_F32);
            programs(swept(1), 12, Scope { large: true, ..PENDING_F32 });
        }
        (GroupsOf3, _) => {}
    }
}
