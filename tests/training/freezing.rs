//! Parameters that sit a step out: those that are frozen, and those that the loss does not use.

use cltensor::optim::{Adam, AdamW, GradScaler, Optimizer, RmsProp, Sgd, clip_grad_norm};
use cltensor::{Complex, DType, Device, Frozen, Parameters, Result, Rng, Tensor, checkpoint, nn, s};
use cltensor::{custom_grad, value_and_grad, value_and_grad_mut};

use crate::common;
use crate::training::{answers, assert_close, assert_refused, normal, numbers, vector};

type Pair = Vec<Tensor>;
type Change<'a> = &'a dyn Fn(&mut Pair) -> Result<()>;

fn pair() -> Pair {
    vec![vector(&[1.0]), vector(&[1.0])]
}

#[test]
fn frozen_and_unused_parameters_follow_pytorch_s_trajectory() -> Result<()> {
    fn follow(name: &str, mut optimizer: impl Optimizer) -> Result<()> {
        let mut at = [1.0, 2.0, 3.0].map(|value| vector(&[value])).to_dtype(DType::F64)?;
        for step in 0..6 {
            at.freeze_if(|name, _| name == "2" && step < 3);
            let (_, mut gradients) = value_and_grad(&at, |at| {
                let used = Vec::from_iter(at.iter().step_by(2 - step % 2));
                Tensor::cat(&used, 0)?.pow(3)?.sum(..)
            })?;
            let norm = clip_grad_norm(&mut gradients, 5.0)?;
            optimizer.step(&mut at, &gradients)?;
            let row = Tensor::cat(&[&norm.flatten(), &at[0], &at[1], &at[2]], 0)?;
            assert_close(&row, &answers("sitting out")[name].select(0, step)?, 1e-12, &format!("{name}, step {step}"));
        }
        Ok(())
    }
    follow("sgd momentum", Sgd::new(0.02).momentum(0.9).dampening(0.1).weight_decay(0.05))?;
    follow("adam options", Adam::new(0.05).betas(0.7, 0.8).eps(1e-3).weight_decay(0.1).amsgrad(true))?;
    follow("adamw", AdamW::new(0.05))?;
    follow("rmsprop options", RmsProp::new(0.01).alpha(0.9).eps(1e-3).weight_decay(0.1).momentum(0.5).centered(true))
}

#[test]
fn a_frozen_parameter_has_no_share_in_the_norm() -> Result<()> {
    let mut model = vec![vector(&[0.0]), vector(&[0.0])];
    model.freeze_if(|name, _| name == "0");
    let (_, mut gradients) = value_and_grad(&model, |model| Ok(&model[0] * 100 + &model[1] * 0.5))?;
    assert_eq!(numbers(&clip_grad_norm(&mut gradients, 1.0)?), [0.5]);
    Sgd::new(1.0).step(&mut model, &gradients)?;
    assert_eq!([&model[0], &model[1], &gradients[0]].map(numbers), [[0.0], [-0.5], [0.0]]);

    // Nor does a gradient from elsewhere move it.
    Sgd::new(1.0).step(&mut model, &pair())?;
    assert_eq!([&model[0], &model[1]].map(numbers), [[0.0], [-1.5]]);
    Ok(())
}

#[test]
fn a_frozen_layer_costs_what_one_frozen_by_its_type_does() {
    let device = crate::common::own(&Device::cpu());
    let layers = [(); 2].map(|()| nn::Linear::new(64, 64, &mut Rng::new(1), &device).unwrap());
    cltensor::eval(layers.state_dict().unwrap().values()).unwrap();
    let x = normal(&[8, 64], 1, &device);
    let cost = |work: &dyn Fn() -> Result<()>| {
        let before = device.stats().launches;
        work().map(|()| device.stats().launches - before).unwrap()
    };
    let through = |first: &nn::Linear, second: &nn::Linear| second.forward(&first.forward(&x)?)?.sum(..);
    let mut chosen = layers.clone();
    let typed = (Frozen(layers[0].clone()), layers[1].clone());
    chosen.freeze_if(|name, _| name.starts_with("0."));
    let of = |at: &[nn::Linear; 2]| {
        let gradients = value_and_grad(at, |[first, second]| through(first, second))?.1;
        gradients.zip_trained(&gradients, |a, b| Ok(a + b)).map(drop)
    };
    let of_typed = || {
        let gradients = value_and_grad(&typed, |(first, second)| through(first, second))?.1;
        gradients.zip_trained(&gradients, |a, b| Ok(a + b)).map(drop)
    };
    assert_eq!(cost(&|| of(&chosen)), cost(&of_typed));
    assert!(cost(&|| of(&chosen)) < cost(&|| of(&layers)));
}

