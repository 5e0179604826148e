//! Fusion through views and padding, into row kernels, and along short axes.

use cltensor::{Activity, Edge, Order, Result, Tensor, s};

use super::{assert_near, evaluated, launches, memory_needed, normal, numbers, on_each_device};

#[test]
fn views_of_a_pending_tensor_are_one_launch() {
    on_each_device(|device| {
        let x = normal(&[40, 30], 1, device)?;
        let (y, count) =
            launches(device, || evaluated(((&x * 2).t().slice(s![3..;2, 1..])?.unsqueeze(0)? + 1).tanh()))?;
        assert_eq!((y.shape(), count), (&[1, 14, 39][..], 1));
        let x = numbers(&x);
        assert_near(&y, 1e-6, |at| (2.0 * x[(1 + at % 39) * 30 + 3 + 2 * (at / 39)] + 1.0).tanh());
        Ok(())
    });
}

#[test]
fn an_expensive_producer_is_computed_once_under_views_that_overlap_and_in_place_under_those_that_do_not() {
    on_each_device(|device| {
        let x = normal(&[64], 1, device)?;
        let pair = |len: usize| {
            let y = x.exp();
            evaluated(y.narrow(0, 0, len)? * y.narrow(0, 64 - len, len)?)
        };
        let (halves, apart) = launches(device, || pair(32))?;
        let (_, overlapping) = launches(device, || pair(63))?;
        assert_eq!((apart, overlapping), (1, 2));
        let x = numbers(&x);
        assert_near(&halves, 1e-6, |at| (x[at] + x[at + 32]).exp());
        Ok(())
    });
}

#[test]
fn padding_fuses_with_the_work_before_and_after_it() {
    const SIDE: usize = 37;
    type Place = fn(isize) -> Option<isize>;
    let places: [(Edge, Place); 4] = [
        (Edge::Constant(9.into()), |at| (0..37).contains(&at).then_some(at)),
        (Edge::Replicate, |at| Some(at.clamp(0, 36))),
        (Edge::Reflect, |at| Some(if at > 36 { 72 - at } else { at.abs() })),
        (Edge::Circular, |at| Some(at.rem_euclid(37))),
    ];
    on_each_device(|device| {
        let x = normal(&[SIDE, SIDE], 1, device)?;
        for (edge, place) in places {
            let (y, count) = launches(device, || evaluated((&x * 2).pad_with(&[[3, 1], [11, 20]], edge)? + 1))?;
            assert_eq!((y.shape(), count), (&[41, 68][..], 1));
            let x = numbers(&x);
            assert_near(&y, 1e-6, |at| {
                let inside = place(at as isize / 68 - 3).zip(place(at as isize % 68 - 11));
                1.0 + inside.map_or(9.0, |(row, column)| 2.0 * x[row as usize * SIDE + column as usize])
            });
        }
        Ok(())
    });
}

fn neighbours_mean(padded: &Tensor) -> Result<Tensor> {
    let at = |row: usize, column: usize| padded.slice(s![row..row + 64, column..column + 64]);
    Ok((at(0, 1)? + at(2, 1)? + at(1, 0)? + at(1, 2)? + at(1, 1)?) * 0.2)
}

#[test]
fn a_stencil_on_a_padded_grid_is_two_launches_and_writing_it_back_copies_nothing() {
    on_each_device(|device| {
        let mut grid = normal(&[64, 64], 1, device)?;
        let (mean, count) = launches(device, || evaluated(neighbours_mean(&grid.pad(0, 1, 1, 0)?.pad(1, 1, 1, 0)?)?))?;
        let old = numbers(&grid);
        let exact = |at: usize| {
            let near = [(at >= 64, -64), (at < 63 * 64, 64), (at % 64 >= 1, -1), (at % 64 < 63, 1), (true, 0)];
            0.2 * near.iter().filter(|near| near.0).map(|near| old[at.wrapping_add_signed(near.1)]).sum::<f64>()
        };
        assert_near(&mean, 1e-6, exact);
        assert_eq!(count, 2);

        let before = device.stats();
        for step in 0..4 {
            let padded = grid.pad(0, 1, 1, 0)?.pad(1, 1, 1, 0)?;
            let next = if step % 2 == 0 { neighbours_mean(&padded)? } else { padded.slice(s![1..-1, 1..-1])? };
            grid.assign(s![..], next)?;
        }
        let after = device.stats();
        assert_eq!((after.copies_on_write, after.launches), (before.copies_on_write, before.launches + 8));
        let twice = numbers(&neighbours_mean(&mean.pad(0, 1, 1, 0)?.pad(1, 1, 1, 0)?)?);
        assert_near(&grid, 0.0, |at| twice[at]);
        Ok(())
    });
}

