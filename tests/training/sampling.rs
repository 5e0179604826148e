//! Dropout, shuffles and weighted draws have the distributions that they should.

use cltensor::{DType, Device, Result, Rng, Tensor, value_and_grad};

use crate::training::{assert_refused, devices, numbers, vector};

/// Each count must be within five standard deviations of its share, and zero where that is.
#[track_caller]
fn assert_shares(draws: impl Iterator<Item = f64>, shares: &[f64]) {
    let mut counts = vec![0.0; shares.len()];
    draws.for_each(|draw| counts[draw as usize] += 1.0);
    let total: f64 = counts.iter().sum();
    let fits =
        |(count, share): (&f64, &f64)| (count - total * share).abs() <= 5.0 * (total * share * (1.0 - share)).sqrt();
    assert!(total > 0.0 && counts.iter().zip(shares).all(fits), "{counts:?} for {shares:?}");
}

#[test]
fn dropout_keeps_the_mean_and_its_gradient_has_the_same_mask() -> Result<()> {
    for device in devices() {
        let mut rng = Rng::new(1);
        let mut dropped = None;
        let x = Tensor::ones([20_000], DType::BF16, &device)?;
        let (_, slope) = value_and_grad(&x, |x| dropped.insert(rng.dropout(x, 0.75)?).sum(..))?;
        assert_eq!((slope.dtype(), numbers(&slope)), (DType::BF16, numbers(&dropped.unwrap())));
        assert_shares(numbers(&slope).into_iter(), &[0.75, 0.0, 0.0, 0.0, 0.25]);
    }
    let mut rng = Rng::new(1);
    let x = vector(&[1.0, 2.0]);
    assert_eq!((numbers(&rng.dropout(&x, 0.0)?), &rng), (vec![1.0, 2.0], &Rng::new(1)));
    assert_eq!(numbers(&rng.dropout(&x, 1.0)?), [0.0, 0.0]);
    assert_refused(rng.dropout(&x, 1.5), &["dropout", "1.5"]);
    assert_refused(rng.dropout(&x.gt(0)?, 0.5), &["needs floats"]);
    Ok(())
}

#[test]
fn every_order_is_as_likely_as_another() -> Result<()> {
    let mut rng = Rng::new(1);
    let cpu = Device::cpu();
    let rank = |order: Vec<f64>| 2.0 * order[0] + f64::from(order[1] > order[2]);
    assert_shares((0..3000).map(|_| rank(numbers(&rng.permutation(3, &cpu).unwrap()))), &[1.0 / 6.0; 6]);
    assert_eq!(rng.permutation(0, &cpu)?.shape(), [0]);
    let on_the_host = Rng::new(2).permutation(5000, &cpu)?.to_vec::<i64>()?;
    assert_eq!(
        std::collections::BTreeSet::from_iter(&on_the_host).into_iter().copied().collect::<Vec<_>>(),
        Vec::from_iter(0..5000)
    );
    for device in devices() {
        assert_eq!(Rng::new(2).permutation(5000, &device)?.to_vec::<i64>()?, on_the_host);
    }
    Ok(())
}

#[test]
fn choices_come_in_proportion_to_their_weights() -> Result<()> {
    let shares = [0.0, 0.5, 0.125, 0.0, 0.375, 0.0];
    for device in devices() {
        let mut rng = Rng::new(1);
        let weights = vector(&shares.map(|share| share as f32 * 1e-20)).to_device(&device)?;
        let rows = weights.expand([8000, 6])?;
        for draws in [
            rng.multinomial(&weights, 20_000, true)?,
            rng.multinomial(&rows, 3, true)?,
            rng.multinomial(&rows, 1, false)?,
        ] {
            assert_shares(numbers(&draws).into_iter(), &shares);
        }
        let distinct = rng.multinomial(&rows, 3, false)?;
        assert_shares(numbers(&distinct.select(1, 0)?).into_iter(), &shares);
        let triples = numbers(&distinct);
        assert!(
            triples.chunks(3).all(|triple| triple.iter().product::<f64>() == 8.0 && triple.iter().sum::<f64>() == 7.0)
        );
        let after_the_likeliest = triples.chunks(3).filter(|triple| triple[0] == 1.0).map(|triple| triple[1]);
        assert_shares(after_the_likeliest, &[0.0, 0.0, 0.25, 0.0, 0.75, 0.0]);
    }
    // The binary search, at sizes around a power of two.
    for size in [1, 2, 7, 8, 9] {
        let draws = Rng::new(1).multinomial(&vector(&vec![f32::MAX; size]), 4000, true)?;
        assert_shares(numbers(&draws).into_iter(), &vec![1.0 / size as f64; size]);
    }
    Ok(())
}

#[test]
fn weights_that_are_no_distribution_are_refused_and_draw_nothing() {
    let mut rng = Rng::new(1);
    for wrong in [-1.0, f32::NAN, f32::INFINITY] {
        assert_refused(rng.multinomial(&vector(&[1.0, wrong, 1.0]), 1, true), &["negative, infinite or NaN"]);
    }
    assert_refused(rng.multinomial(&vector(&[0.0, 0.0]), 1, true), &["0 weights above zero"]);
    assert_refused(rng.multinomial(&vector(&[0.0, 1.0]), 2, false), &["1 weights above zero, and needs 2"]);
    assert_refused(rng.multinomial(&vector(&[1.0]), 2, false), &["2 of 1"]);
    assert_refused(rng.multinomial(&vector(&[]), 1, true), &["no last axis"]);
    assert_eq!(rng, Rng::new(1));
    assert_eq!(rng.multinomial(&vector(&[1.0]), 0, true).unwrap().shape(), [0]);
}

#[test]
fn a_fork_has_a_stream_of_its_own() {
    let mut rng = Rng::new(1);
    let streams = [rng.fork(), rng.fork(), rng].map(|mut rng| rng.randint([], 0..i64::MAX, &Device::cpu()).unwrap());
    assert_eq!(std::collections::BTreeSet::from(streams.map(|draw| draw.item::<i64>().unwrap())).len(), 3);
}
