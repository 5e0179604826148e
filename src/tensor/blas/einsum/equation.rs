//! From the text of an equation to a label for each axis.

use crate::error::{Result, bail, quote};
use crate::layout::MAX_AXES;

const OP: &str = "einsum";
/// A letter's label is its place here. The axes of the ellipsis come after them.
const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const LABELS: usize = LETTERS.len() + MAX_AXES;

pub(super) struct Equation {
    pub inputs: Vec<Vec<usize>>,
    pub output: Vec<usize>,
    /// The size of each label, after broadcasting.
    pub sizes: Vec<usize>,
}

/// The letters of one operand, or of the result.
struct Subscripts {
    letters: Vec<usize>,
    /// How many letters come before the ellipsis.
    ellipsis: Option<usize>,
}

impl Subscripts {
    fn parse(text: &str, equation: &str) -> Result<Subscripts> {
        let (before, after) = text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
        let labels = |text: &str| -> Result<Vec<usize>> {
            let label = |letter: char| match LETTERS.find(letter) {
                Some(label) => Ok(label),
                None => bail!(
                    InvalidArgument,
                    OP,
                    "{letter:?} is out of place in {}: an operand takes the letters a to z and A to Z, \
                     and at most one \"...\"",
                    quote(equation)
                ),
            };
            text.chars().filter(|&letter| letter != ' ').map(label).collect()
        };
        let mut letters = labels(before)?;
        let ellipsis = after.map(|_| letters.len());
        letters.extend(labels(after.unwrap_or(""))?);
        Ok(Subscripts { letters, ellipsis })
    }

    /// The label of each axis, where the ellipsis stands for `ellipsis_axes` axes. Their labels are aligned at the
    /// last, as in broadcasting.
    fn labels(mut self, ellipsis_axes: usize) -> Vec<usize> {
        if let Some(place) = self.ellipsis {
            self.letters.splice(place..place, LABELS - ellipsis_axes..LABELS);
        }
        self.letters
    }
}

fn name(label: usize) -> &'static str {
    LETTERS.get(label..=label).unwrap_or("...")
}

impl Equation {
    pub fn parse(equation: &str, shapes: &[&[usize]]) -> Result<Equation> {
        let (left, right) = equation.split_once("->").map_or((equation, None), |(left, right)| (left, Some(right)));
        let count = left.split(',').count();
        let given = shapes.len();
        if count != given {
            bail!(InvalidArgument, OP, "{} is for {count} operands, not {given}", quote(equation));
        }
        let mut inputs = Vec::new();
        let mut ellipsis_axes = 0;
        for (text, shape) in left.split(',').zip(shapes) {
            let subscripts = Subscripts::parse(text, equation)?;
            let rest = shape.len().checked_sub(subscripts.letters.len());
            let Some(rest) = rest.filter(|&rest| rest == 0 || subscripts.ellipsis.is_some()) else {
                bail!(Shape, OP, "{} needs a letter for each axis of operand {}, {shape:?}", quote(text), inputs.len());
            };
            ellipsis_axes = ellipsis_axes.max(rest);
            inputs.push(subscripts.labels(rest));
        }
        let mut uses = [0usize; LABELS];
        inputs.iter().flatten().for_each(|&label| uses[label] += 1);
        let once = || (0..LETTERS.len()).filter(|&label| uses[label] == 1).collect();
        let output = match right {
            Some(text) => Subscripts::parse(text, equation)?.labels(ellipsis_axes),
            None => Subscripts { letters: once(), ellipsis: Some(0) }.labels(ellipsis_axes),
        };
        for (place, &label) in output.iter().enumerate() {
            if uses[label] == 0 || output[..place].contains(&label) {
                let fault = if uses[label] == 0 { ", which no operand has" } else { " twice" };
                bail!(InvalidArgument, OP, "the result of {} has {:?}{fault}", quote(equation), name(label));
            }
        }
        Ok(Equation { sizes: sizes(&inputs, shapes)?, inputs, output })
    }
}

fn sizes(inputs: &[Vec<usize>], shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut sizes = vec![1; LABELS];
    for (operand, (labels, shape)) in inputs.iter().zip(shapes).enumerate() {
        for (&label, &size) in labels.iter().zip(*shape) {
            let name = name(label);
            let known = sizes[label];
            if labels.iter().zip(*shape).any(|(&other, &other_size)| other == label && other_size != size) {
                bail!(Shape, OP, "{name:?} takes a diagonal of operand {operand}, {shape:?}, but its sizes differ");
            }
            if known == 1 {
                sizes[label] = size;
            } else if size != 1 && size != known {
                bail!(Shape, OP, "{name:?} has the size {size} in operand {operand}, {shape:?}, but {known} before it");
            }
        }
    }
    Ok(sizes)
}
