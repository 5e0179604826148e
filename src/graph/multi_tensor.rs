//! Multi-tensor apply: sorts small maps by their expressions, so that those which are alike share launches.

use smallvec::SmallVec;

use super::trace::Trace;
use crate::Result;
use crate::backend::Backend;
use crate::plan::{Action, Fused, Map, Maps, Plan, Strided};

/// Fewer maps of one kind would not repay the program that they need.
pub(super) const MIN_ALIKE: usize = 4;
/// The most maps that wait to be sorted. It keeps sorting linear, and bounds the inputs that their traces keep alive.
pub(super) const MAX_WAITING: usize = 256;

impl Trace {
    /// Whether its expression and its inputs suit [`Maps`].
    pub fn can_share_launch(&self) -> bool {
        let is_plain = |action| matches!(action, Action::Load(_) | Action::Scalar(_) | Action::Apply(..));
        self.expression.steps.iter().all(|step| is_plain(step.action))
            && Maps::suit_inputs(self.inputs.iter().map(|input| &input.layout))
    }

    fn is_like(&self, other: &Trace) -> bool {
        self.scalars == other.scalars && self.expression == other.expression
    }
}

/// Divides independent maps among launches. Each has a trace that can share one.
pub(super) fn divide<T>(backend: &dyn Backend, maps: Vec<T>, trace: fn(&T) -> &Trace) -> Result<Vec<Vec<T>>> {
    let mut kinds = Vec::<Vec<T>>::new();
    for map in maps {
        match kinds.iter_mut().find(|kind| trace(&kind[0]).is_like(trace(&map))) {
            Some(kind) => kind.push(map),
            None => kinds.push(vec![map]),
        }
    }
    let mut launches = Vec::new();
    for kind in kinds {
        let most =
            if kind.len() < MIN_ALIKE { 1 } else { backend.most_maps_in_a_launch(&trace(&kind[0]).expression)? };
        let mut rest = kind.into_iter();
        while rest.len() > 0 {
            launches.push(rest.by_ref().take(most).collect());
        }
    }
    Ok(launches)
}

/// Runs one of the launches from [`divide`]. Each member is a trace, with its outputs.
pub(super) fn run(backend: &dyn Backend, members: &[(&Trace, &[Strided<'_>])]) -> Result<()> {
    let inputs: Vec<SmallVec<_>> = members.iter().map(|(trace, _)| trace.plan_inputs()).collect();
    let maps = Vec::from_iter(members.iter().zip(&inputs).map(|(&(trace, outputs), inputs)| Map {
        fused: Fused { expression: &trace.expression, shape: &trace.shape, inputs, scalars: &trace.scalars },
        outputs,
    }));
    match &maps[..] {
        [alone] => alone.with_plan(|plan| backend.run(plan)),
        members => backend.run(&Plan::Maps(Maps { members })),
    }
}