#[test]
fn a_write_does_not_copy_a_large_tensor_for_a_small_part_that_was_read_through_a_view() {
    on_each_device(|device| {
        let mut cache = normal(&[512, 64], 1, device)?;
        let before = device.stats().copies_on_write;
        let old = numbers(&cache);
        let scaled = cache.narrow(0, 0, 4)? * 2;
        let _total = scaled.t().sum(..)?;
        cache.assign(s![0], 0)?;
        assert_eq!(device.stats().copies_on_write, before);
        assert_near(&scaled, 0.0, |at| 2.0 * old[at]);
        Ok(())
    });
}

#[test]
fn softmax_and_the_norms_take_a_pending_input() {
    const LENGTH: usize = 1001;
    on_each_device(|device| {
        let x = normal(&[33, LENGTH], 1, device)?;
        let mask = normal(&[LENGTH], 2, device)?;
        let values = numbers(&x);
        let shifts = numbers(&mask);
        let scores: Vec<f64> = (0..values.len()).map(|at| values[at] * 0.5 + shifts[at % LENGTH]).collect();
        let sums = |term: fn(f64) -> f64| -> Vec<f64> {
            scores.chunks(LENGTH).map(|row| row.iter().copied().map(term).sum()).collect()
        };

        let (shares, count) = launches(device, || (&x * 0.5 + &mask).softmax(-1))?;
        let totals = sums(f64::exp);
        assert_near(&(shares * 1000), 1e-5, |at| 1000.0 * scores[at].exp() / totals[at / LENGTH]);
        assert_eq!(count, 1);

        let (scaled, count) = launches(device, || (&x * 0.5 + &mask).rms_norm(Some(&mask), 0.0))?;
        let squares = sums(|score| score * score);
        assert_near(&scaled, 1e-5, |at| {
            scores[at] / (squares[at / LENGTH] / LENGTH as f64).sqrt() * shifts[at % LENGTH]
        });
        assert_eq!(count, 1);
        Ok(())
    });
}

fn squared_distance(points: &[f64], from: usize, to: usize) -> f64 {
    (0..3).map(|axis| (points[3 * from + axis] - points[3 * to + axis]).powi(2)).sum()
}

#[test]
fn nearest_neighbours_store_no_matrix_of_distances() {
    const COUNT: usize = 2100;
    on_each_device(|device| {
        let points = normal(&[COUNT, 3], 1, device)?;
        let along = |axis: usize| points.select(1, axis).and_then(|line| Ok((line.unsqueeze(1)? - line).square()));
        let ((nearest, which), bytes) =
            memory_needed(device, || (along(0)? + along(1)? + along(2)?).topk(10, 1, Order::Ascending))?;
        assert!(bytes < (COUNT * COUNT * 4 / 16) as u64, "{bytes} bytes");
        let points = numbers(&points);
        let which = numbers(&which);
        assert_near(&nearest, 1e-6, |at| squared_distance(&points, at / 10, which[at] as usize));
        for from in [0, 1000, COUNT - 1] {
            let mut all: Vec<f64> = (0..COUNT).map(|to| squared_distance(&points, from, to)).collect();
            all.sort_by(f64::total_cmp);
            assert_near(&nearest.select(0, from)?, 1e-6, |rank| all[rank]);
        }
        Ok(())
    });
}

#[test]
fn all_pairs_forces_store_one_matrix() {
    const COUNT: usize = 256;
    on_each_device(|device| {
        let points = normal(&[COUNT, 3], 1, device)?;
        let (forces, bytes) = memory_needed(device, || {
            let offsets = &points - points.unsqueeze(1)?;
            let squares = offsets.square().sum(-1)?;
            let strengths = (&squares + 0.1).pow(-1.5)?;
            (&offsets * strengths.unsqueeze(-1)?).sum(1)
        })?;
        assert!(bytes < (COUNT * COUNT * 4 * 5 / 4) as u64, "{bytes} bytes");
        let points = numbers(&points);
        assert_near(&forces, 1e-4, |at| {
            let pull =
                |to| (points[3 * to + at % 3] - points[at]) * (squared_distance(&points, at / 3, to) + 0.1).powf(-1.5);
            (0..COUNT).map(pull).sum()
        });
        Ok(())
    });
}