#[test]
fn a_parameter_stays_frozen_until_it_is_thawed() -> Result<()> {
    let index = || Tensor::from_vec(vec![0], [1, 1], &Device::cpu());
    let changes: [Change<'_>; 11] = [
        &|model| model.clone().to_dtype(DType::BF16).map(|converted| *model = converted),
        &|model| model.to_device(&common::devices()[0]).map(|moved| *model = moved),
        &|model| model[0].to_dtype(DType::F64).map(|converted| model[0] = converted),
        &|model| model.load_state_dict(model.state_dict()?),
        &|model| model.map_trained(|x| Ok(x * 2)).map(|mapped| *model = mapped),
        &|model| model[0].assign(s![0], 2.0),
        &|model| model[0].try_mul_assign(2.0),
        &|model| model[0].scatter_add_(0, &index()?, 1.0),
        &|model| model[0].assign_masked_rows(&index()?.eq(0)?, 2.0),
        &|model| value_and_grad_mut(model, |model| model[1].sum(..)).map(drop),
        &|model| Adam::new(0.1).step(model, &vec![vector(&[1.0]).reshape([1, 1])?; 2]),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut model = vec![vector(&[1.0]).reshape([1, 1])?; 2];
        model.freeze_if(|name, _| name == "0");
        // Shared storage makes a write copy first.
        let _snapshot = model.clone();
        change(&mut model)?;
        assert_eq!(model.parameter_count(), 1, "change {number}");
        model.freeze_if(|_, _| false);
        assert_eq!(model.parameter_count(), 2, "change {number}");
    }

    let mut model = (Complex { re: vector(&[1.0]), im: vector(&[1.0]) }, Frozen(vector(&[1.0])));
    model.freeze_if(|_, _| true);
    model.0 *= 2.0;
    assert_eq!((model.parameter_count(), model.state_dict()?.parameter_count()), (0, 3));
    // The choice is the model's, and not that of the state that it loads.
    let mut other = model.clone();
    let mut state = model.state_dict()?;
    other.freeze_if(|_, _| false);
    state.freeze_if(|_, _| true);
    other.load_state_dict(state)?;
    assert_eq!(other.parameter_count(), 2);
    Ok(())
}

#[test]
fn a_sum_or_an_average_from_before_a_thaw_is_refused() -> Result<()> {
    let mut model = pair();
    model.freeze_if(|name, _| name == "0");
    // Where the model is frozen, this holds its weights.
    let mut sum = model.map_trained(|x| Ok(x.zeros_like()))?;
    model.freeze_if(|_, _| false);
    let add = |a: &Tensor, b: &Tensor| Ok(a + b);
    assert_refused(sum.zip_trained(&model, add), &["\"0\" is frozen in only one", "freeze_if"]);
    assert_refused(model.zip_trained(&sum, add), &["\"0\" is frozen in only one"]);
    assert_refused(Sgd::new(1.0).step(&mut model, &sum), &["the gradient \"0\" is frozen"]);
    sum.freeze_if(|_, _| false);
    let sum = sum.map_trained(|x| Ok(x.zeros_like()))?.zip_trained(&model, add)?;
    assert_eq!([&sum[0], &sum[1]].map(numbers), [[1.0], [1.0]]);
    Ok(())
}

#[test]
fn no_result_of_a_frozen_tensor_is_frozen_even_if_there_was_nothing_to_do() -> Result<()> {
    let mut x = vector(&[1.0, 2.0]);
    x.freeze_if(|_, _| true);
    let moves =
        [x.contiguous(), x.t(), x.squeeze(0)?, x.transpose(0, 0)?, x.roll(0, 0)?, x.pad(0, 0, 0, 0)?, x.flip(0)?];
    let sums = [x.pow(1)?, x.diff(0, 0)?, Rng::new(1).dropout(&x, 0.0)?, x.fftshift([0usize; 0])?, x.detach(), &x * 1];
    assert_eq!((moves.parameter_count(), sums.parameter_count()), (14, 12));
    Ok(())
}

