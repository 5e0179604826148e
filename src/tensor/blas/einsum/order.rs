//! The contraction path: the order in which terms are multiplied, chosen greedily by the size of each product.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Planning takes time quadratic in the number of operands.
pub(super) const MOST_OPERANDS: usize = 1024;

/// A set of labels, with a bit for each.
pub(super) type LabelSet = u128;

/// Which labels several terms have in common.
pub(super) struct Sharing {
    /// The labels of at least two terms.
    pub by_two: LabelSet,
    /// The labels of at least three terms, which outlast the contraction of any pair.
    pub by_three: LabelSet,
}

pub(super) fn sharing(sets: &[LabelSet]) -> Sharing {
    let mut seen = 0;
    let mut sharing = Sharing { by_two: 0, by_three: 0 };
    for &set in sets {
        sharing.by_three |= sharing.by_two & set;
        sharing.by_two |= seen & set;
        seen |= set;
    }
    sharing
}

/// The product of two terms, which takes the place of the first.
pub(super) struct Contraction {
    pub first: usize,
    pub second: usize,
    /// The labels of the product.
    pub kept: LabelSet,
}

/// Two terms that could be multiplied. The derived order puts the best first: the fields are in order of importance.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    shares_no_label: bool,
    size: u64,
    work: u64,
    second: usize,
    first: usize,
    /// How many contractions there had been when it was measured.
    measured_at: usize,
}

/// The labels of a product: those of one factor alone, and shared ones that something else needs.
fn kept(first: LabelSet, second: LabelSet, needed: LabelSet) -> LabelSet {
    first ^ second | first & second & needed
}

/// The number of elements of a tensor with these labels.
fn numel(mut labels: LabelSet, sizes: &[usize]) -> u64 {
    let mut count = 1u64;
    while labels != 0 {
        count = count.saturating_mul(sizes[labels.trailing_zeros() as usize] as u64);
        labels &= labels - 1;
    }
    count
}

/// The contractions that leave one term, in the first place. `sizes` has the size of each label.
///
/// A contraction changes no other pair's product: if it leaves a label to only two terms, its result is one of them.
/// So each pair is measured once.
pub(super) fn contractions(mut sets: Vec<LabelSet>, output: LabelSet, sizes: &[usize]) -> Vec<Contraction> {
    let measure = |sets: &[LabelSet], needed: LabelSet, [first, second]: [usize; 2], measured_at: usize| {
        Reverse(Candidate {
            shares_no_label: sets[first] & sets[second] == 0,
            size: numel(kept(sets[first], sets[second], needed), sizes),
            work: numel(sets[first] | sets[second], sizes),
            second,
            first,
            measured_at,
        })
    };
    let count = sets.len();
    let mut needed = output | sharing(&sets).by_three;
    let pairs = (0..count).flat_map(|second| (0..second).map(move |first| [first, second]));
    let mut candidates: BinaryHeap<_> = pairs.map(|pair| measure(&sets, needed, pair, 0)).collect();
    // For each place, how many contractions there had been when its term was made. `None` once it is used up.
    let mut made_at = vec![Some(0); count];
    let mut order = Vec::new();
    while order.len() + 1 < count {
        let Reverse(Candidate { first, second, measured_at, .. }) = candidates.pop().expect("two terms are left");
        if ![first, second].iter().all(|&place| made_at[place].is_some_and(|made_at| made_at <= measured_at)) {
            continue;
        }
        sets[first] = kept(sets[first], sets[second], needed);
        sets[second] = 0;
        order.push(Contraction { first, second, kept: sets[first] });
        made_at[first] = Some(order.len());
        made_at[second] = None;
        needed = output | sharing(&sets).by_three;
        let others = (0..count).filter(|&other| other != first && made_at[other].is_some());
        candidates
            .extend(others.map(|other| measure(&sets, needed, [other.min(first), other.max(first)], order.len())));
    }
    order
}
