//! Reading and writing by indices and by masks. Few picks and many take different routes, so each comes in both.

use super::array::{Array, Sum, broadcast, exactly, for_each_index, resized};
use super::{Script, Value};
use cltensor::{DType, Result, Tensor};

/// An index for a table, with each place in the list that it makes and the position in the table that this picks.
struct Picks {
    axis: usize,
    /// Whether the index is a vector that picks whole slices.
    slices: bool,
    index: Value,
    list_shape: Vec<usize>,
    pairs: Vec<(Vec<usize>, usize)>,
}

impl Script<'_> {
    fn picks(&mut self, table: &Array, distinct: bool) -> Result<Picks> {
        let axis = self.random.below(table.shape.len());
        let slices = self.random.one_in(2);
        let size = table.shape[axis];
        let most = if table.cells.len() <= 3 * size && self.random.one_in(8) { 2500 } else { 40 };
        let count = self.random.pick(&[0, 1, 1, 1, 2, 2, 3, size / 4, size / 4 + 1, size, 2 * size + 1, most]);
        let count = if distinct || size == 0 { count.min(size) } else { count };
        let corner = |&size: &usize| if !slices && self.random.one_in(3) { size.min(1 + size / 2) } else { size };
        let list_shape = resized(&table.shape.iter().map(corner).collect::<Vec<_>>(), axis, count);

        let shape = if slices { vec![count] } else { list_shape.clone() };
        let dtype = if size > 127 { DType::I64 } else { self.dtype(DType::is_integer) };
        let values = distinct.then(|| {
            let lines = Array::from_fn(&shape, dtype, |_| exactly(0.0));
            let random = std::cell::RefCell::new(&mut self.random);
            let line = |_: &[f64]| {
                random.borrow_mut().permutation(size)[..count].iter().map(|&at| exactly(at as f64)).collect()
            };
            lines.map_lines(if slices { 0 } else { axis }, count, dtype, line)
        });
        let reach = self.random.pick(&[size, size, size.min(2)]).max(1);
        let index = self.arrange(&shape, dtype, values.as_ref(), &|script| script.random.below(reach) as f64)?;
        let mut pairs = Vec::new();
        for_each_index(&list_shape, |place| {
            let picked = index.at(if slices { &place[axis..=axis] } else { place }) as usize;
            pairs.push((place.to_vec(), table.position(&resized(place, axis, picked))));
        });
        Ok(Picks { axis, slices, index, list_shape, pairs })
    }
}

pub fn read_by_indices(script: &mut Script<'_>) -> Result<Value> {
    let x = script.unread_input(1, |_| true)?;
    let Picks { axis, slices, index, list_shape, pairs } = script.picks(&x, false)?;
    let expected =
        Array { shape: list_shape, dtype: x.dtype, cells: pairs.iter().map(|pair| x.cells[pair.1]).collect() };
    if slices {
        script.call("index_select", &[&x, &index], axis, expected, || x.tensor.index_select(axis, &index.tensor))
    } else {
        script.call("gather", &[&x, &index], axis, expected, || x.tensor.gather(axis, &index.tensor))
    }
}

pub fn write_by_indices(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(1, |_| true)?;
    let adds = script.random.one_in(2);
    // Where a copy's index repeats, any of the values may stay.
    let Picks { axis, slices, index, list_shape, pairs } = script.picks(&x, !adds)?;
    let spare = usize::from(!slices && script.random.one_in(3));
    let shape: Vec<usize> = list_shape.iter().map(|size| size + spare).collect();
    let (source, operand) = script.partner_or_scalar(&x, &shape, x.dtype)?;
    let mut expected = x.array.clone();
    let mut sums: Vec<Sum> = x.values().map(|old| Sum::of([old])).collect();
    for (place, position) in pairs {
        sums[position] = sums[position].plus(source.at(&place), 1.0);
        expected.cells[position] = if adds { sums[position].cell(x.dtype) } else { source.cell(&place) };
    }
    type Write = fn(&mut Tensor, usize, &Tensor, cltensor::Operand) -> Result<()>;
    let (name, method): (_, Write) = match (slices, adds) {
        (true, true) => ("index_add_", Tensor::index_add_),
        (true, false) => ("index_copy_", Tensor::index_copy_),
        (false, true) => ("scatter_add_", Tensor::scatter_add_),
        (false, false) => ("scatter_", Tensor::scatter_),
    };
    let indices = index.tensor.clone();
    script.write(name, (x, vec![index, source]), axis, Some(expected), |x| method(x, axis, &indices, operand))
}

pub fn by_mask(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let true_places = |mask: &Array, shape: &[usize]| {
        let mut places = Vec::new();
        for_each_index(shape, |index| places.extend((mask.at(index) != 0.0).then(|| index.to_vec())));
        places
    };
    match script.random.below(5) {
        0 => {
            let x = if script.random.one_in(2) { script.mask(&x.shape)? } else { x };
            let places = true_places(&x, &x.shape);
            let indices = places.iter().flatten().map(|&at| at as f64);
            let expected = Array::of(&[places.len(), x.shape.len()], DType::I64, indices);
            script.call("nonzero", &[&x], (), expected, || x.tensor.nonzero())
        }
        1 | 2 => {
            let shape = script.beside(&x.shape);
            let mask = script.mask(&shape)?;
            let places = true_places(&mask, &broadcast(&x.shape, &shape).unwrap());
            let expected = Array::of(&[places.len()], x.dtype, places.iter().map(|place| x.at(place)));
            script.call("masked_select", &[&x, &mask], (), expected, || x.tensor.masked_select(&mask.tensor))
        }
        _ => {
            let shape = script.within(&x.shape);
            let mask = script.mask(&shape)?;
            let places = true_places(&mask, &x.shape);
            let rows = 1 + script.random.below(3);
            let source = script.partner(&x, &[rows, places.len().div_ceil(rows)], x.dtype)?;
            let mut expected = x.array.clone();
            places.iter().zip(&source.cells).for_each(|(place, &cell)| expected.cells[x.position(place)] = cell);
            let places = mask.tensor.clone();
            let values = source.tensor.clone();
            script.write("masked_scatter_", (x, vec![mask, source]), (), Some(expected), |x| {
                x.masked_scatter_(&places, &values)
            })
        }
    }
}