/// The second of two ones, after a step that halves it unless its gradient counts as unused.
fn second_after_step(gradients: &Pair) -> Result<f64> {
    let mut model = pair().to_device(gradients[0].device())?;
    Sgd::new(1.0).weight_decay(0.5).step(&mut model, gradients)?;
    Ok(numbers(&model[1])[0])
}

fn of_first_alone() -> Result<Pair> {
    Ok(value_and_grad(&pair(), |model| checkpoint(model, |model| Ok(&model[0] * 3)))?.1)
}

#[test]
fn an_unused_gradient_stays_so_on_its_way_to_the_optimiser() -> Result<()> {
    let ways: [fn(Pair) -> Result<Pair>; 10] = [
        Ok,
        |_| {
            let first = |model: &Pair| Ok(&model[0] * 3);
            let custom =
                |model: &Pair| custom_grad(model, first, move |model, _, _| Ok(value_and_grad(model, first)?.1));
            Ok(value_and_grad(&pair(), custom)?.1)
        },
        |mut gradients| clip_grad_norm(&mut gradients, 1.0).map(|_| gradients),
        |gradients| Ok(GradScaler::default().unscale(gradients)?.unwrap()),
        |gradients| gradients.to_dtype(DType::BF16),
        |gradients| gradients.to_device(&common::devices_that_build_quickly()[0]),
        |gradients| gradients.zip_trained(&of_first_alone()?, |a, b| Ok(a + b))?.map_trained(|sum| Ok(sum / 2)),
        |gradients| gradients.map_trained(|gradient| gradient.clamp(-1, 1)),
        |gradients| Ok(gradients.iter().zip(of_first_alone()?).map(|(a, b)| -(a - b) * vector(&[0.5])).collect()),
        |mut gradients| gradients[1].try_div_assign(4).map(|()| gradients),
    ];
    for (number, way) in ways.into_iter().enumerate() {
        assert_eq!(second_after_step(&way(of_first_alone()?)?)?, 1.0, "way {number}");
    }
    Ok(())
}

#[test]
fn what_is_added_to_an_unused_gradient_counts() -> Result<()> {
    let of_both = || value_and_grad(&pair(), |model| Ok(&model[0] + &model[1])).map(|(_, gradients)| gradients);
    let ways: [&dyn Fn(Pair) -> Result<Pair>; 7] = [
        &|gradients| gradients.zip_trained(&of_both()?, |a, b| Ok(a + b)),
        &|gradients| of_both()?.zip_trained(&gradients, |a, b| Ok(a + b)),
        &|gradients| gradients.map_trained(|gradient| Ok(gradient + 1)),
        &|mut gradients| gradients[1].try_add_assign(1).map(|()| gradients),
        &|mut gradients| gradients[1].assign(s![0], 1).map(|()| gradients),
        &|mut gradients| gradients.load_state_dict(pair().state_dict()?).map(|()| gradients),
        &|_| {
            let mut frozen = pair();
            frozen.freeze_if(|name, _| name == "1");
            let before_thawing = value_and_grad(&frozen, |model| Ok(&model[0] + &model[1]))?.1;
            let mut sum = before_thawing.zip_trained(&of_both()?, |a, b| Ok(a + b))?;
            assert_eq!(numbers(&clip_grad_norm(&mut sum, 100.0)?), [f64::from(5f32.sqrt())]);
            Ok(sum)
        },
    ];
    for (number, way) in ways.into_iter().enumerate() {
        assert_eq!(second_after_step(&way(of_first_alone()?)?)?, -0.5, "way {number}");
    }
    // A gradient that happens to be zero is still a gradient.
    let unused = of_first_alone()?;
    assert_eq!(second_after_step(&value_and_grad(&pair(), |model| Ok(&model[1] * &unused[1]))?.1)?, 0.5);
    Ok(())
}
