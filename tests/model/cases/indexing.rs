//! Reading and writing by indices and by masks.

use cltensor::ndarray::{self, Array1, Array2, ArrayD, Axis, Dimension};

use super::{assert_close, assert_equal, next_sample, numbers, placed};
use crate::model::configurations::{device, in_groups_of_3, on_plain_rust, takes};
use cltensor::DType::{self, Bool, F16, F32, F64, I8, I32, I64, U8, U16};
use cltensor::{Device, Order, Result, Rng, Tensor, s};

/// A table's shape, the axis, and how many indices lie along it.
type Case = (&'static [usize], usize, usize);

fn resized(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    shape.iter().enumerate().map(|(other, &old)| if other == axis { size } else { old }).collect()
}

/// Calls `visit` with each place in the list, and the place in the table that it picks.
fn for_each_pick(shape: &[usize], axis: usize, index: &Tensor, mut visit: impl FnMut(&[usize], &[usize])) {
    let index = numbers(index);
    for place in ndarray::indices(shape) {
        let picked = if index.ndim() == shape.len() { index[&place] } else { index[[place[axis]]] };
        visit(place.slice(), &resized(place.slice(), axis, picked as usize));
    }
}

fn gathered(table: &Tensor, shape: &[usize], axis: usize, index: &Tensor) -> ArrayD<f64> {
    let table = numbers(table);
    let mut list = ArrayD::zeros(shape);
    for_each_pick(shape, axis, index, |place, picked| list[place] = table[picked]);
    list
}

fn scattered(table: &Tensor, axis: usize, index: &Tensor, list: &Tensor, join: fn(f64, f64) -> f64) -> ArrayD<f64> {
    let mut table = numbers(table);
    let list = numbers(list);
    for_each_pick(list.shape(), axis, index, |place, picked| table[picked] = join(table[picked], list[place]));
    table
}

/// Different indices along the axis.
fn distinct(rng: &mut Rng, shape: &[usize], axis: usize, size: usize) -> Tensor {
    next_sample(rng, &resized(shape, axis, size), F32).topk(shape[axis], axis, Order::Ascending).unwrap().1
}

/// Picks from, and then writes to, a few rows of a view whose axes do not fold into three. Gives the reads and the table.
fn pick_a_few(mut x: Tensor, vector: &Tensor, each: &Tensor, list: &Tensor) -> [Tensor; 3] {
    let rows = x.index_select(0, vector).unwrap();
    let elements = x.gather(0, each).unwrap();
    x.index_copy_(0, vector, list).unwrap();
    x.scatter_add_(0, each, list).unwrap();
    [rows, elements, x]
}

fn unfoldable(x: Tensor) -> Tensor {
    x.transpose(0, 1).unwrap().flip(0).unwrap().narrow(2, 1, 7).unwrap()
}

#[test]
fn a_few_picks_from_a_view_that_does_not_fold_match_the_model() {
    if in_groups_of_3() {
        return;
    }
    let mut rng = Rng::new(5);
    let [host, list] = [[6, 500, 9], [3, 6, 7]].map(|shape| next_sample(&mut rng, &shape, I32).to_dtype(F32).unwrap());
    let vector = distinct(&mut rng, &[3], 0, 500);
    let each = distinct(&mut rng, &[3, 6, 7], 0, 500);
    let table = unfoldable(host.clone());
    let on = |host: &Tensor| placed(host, 0, &device());
    let [rows, elements, x] = pick_a_few(unfoldable(on(&host)), &on(&vector), &on(&each), &on(&list));
    assert_equal(&rows, &gathered(&table, &[3, 6, 7], 0, &vector), "index_select");
    assert_equal(&elements, &gathered(&table, &[3, 6, 7], 0, &each), "gather");
    let copied = Tensor::from_ndarray(&scattered(&table, 0, &vector, &list, |_, new| new), host.device()).unwrap();
    assert_equal(&x, &scattered(&copied, 0, &each, &list, |old, new| old + new), "the writes");
}

#[test]
fn a_few_picks_from_a_view_that_does_not_fold_copy_no_table_on_plain_rust() {
    let device = crate::common::own(&Device::cpu());
    let count = 6 * 500 * 9;
    let table = unfoldable(Tensor::from_vec(vec![1.0f32; count], [6, 500, 9], &device).unwrap());
    let vector = Tensor::from_vec(vec![499i64, 0, 7], [3], &device).unwrap();
    let each = Tensor::from_vec((0..126i64).collect(), [3, 6, 7], &device).unwrap();
    let _ = pick_a_few(table, &vector, &each, &each.to_dtype(F32).unwrap());
    assert!(device.stats().peak_bytes < 5 * count as u64, "{:?}", device.stats());
}

#[test]
fn gathers_and_scatters_match_the_model() {
    let mut rng = Rng::new(1);
    let cases: [Case; 6] = [
        (&[1], 0, 1),
        (&[40_000], 0, 33_000),
        (&[50, 768], 0, 31),
        (&[300, 7], 1, 5),
        (&[5, 9, 6], 1, 9),
        (&[9, 5], 0, 1),
    ];
    for (number, (shape, axis, count)) in cases.into_iter().enumerate() {
        for &dtype in DType::ALL.iter().filter(|&&dtype| takes(dtype, &[U8])) {
            let list_shape = resized(shape, axis, count);
            let table = next_sample(&mut rng, shape, dtype);
            let list = next_sample(&mut rng, &list_shape, dtype);
            let vector = distinct(&mut rng, &[count], 0, shape[axis]);
            let each = distinct(&mut rng, &list_shape, axis, shape[axis]);
            let device = &device();
            let case = format!("{dtype} {shape:?}");
            let offset = number % 2;
            let on = |host: &Tensor| placed(host, offset, device);
            assert_equal(
                &on(&table).index_select(axis, &on(&vector)).unwrap(),
                &gathered(&table, &list_shape, axis, &vector),
                &case,
            );
            assert_equal(
                &on(&table).gather(axis, &on(&each)).unwrap(),
                &gathered(&table, &list_shape, axis, &each),
                &case,
            );
            let mut by_slices = on(&table);
            let mut by_elements = on(&table);
            by_slices.index_copy_(axis, &on(&vector), on(&list)).unwrap();
            by_elements.scatter_(axis, &on(&each), on(&list)).unwrap();
            assert_equal(&by_slices, &scattered(&table, axis, &vector, &list, |_, new| new), &case);
            assert_equal(&by_elements, &scattered(&table, axis, &each, &list, |_, new| new), &case);
        }
    }
}

#[test]
fn indices_may_have_any_integer_dtype_and_run_backwards() {
    let table = next_sample(&mut Rng::new(2), &[70_000], F32);
    let index = Tensor::from_vec(vec![127, 0, 5], [3], &Device::cpu()).unwrap();
    let expected = gathered(&table.flip(0).unwrap(), &[3], 0, &index.flip(0).unwrap());
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_integer()) {
        // These two cannot be out of range, so they cost no build.
        if dtype == U8 || dtype == U16 || on_plain_rust() {
            let device = &device();
            let [table, index] =
                [&table, &index.to_dtype(dtype).unwrap()].map(|host| placed(host, 1, device).flip(0).unwrap());
            assert_equal(&table.index_select(0, &index).unwrap(), &expected, &format!("{dtype}"));
        }
    }
}

