//! Seeded random programs of views, broadcasts, writes, and held and dropped handles, against an ndarray model.

use crate::ndarray::{self, ArrayD, Axis, IxDyn, Zip};

use super::random::Random;
use crate::{DType, Device, Result, Slice, Tensor, keep};

/// A tensor, and the value that it must have whenever it is read.
#[derive(Clone)]
struct Pair(Tensor, ArrayD<i32>);

struct Program<'a> {
    rng: Random,
    seed: u64,
    device: &'a Device,
    held: Vec<Pair>,
}

fn combine(left: &ArrayD<i32>, right: &ArrayD<i32>, function: fn(i32, i32) -> i32) -> Option<ArrayD<i32>> {
    let size = |array: &ArrayD<i32>, back: usize| *array.shape().iter().rev().nth(back).unwrap_or(&1);
    let both = |back| if size(left, back) == 1 { size(right, back) } else { size(left, back) };
    let shape = IxDyn(&(0..left.ndim().max(right.ndim())).rev().map(both).collect::<Vec<_>>());
    Some(Zip::from(left.broadcast(shape.clone())?).and(right.broadcast(shape)?).map_collect(|&x, &y| function(x, y)))
}

impl Program<'_> {
    fn below(&mut self, end: usize) -> usize {
        self.rng.below(end)
    }

    fn fresh(&mut self) -> Result<Pair> {
        let shape: Vec<usize> = (0..self.below(4)).map(|_| [4, 4, 4, 4, 1, 1, 2, 0][self.below(8)]).collect();
        if self.below(5) == 0 {
            return Ok(Pair(Tensor::full(&shape, 3, DType::I32, self.device)?, ArrayD::from_elem(shape, 3)));
        }
        let model = ArrayD::from_shape_simple_fn(shape, || self.below(200) as i32 - 100);
        Ok(Pair(Tensor::from_ndarray(&model, self.device)?, model))
    }

    /// A held pair, which is sometimes given up, so that its buffer may be reused.
    fn pick(&mut self) -> Result<Pair> {
        if self.held.is_empty() {
            return self.fresh();
        }
        let index = self.below(self.held.len());
        Ok(if self.below(3) == 0 { self.held.swap_remove(index) } else { self.held[index].clone() })
    }

    fn view(&mut self, Pair(x, mut model): Pair) -> Result<Pair> {
        if x.ndim() == 0 || x.numel() == 0 {
            return Ok(Pair(x.flatten(), model.flatten().into_owned().into_dyn()));
        }
        let (axis, other) = (self.below(x.ndim()), self.below(x.ndim()));
        let at = self.below(x.shape()[axis]);
        let x = match self.below(6) {
            0 => {
                model.swap_axes(axis, other);
                x.transpose(axis, other)?
            }
            1 => {
                model.invert_axis(Axis(axis));
                x.flip(axis)?
            }
            2 => {
                model = model.index_axis_move(Axis(axis), at);
                x.select(axis, at)?
            }
            3 => {
                model.slice_axis_inplace(Axis(axis), ndarray::Slice::new(at as isize, None, 2));
                x.slice([vec![Slice::from(..); axis], vec![Slice::from(at..).step(2)]].concat())?
            }
            4 => {
                let shape: Vec<usize> = x.shape().iter().map(|&size| if size == 1 { 4 } else { size }).collect();
                model = model.broadcast(IxDyn(&shape)).unwrap().to_owned();
                x.expand(shape)?
            }
            _ => {
                let shape = if x.numel() % 4 == 0 { [x.numel() / 4, 4] } else { [x.numel(), 1] };
                model = model.to_shape(IxDyn(&shape)).unwrap().into_owned();
                x.reshape(shape)?
            }
        };
        Ok(Pair(x, model))
    }

    /// Writes a value over the later part of the first axis. The value is often a view of the destination.
    fn write(&mut self, Pair(mut x, mut model): Pair) -> Result<Pair> {
        let value = if self.below(2) == 0 { self.view(Pair(x.clone(), model.clone()))? } else { self.pick()? };
        let start = self.below(x.shape()[0] + 1);
        let mut part = model.slice_axis_mut(Axis(0), (start..).into());
        let written = x.assign([Slice::from(start..)], value.0);
        let mut source = value.1.view();
        while source.ndim() > part.ndim() && source.shape()[0] == 1 {
            source = source.index_axis_move(Axis(0), 0);
        }
        let source = source.broadcast(part.raw_dim());
        assert_eq!(written.is_ok(), source.is_some(), "seed {}: {written:?}", self.seed);
        source.inspect(|source| part.assign(source));
        Ok(Pair(x, model))
    }

    fn step(&mut self) -> Result<()> {
        let Pair(mut x, model) = self.pick()?;
        let scalar = self.below(9) as i32 - 4;
        let result = match self.below(12) {
            0 => self.fresh()?,
            1 | 2 => self.view(Pair(x, model))?,
            3 | 4 => Pair(x * scalar, model.mapv(|x| x.wrapping_mul(scalar))),
            5 | 6 => {
                let Pair(y, other) = self.pick()?;
                match (x.try_sub(y), combine(&model, &other, i32::wrapping_sub)) {
                    (Ok(difference), Some(model)) => Pair(difference, model),
                    (Err(_), None) => Pair(x, model),
                    (got, model) => panic!("seed {}: {got:?}, but the model gives {model:?}", self.seed),
                }
            }
            7 => {
                let Pair(y, other) = self.pick()?;
                let sum = combine(&model, &other, i32::wrapping_add).filter(|sum| sum.shape() == model.shape());
                assert_eq!(x.try_add_assign(y).is_ok(), sum.is_some(), "seed {}", self.seed);
                Pair(x, sum.unwrap_or(model))
            }
            8 if x.ndim() > 0 => self.write(Pair(x, model))?,
            9 if x.ndim() > 0 && x.numel() > 0 => {
                let axis = self.below(x.ndim());
                let largest = model.fold_axis(Axis(axis), i32::MIN, |&a, &b| a.max(b));
                Pair(x.max(keep(axis))?, largest.insert_axis(Axis(axis)))
            }
            10 => {
                crate::eval(self.held.iter().step_by(2).map(|pair| &pair.0))?;
                Pair(x, model)
            }
            _ => self.check(Pair(x, model))?,
        };
        self.held.push(result);
        if self.held.len() > 6 {
            self.held.remove(0);
        }
        Ok(())
    }

    fn check(&self, pair: Pair) -> Result<Pair> {
        assert_eq!(pair.0.to_ndarray::<i32>()?, pair.1, "seed {} on {}", self.seed, self.device);
        Ok(pair)
    }
}

pub fn run(device: &Device, seeds: u64) {
    for seed in 0..seeds {
        let rng = Random(seed);
        let mut program = Program { rng, seed, device, held: Vec::new() };
        let outcome = (0..60).try_for_each(|_| program.step());
        let outcome = outcome.and_then(|()| {
            std::mem::take(&mut program.held).into_iter().try_for_each(|pair| program.check(pair).map(drop))
        });
        outcome.unwrap_or_else(|error| panic!("seed {seed} on {device}: {error}"));
    }
}
