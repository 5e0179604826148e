//! Infinite operands where the answer has a limit, so that a formula's `0 * inf` or `inf - inf` must not show.

use cltensor::{DType, Loss, Quantile, Result, Tensor, value_and_grad};

use crate::numerics::{read, tensor};

const INF: f64 = f64::INFINITY;

fn vector(values: &[f64]) -> Tensor {
    tensor(values, &[values.len()], DType::F32).unwrap()
}

/// The result, and the gradient of its sum.
fn differentiated(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<[Vec<f64>; 2]> {
    Ok([read(&function(x)?)?, read(&value_and_grad(x, |x| function(x)?.sum(..))?.1)?])
}

#[test]
fn a_quantile_at_or_beside_an_infinity_is_that_infinity_on_plain_rust() -> Result<()> {
    let x = vector(&[7.0, INF, 3.0, -INF, INF]);
    let fractions = vector(&[0.0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.875, 1.0]);
    for between in [Quantile::Linear, Quantile::Midpoint] {
        assert_eq!(read(&x.quantile(&fractions, 0, between)?)?, [-INF, -INF, 3.0, 5.0, 7.0, INF, INF, INF]);
    }
    let highest = differentiated(&vector(&[7.0, INF, 3.0]), |x| x.quantile(1, .., Quantile::Linear))?;
    assert_eq!(highest, [vec![INF], vec![0.0, 1.0, 0.0]]);
    let top = 2f64.powi(127);
    let across = differentiated(&vector(&[-top, top]), |x| x.quantile(0.25, .., Quantile::Linear))?;
    assert_eq!(across, [vec![-top / 2.0], vec![0.75, 0.25]]);
    assert!(read(&vector(&[-INF, INF]).quantile(0.5, .., Quantile::Linear)?)?[0].is_nan());
    Ok(())
}

#[test]
fn an_infinite_term_of_weight_zero_adds_nothing_to_a_loss_on_plain_rust() -> Result<()> {
    let each = || Loss::default().unreduced();
    let logits = vector(&[-INF, INF, -INF, INF]);
    let target = vector(&[0.0, 1.0, 1.0, 0.0]);
    let binary =
        |options: Loss| differentiated(&logits, |x| x.binary_cross_entropy_with_logits(&target, options.clone()));
    assert_eq!(binary(each())?, [[0.0, 0.0, INF, INF], [0.0, 0.0, -1.0, 1.0]]);
    assert_eq!(binary(each().pos_weight(&vector(&[0.0])))?, [[0.0, 0.0, 0.0, INF], [0.0, 0.0, 0.0, 1.0]]);
    assert_eq!(binary(each().weight(&vector(&[0.0])))?, [[0.0; 4]; 2]);

    let scores = tensor(&[5.0, -INF, -INF, -INF], &[2, 2], DType::F32)?;
    let labels = |labels: [f64; 2]| tensor(&labels, &[2], DType::I64);
    let first_alone = [vec![0.0], vec![0.0; 2]];
    assert_eq!(differentiated(&scores.select(0, 0)?, |x| x.cross_entropy(&vector(&[1.0, 0.0]), each()))?, first_alone);
    let second = labels([1.0, 1.0])?.select(0, 0)?;
    let weighted = each().weight(&vector(&[1.0, 0.0]));
    assert_eq!(differentiated(&scores.select(0, 0)?, |x| x.cross_entropy(&second, weighted.clone()))?, first_alone);
    assert_eq!(differentiated(&scores.select(0, 0)?, |x| x.nll_loss(&second, weighted.clone()))?, first_alone);
    // A row of padding may have no finite score.
    let padded = differentiated(&scores, |x| x.cross_entropy(&labels([0.0, -100.0])?, Loss::default()))?;
    assert_eq!(padded, [vec![0.0], vec![0.0; 4]]);
    Ok(())
}

#[test]
fn sums_of_exponentials_give_no_gradient_to_a_term_of_minus_infinity() -> Result<()> {
    let pairs = tensor(&[-INF, -INF, -INF, 2.0, INF, INF, INF, 2.0, 1e8, 1e8], &[5, 2], DType::F32)?;
    let expected = [vec![-INF, 2.0, INF, INF, 1e8], vec![0.0, 0.0, 0.0, 1.0, 0.5, 0.5, 1.0, 0.0, 0.5, 0.5]];
    assert_eq!(differentiated(&pairs, |x| x.select(1, 0)?.logaddexp(x.select(1, 1)?))?, expected);
    assert_eq!(differentiated(&pairs, |x| x.logsumexp(1))?, expected);
    Ok(())
}

#[test]
fn gated_activations_have_the_slopes_of_relu_far_from_zero_on_plain_rust() -> Result<()> {
    let x = vector(&[-3e38, -1e15, 1e15, 3e38]);
    for activation in [Tensor::gelu, Tensor::gelu_tanh, Tensor::silu] {
        assert_eq!(differentiated(&x, |x| Ok(activation(x)))?[1], [0.0, 0.0, 1.0, 1.0]);
    }
    Ok(())
}

#[test]
fn a_histogram_s_range_may_be_narrower_than_its_dtype_can_tell_on_plain_rust() -> Result<()> {
    for (dtype, value) in
        [(DType::F32, 1e8), (DType::F32, 16777216.0), (DType::F32, -3e38), (DType::F64, 1e300), (DType::F32, 1.0)]
    {
        let x = tensor(&[value; 3], &[3], dtype)?;
        assert_eq!(read(&x.histc(3, 0.0, 0.0)?)?, [0.0, 3.0, 0.0], "{value}");
        assert_eq!(read(&x.histc(4, 0.0, 0.0)?)?, [0.0, 0.0, 3.0, 0.0], "{value}");
    }
    assert_eq!(read(&vector(&[1e8, 1e8, 5.0]).histc(4, 1e8 - 3.0, 1e8 + 0.5)?)?, [0.0, 0.0, 0.0, 2.0]);
    Ok(())
}