#[test]
fn an_index_may_reach_only_a_corner_of_a_permuted_table_on_plain_rust() {
    let mut rng = Rng::new(3);
    let permuted = |rng: &mut Rng| next_sample(rng, &[6, 4, 3, 5], I32).permute([1, 3, 0, 2]).unwrap();
    for axis in 0..4 {
        let table = permuted(&mut rng);
        let source = next_sample(&mut rng, &[4, 4, 4, 4], I32);
        let index = distinct(&mut rng, &[3, 2, 3, 2], axis, table.shape()[axis]);
        let list = source.slice(s![..3, ..2, ..3, ..2]).unwrap();
        assert_equal(&table.gather(axis, &index).unwrap(), &gathered(&table, index.shape(), axis, &index), "gather");
        let [mut copied, mut added] = [(); 2].map(|()| table.clone());
        copied.scatter_(axis, &index, &source).unwrap();
        added.scatter_add_(axis, &index, &source).unwrap();
        assert_equal(&copied, &scattered(&table, axis, &index, &list, |_, new| new), "scatter_");
        assert_equal(&added, &scattered(&table, axis, &index, &list, |old, new| old + new), "scatter_add_");
    }
}

#[test]
fn sums_match_the_model_by_every_route() {
    let mut rng = Rng::new(4);
    // In place; in many copies; and sorted, on a GPU or for f16.
    let cases: [Case; 7] = [
        (&[7, 600], 0, 20),
        (&[300, 4], 1, 9),
        (&[10], 0, 50_001),
        (&[2, 5, 3], 1, 9000),
        (&[30_000], 0, 5000),
        (&[2, 9000, 3], 1, 2100),
        (&[900, 2], 0, 7),
    ];
    for (shape, axis, count) in cases {
        let both_styles: &[DType] = if count > 20 { &[F16] } else { &[F16, I8] };
        for &dtype in DType::ALL.iter().filter(|&&dtype| takes(dtype, both_styles) && !in_groups_of_3()) {
            // Small whole numbers add exactly in any order.
            let mut small =
                |shape: &[usize]| rng.randint(shape, 0..3, &Device::cpu()).unwrap().to_dtype(dtype).unwrap();
            let table = small(shape);
            let list = small(&resized(shape, axis, count));
            for index_shape in [&[count], list.shape()] {
                // Half are equal, so that a sorted run spans whole chunks.
                let size = shape[axis] as i64;
                let index = rng.randint(index_shape, -size..size, &Device::cpu()).unwrap().maximum(1).unwrap();
                let exact = Tensor::from_ndarray(&scattered(&table, axis, &index, &list, |x, y| x + y), &Device::cpu());
                let expected = numbers(&exact.unwrap().to_dtype(I64).unwrap().to_dtype(dtype).unwrap());
                let device = &device();
                let [mut table, index, list] = [&table, &index, &list].map(|host| placed(host, 1, device));
                let add = if index.ndim() == 1 { Tensor::index_add_ } else { Tensor::scatter_add_ };
                add(&mut table, axis, &index, list).unwrap();
                assert_equal(&table, &expected, &format!("{dtype} {shape:?} by {index_shape:?}"));
            }
        }
    }
}