#[test]
fn a_short_last_axis_costs_no_launch_of_its_own() {
    on_each_device(|device| {
        let image = normal(&[3, 91, 83, 3], 1, device)?;
        let mean = normal(&[3], 2, device)?;
        let spread = normal(&[3], 3, device)?;
        let (normalised, count) = launches(device, || evaluated((&image - &mean) / &spread))?;
        let [pixels, mean, spread] = [&image, &mean, &spread].map(numbers);
        assert_near(&normalised, 1e-6, |at| (pixels[at] - mean[at % 3]) / spread[at % 3]);
        assert_eq!(count, 1);

        let (grey, count) = launches(device, || image.mean(-1))?;
        assert_near(&grey, 1e-6, |at| pixels[3 * at..][..3].iter().sum::<f64>() / 3.0);
        assert_eq!(count, 1);

        let (lengths, count) = launches(device, || evaluated((&image * 1e30).norm(-1, 2.0)?))?;
        assert_near(&lengths, 1e-6, |at| 1e30 * pixels[3 * at..][..3].iter().map(|x| x * x).sum::<f64>().sqrt());
        assert_eq!(count, 1);

        let (scaled, count) = launches(device, || evaluated(image.flip(-1)? * grey.unsqueeze(-1)?))?;
        let grey = numbers(&grey);
        assert_near(&scaled, 1e-6, |at| pixels[at / 3 * 3 + 2 - at % 3] * grey[at / 3]);
        assert_eq!(count, 1);

        let points = image.reshape([91 * 83 * 3, 3])?;
        let few = points.narrow(0, 0, 41)?.unsqueeze(1)?;
        let many = points.narrow(0, 0, 1203)?;
        let (distances, count) = launches(device, || (&few - &many).square().sum(-1))?;
        assert_near(&distances, 1e-6, |at| squared_distance(&pixels, at / 1203, at % 1203));
        assert_eq!(count, 1);
        Ok(())
    });
}

#[test]
fn a_norm_is_one_pass_over_values_of_any_size() {
    const LENGTH: usize = 700;
    on_each_device(|device| {
        // Each row has all the sizes up to its own, so that sums at different scales meet.
        let size = |at: usize| 10f64.powi((at * 7 % (at / LENGTH + 1)) as i32 - 36) * (1 + at % 3) as f64;
        let values: Vec<f32> = (0..72 * LENGTH).map(|at| size(at) as f32).collect();
        let x = Tensor::from_slice(&values, [72, LENGTH], device)?;
        let (norms, count) = launches(device, || evaluated(x.norm(-1, 2.0)?))?;
        for (norm, row) in numbers(&norms).into_iter().zip(values.chunks(LENGTH)) {
            let exact = row.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
            assert!((norm / exact - 1.0).abs() < 1e-6, "{norm:e}, not {exact:e}");
        }
        assert_eq!(count, 1);
        Ok(())
    });
}

#[test]
fn distances_summed_in_a_loop_with_launches_between_are_not_stored() {
    on_each_device(|device| {
        let points = normal(&[512, 3], 1, device)?;
        let (_, bytes) = memory_needed(device, || {
            let mut distances = Tensor::zeros([512, 512], points.dtype(), device)?;
            for axis in 0..3 {
                let line = points.select(1, axis)?.contiguous();
                distances += (line.unsqueeze(1)? - &line).square();
            }
            distances.max(1)
        })?;
        assert!(bytes < 512 * 512, "{bytes} bytes");
        Ok(())
    });
}

#[test]
fn an_expensive_tensor_that_is_reduced_again_and_again_gets_stored() {
    on_each_device(|device| {
        let kernel = normal(&[40, 40], 1, device)?.exp();
        let (outcome, profile) = device.profile(|| (0..9).try_for_each(|_| kernel.t().sum(1).map(drop)))?;
        let rows =
            profile.rows().into_iter().filter(|row| row.activity == Activity::Kernel && row.name.contains("exp"));
        assert_eq!(rows.map(|row| row.calls).sum::<u64>(), 3, "{profile}");
        outcome
    });
}

#[test]
fn padding_of_a_tensor_that_is_stored_later_does_not_make_a_write_copy_it() {
    on_each_device(|device| {
        let mut grid = normal(&[64, 64], 1, device)?;
        let before = device.stats().copies_on_write;
        let old = numbers(&grid);
        grid += 1;
        let padded = grid.pad(0, 0, 1, 0)?;
        grid.eval()?;
        grid.assign(s![0], 0)?;
        assert_eq!(device.stats().copies_on_write, before);
        assert_near(&padded, 1e-6, |at| old.get(at).map_or(0.0, |old| old + 1.0));
        Ok(())
    });
}

#[test]
fn wide_padding_is_a_fill_and_a_copy() {
    on_each_device(|device| {
        let x = normal(&[16, 100], 1, device)?;
        let (padded, count) = launches(device, || x.pad_with(&[[700, 3], [1, 0]], Edge::Constant(9.into())))?;
        let x = numbers(&x);
        assert_near(&padded, 0.0, |at| match (at / 101, at % 101) {
            (row @ 700..716, column @ 1..) => x[(row - 700) * 100 + column - 1],
            _ => 9.0,
        });
        assert_eq!(count, 2);
        Ok(())
    });
}