#[test]
fn a_million_additions_into_ten_bins_stay_accurate_and_repeat() {
    if in_groups_of_3() {
        return;
    }
    let mut rng = Rng::new(5);
    let index = rng.randint([1_000_000], 0..10, &Device::cpu()).unwrap();
    let list = next_sample(&mut rng, &[1_000_000], F32).abs();
    let bins = Tensor::ones([10], F32, &Device::cpu()).unwrap();
    let expected = scattered(&bins, 0, &index, &list, |x, y| x + y);
    let device = &device();
    let [first, second] = [(); 2].map(|()| {
        let mut bins = placed(&bins, 0, device);
        bins.index_add_(0, &placed(&index, 0, device), placed(&list, 0, device)).unwrap();
        bins
    });
    assert_close(&first, &expected, 1e-6, 0.0, "");
    assert_equal(&second, &numbers(&first), "");
}

#[test]
fn masks_match_the_model_across_tiles() {
    let mut rng = Rng::new(6);
    for (length, density) in [(1, 1.0), (37, 0.5), (4096, 1.0), (4097, 0.0), (20_001, 0.0003), (70_001, 0.6)] {
        let x = next_sample(&mut rng, &[length], F32);
        let source = next_sample(&mut rng, &[length], F32);
        let mask = rng.bernoulli([length], density, &Device::cpu()).unwrap();
        let places: Vec<usize> =
            (0..).zip(mask.to_vec::<bool>().unwrap()).filter(|pair| pair.1).map(|pair| pair.0).collect();
        let selected = numbers(&x).select(Axis(0), &places);
        let mut written = numbers(&x);
        places.iter().zip(numbers(&source)).for_each(|(&place, new)| written[place] = new);
        let places = Array1::from_iter(places.iter().map(|&place| place as f64)).insert_axis(Axis(1)).into_dyn();
        // Any byte but zero is true.
        let bytes = (mask.to_dtype(U8).unwrap() * 6).to_bytes().unwrap();
        let device = &device();
        let mut x = placed(&x, 1, device);
        let case = format!("{density} of {length}");
        let mask = Tensor::from_bytes(&bytes, [length], Bool, device).unwrap();
        assert_equal(&mask.nonzero().unwrap(), &places, &case);
        assert_equal(&x.masked_select(&mask).unwrap(), &selected, &case);
        x.masked_scatter_(&mask, &placed(&source, 0, device)).unwrap();
        assert_equal(&x, &written, &case);
    }
}

/// Few picks from a view are read from its storage, and many from a copy.
#[test]
fn a_sparse_mask_picks_from_a_strided_view() -> Result<()> {
    if in_groups_of_3() {
        return Ok(());
    }
    let counting = |side: usize| Tensor::from_vec((0..side * side).map(|n| n as f32).collect(), [side; 2], &device());
    let views = [(counting(2)?.t(), 2.0), (counting(8)?.narrow(1, 0, 4)?, 59.0), (counting(8)?.flip(0)?, 10.0)];
    for (mut x, wanted) in views {
        let mask = x.to_device(&Device::cpu())?.eq(wanted)?.to_device(&device())?;
        assert_eq!(x.masked_select(&mask)?.to_vec::<f32>()?, [wanted]);
        let expected = numbers(&x).mapv(|value| if value == f64::from(wanted) { -1.0 } else { value });
        x.masked_scatter_(&mask, &Tensor::from_vec(vec![-1.0f32], [1], &device())?)?;
        assert_equal(&x, &expected, "masked_scatter_");
    }
    Ok(())
}

#[test]
fn masks_count_in_row_major_order_whatever_the_layout_on_plain_rust() {
    let mut x = next_sample(&mut Rng::new(7), &[5, 3, 4], F64).relu().permute([2, 0, 1]).unwrap();
    let mut model = numbers(&x);
    let rows =
        model.indexed_iter().filter(|pair| *pair.1 != 0.0).map(|(place, _)| [0, 1, 2].map(|axis| place[axis] as f64));
    assert_equal(&x.nonzero().unwrap(), &Array2::from(rows.collect::<Vec<_>>()).into_dyn(), "nonzero");
    model.iter_mut().filter(|value| **value == 0.0).zip(1..).for_each(|(value, count)| *value = count.into());
    x.masked_scatter_(&x.eq(0).unwrap(), &Tensor::arange(1, 61, 1, F64, x.device()).unwrap()).unwrap();
    assert_equal(&x, &model, "masked_scatter_");
}

#[test]
fn writes_are_in_place_unless_the_storage_is_shared_on_plain_rust() {
    let device = crate::common::own(&Device::cpu());
    let mut x = Tensor::from_vec(vec![1, 2, 3, -4, 5, 6], [3, 2], &device).unwrap();
    let first = Tensor::zeros([1], U8, &device).unwrap();
    let last = Tensor::full([1], 2, U8, &device).unwrap();
    x.index_copy_(0, &first, x.narrow(0, 2, 1).unwrap()).unwrap();
    x.index_add_(0, &last, x.narrow(0, 0, 1).unwrap() * 2).unwrap();
    x.masked_scatter_(&x.lt(0).unwrap(), &(&x * 10)).unwrap();
    assert_eq!((x.to_vec::<i32>().unwrap(), device.stats().copies_on_write), (vec![5, 6, 3, 50, 15, 18], 0));
    let before = x.clone();
    x.index_add_(1, &first, 1).unwrap();
    assert_eq!((x.to_vec::<i32>().unwrap(), device.stats().copies_on_write), (vec![6, 6, 4, 50, 16, 18], 1));
    assert_eq!(before.to_vec::<i32>().unwrap(), [5, 6, 3, 50, 15, 18]);
}
