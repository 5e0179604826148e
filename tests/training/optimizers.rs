//! Optimisers, clipping and schedules beside PyTorch's trajectories; mixed precision; and steps that are refused.

use cltensor::optim::{Adam, AdamW, GradScaler, Optimizer, ParamGroup, RmsProp, Schedule, Sgd, clip_grad_norm};
use cltensor::{DType, Device, Frozen, Parameters, Result, Rng, Tensor, nn, s, value_and_grad, value_and_grad_mut};

use crate::common;
use crate::training::{ANSWERS, answers, assert_close, assert_refused, bits, devices, numbers, vector};

fn follow(name: &str, optimizer: impl Optimizer + Clone) -> Result<()> {
    for device in devices() {
        // f32 keeps to the same path, less closely.
        let wide = Some((DType::F64, 1e-12)).filter(|_| device.supports(DType::F64));
        for (dtype, tolerance) in
            wide.into_iter().chain(Some((DType::F32, 2e-5)).filter(|_| device == Device::cpu() || wide.is_none()))
        {
            let start = Vec::from_iter(answers("start").into_values());
            let mut at = start.to_dtype(dtype)?.to_device(&device)?;
            let mut optimizer = optimizer.clone();
            let schedule = Schedule::cosine(optimizer.learning_rate(), optimizer.learning_rate() / 10.0, 12);
            for step in 0..12 {
                let (_, mut gradients) =
                    value_and_grad(&at, |at| (at[0].matmul(&at[0].t())?.tanh() * &at[1] + at[1].pow(4)?).sum(..))?;
                let norm = clip_grad_norm(&mut gradients, 5.0)?;
                optimizer.set_learning_rate(schedule.at(step));
                optimizer.step(&mut at, &gradients)?;
                let row = Tensor::cat(&[norm.flatten(), at[0].flatten(), at[1].clone()], 0)?;
                assert_close(
                    &row,
                    &ANSWERS[name].select(0, step)?,
                    tolerance,
                    &format!("{name}, step {step}, {dtype}"),
                );
            }
        }
    }
    Ok(())
}

#[test]
fn each_optimiser_follows_pytorch_s_trajectory() -> Result<()> {
    follow("sgd", Sgd::new(0.02))?;
    follow("sgd momentum", Sgd::new(0.02).momentum(0.9).dampening(0.1).weight_decay(0.05))?;
    follow("sgd nesterov", Sgd::new(0.02).momentum(0.8).nesterov(true))?;
    follow("adam", Adam::new(0.05))?;
    follow("adam options", Adam::new(0.05).betas(0.7, 0.8).eps(1e-3).weight_decay(0.1).amsgrad(true))?;
    follow("adamw", AdamW::new(0.05))?;
    follow("adamw groups", AdamW::new(0.05).weight_decay(2.0).decay_if(|_, tensor| tensor.ndim() > 1))?;
    let slower = ParamGroup::new(|name, _| name == "1").lr_scale(0.25).weight_decay(0.5);
    follow("adam two rates", Adam::new(0.05).group(slower.clone()))?;
    follow("adamw two rates", AdamW::new(0.05).group(slower).decay_if(|name, _| name == "0"))?;
    follow("rmsprop", RmsProp::new(0.01))?;
    follow("rmsprop options", RmsProp::new(0.01).alpha(0.9).eps(1e-3).weight_decay(0.1).momentum(0.5).centered(true))
}

#[test]
fn a_warm_up_rises_to_the_peak_and_the_cosine_starts_there() {
    let rates = |schedule: Schedule| [0, 1, 3, 4, 6, 8, 9].map(|step| (schedule.at(step) * 100.0).round());
    assert_eq!(rates(Schedule::cosine(1.0, 0.2, 8).warm_up(4)), [25.0, 50.0, 100.0, 100.0, 60.0, 20.0, 20.0]);
    assert_eq!(rates(Schedule::constant(1.0).warm_up(2)), [50.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0]);
}

#[test]
fn updates_too_small_for_a_half_add_up_in_its_master() -> Result<()> {
    for (device, dtype) in devices().iter().flat_map(|device| [(device, DType::BF16), (device, DType::F16)]) {
        let mut x = Tensor::ones([2], dtype, device)?;
        let mut optimizer = Sgd::new(1.0 / 8192.0);
        let gradient = x.ones_like();
        (0..1024).try_for_each(|_| optimizer.step(&mut x, &gradient))?;
        assert_eq!((x.dtype(), numbers(&x)), (dtype, vec![0.875; 2]));
        // What the caller writes counts for more than the master.
        x.assign(s![0], 4.0)?;
        (0..1024).try_for_each(|_| optimizer.step(&mut x, &gradient))?;
        assert_eq!(numbers(&x), [3.875, 0.75]);
    }
    Ok(())
}

#[test]
fn a_scaled_loss_keeps_gradients_that_f16_would_lose() -> Result<()> {
    let x = vector(&[1.0]).to_dtype(DType::F16)?;
    let tiny = |x: &Tensor| x.to_dtype(DType::F32).map(|x| x * 2f64.powi(-28));
    assert_eq!(numbers(&value_and_grad(&x, tiny)?.1), [0.0]);
    let mut scaler = GradScaler::default().growth_interval(2);
    let (_, scaled) = value_and_grad(&x, |x| Ok(scaler.scale(&tiny(x)?)))?;
    assert_eq!(numbers(&scaler.unscale(scaled)?.unwrap()), [2f64.powi(-28)]);

    // A gradient of 3 overflows until the scale is down to 16384.
    let mut step = || {
        let (_, scaled) = value_and_grad(&x, |x| Ok(scaler.scale(&(x * 3)))).unwrap();
        (scaler.unscale(scaled).unwrap().map(|gradient| numbers(&gradient)[0]), scaler.get_scale())
    };
    let expected = [(None, 32768.0), (None, 16384.0), (Some(3.0), 16384.0), (Some(3.0), 32768.0), (None, 16384.0)];
    assert_eq!([(); 5].map(|()| step()), expected);
    Ok(())
}

#[test]
fn frozen_tensors_and_clones_are_left_alone() -> Result<()> {
    let mut model = (vector(&[1.0]), Frozen(vector(&[1.0])), Tensor::from_vec(vec![7], [1], &Device::cpu())?);
    let snapshot = model.clone();
    let mut optimizer = AdamW::new(0.5).weight_decay(1.0);
    for _ in 0..3 {
        // The parameters stand in for their own gradients, and so share their buffers.
        let gradients = model.clone();
        optimizer.step(&mut model, &gradients)?;
    }
    assert_eq!([&snapshot.0, &model.1, &model.2].map(numbers), [[1.0], [1.0], [7.0]]);
    assert!(numbers(&model.0)[0] < 0.0);
    assert!(optimizer.state().keys().all(|name| !name.starts_with("state.") || name.starts_with("state.0.")));
    Ok(())
}

#[test]
fn a_step_that_is_refused_changes_nothing() -> Result<()> {
    let mut model = vec![vector(&[1.0, 2.0]), vector(&[3.0])];
    let mut optimizer = Adam::new(0.1);
    let good = model.clone();
    optimizer.step(&mut model, &good)?;
    let before = (bits(&model), bits(&optimizer.state()));
    let with_last = |last: Tensor| vec![good[0].clone(), last];
    assert_refused(optimizer.step(&mut model, &good[..1].to_vec()), &["step: the gradient", "missing: \"1\""]);
    assert_refused(optimizer.step(&mut model, &with_last(good[0].clone())), &["\"1\" is [2], not [1]"]);
    assert_refused(optimizer.step(&mut model, &with_last(good[1].gt(0)?)), &["\"1\" is bool"]);
    assert_refused(optimizer.step(&mut good[0].clone(), &good[0]), &["another model's state", "\"0\", \"1\""]);
    assert_refused(
        optimizer.step(&mut with_last(good[0].clone()), &with_last(good[0].clone())),
        &["state for it is [1]"],
    );

    // The last parameter has no room, when the others have been made ready.
    let vast = Tensor::zeros([1 << 50], DType::F32, &Device::cpu())?;
    let gradients = [&good[..], std::slice::from_ref(&vast)].concat();
    model.push(vast);
    assert_refused(optimizer.step(&mut model, &gradients), &["out of memory"]);
    model.truncate(2);
    // Nor has the product that the last gradient is a part of.
    let tall = good[1].expand([1 << 25, 1])?;
    assert_refused(
        optimizer.step(&mut model, &with_last(tall.linear(&tall, None)?.slice(s![0, ..1])?)),
        &["out of memory"],
    );
    assert_refused(optimizer.clone().amsgrad(true).step(&mut model, &good), &["has changed"]);
    assert_eq!((bits(&model), bits(&optimizer.state())), before);

    assert_refused(Adam::new(f64::NAN).step(&mut model, &good), &["learning rate", "NaN"]);
    assert_refused(Adam::new(0.1).betas(0.9, 1.0).step(&mut model, &good), &["second beta", "below 1"]);
    assert_refused(Sgd::new(0.1).nesterov(true).step(&mut model, &good), &["needs a momentum"]);
    let named = |wanted: &'static str| ParamGroup::new(move |name, _| name == wanted);
    assert_refused(Sgd::new(0.1).group(named("2")).step(&mut model, &good), &["group 0 has no parameter"]);
    assert_refused(Sgd::new(0.1).group(named("1")).group(named("1")).step(&mut model, &good), &["group 1 has no"]);
    assert_refused(Sgd::new(0.1).group(named("1").lr_scale(-1.0)).step(&mut model, &good), &["lr_scale", "-1"]);
    assert_refused(Sgd::new(0.1).group(named("1").weight_decay(f64::NAN)).step(&mut model, &good), &["weight_decay"]);
    assert_refused(clip_grad_norm(&mut model, -1.0), &["max_norm"]);
    assert_eq!(bits(&model), before.0);
    Ok(())
}

#[test]
fn a_gradient_flows_through_a_step() -> Result<()> {
    // After one step on x², x is 0.8 of what it was.
    let (_, slope) = value_and_grad(&vector(&[3.0]), |x| {
        let (mut x, gradient) = (x.clone(), value_and_grad(x, |x| Ok(x.square()))?.1);
        Sgd::new(0.1).momentum(0.9).step(&mut x, &gradient).map(|()| x)
    })?;
    assert_close(&slope, &vector(&[0.8]), 1e-6, "the slope");
    Ok(())
}

/// A layer of zeros, and a gradient of one value for it.
fn layer_and_gradient(slope: f64) -> Result<(nn::Linear, nn::Linear)> {
    let layer = nn::Linear::new(1, 1, &mut Rng::new(1), &Device::cpu())?.map_trained(|x| Ok(x.zeros_like()))?;
    Ok((layer.clone(), layer.map_trained(|x| Ok(x + slope))?))
}

#[test]
fn one_optimiser_refuses_a_second_model_with_the_same_names() -> Result<()> {
    let (mut first, of_first) = layer_and_gradient(10.0)?;
    let (mut second, of_second) = layer_and_gradient(-1.0)?;
    let mut optimizer = AdamW::new(0.1).weight_decay(0.0);
    for _ in 0..10 {
        optimizer.step(&mut first, &of_first)?;
        assert_refused(optimizer.step(&mut second, &of_second), &["another model's state", "\"weight\"", "tuple"]);
    }
    assert_close(&first.weight.flatten(), &vector(&[-1.0]), 1e-5, "the first model");
    assert_eq!(numbers(&second.weight), [0.0]);

    // A copy may take over. Then its original is the second model.
    let mut copy = first.clone();
    optimizer.step(&mut copy, &of_first)?;
    assert_refused(optimizer.step(&mut first, &of_first), &["another model's state"]);

    let mut both = (layer_and_gradient(0.0)?.0, second);
    let mut optimizer = AdamW::new(0.1).weight_decay(0.0);
    (0..10).try_for_each(|_| optimizer.step(&mut both, &(of_first.clone(), of_second.clone())))?;
    assert_close(&Tensor::cat(&[&both.0.weight, &both.1.weight], 0)?.flatten(), &vector(&[-1.0, 1.0]), 1e-5, "both");

    // With no state, nothing can be mixed up.
    let mut plain = Sgd::new(1.0);
    [&mut both.0, &mut both.1].into_iter().try_for_each(|layer| plain.step(layer, &of_second))?;
    assert_close(&both.1.weight.flatten(), &vector(&[2.0]), 1e-5, "after plain descent");
    Ok(())
}

#[test]
fn two_models_that_take_turns_are_refused_even_if_each_is_replaced_after_its_step() -> Result<()> {
    let changes: [fn(&mut nn::Linear) -> Result<()>; 3] = [
        |layer| layer.map_trained(|x| x.clamp(-5, 5)).map(|clipped| *layer = clipped),
        |layer| layer.weight.clamp(-5, 5).map(|clipped| (layer.weight, layer.bias) = (clipped, layer.bias.clone())),
        |layer| value_and_grad_mut(layer, |layer| layer.weight.sum(..)).map(drop),
    ];
    for change in changes {
        let mut pairs = [layer_and_gradient(10.0)?, layer_and_gradient(-1.0)?];
        let mut optimizer = AdamW::new(0.1);
        let mut round = || {
            pairs.iter_mut().try_for_each(|(layer, slope)| optimizer.step(layer, slope).and_then(|()| change(layer)))
        };
        assert_refused(round().and_then(|()| round()), &["another model's state"]);
    }
    Ok(())
}

#[test]
fn a_model_keeps_its_optimiser_through_every_way_of_changing_it() -> Result<()> {
    let mut x = vec![vector(&[0.0])];
    let gradient = vec![vector(&[1.0])];
    let mut optimizer = Sgd::new(1.0).momentum(1.0);
    let mut snapshots = Vec::new();
    type Change = fn(&mut Vec<Tensor>) -> Result<()>;
    let changes: [Change; 6] = [
        |x| x[0].clamp(-1000, 1000).map(|clamped| x[0] = clamped),
        |x| x.map_trained(|x| Ok(x * 1.0)).map(|mapped| *x = mapped),
        |x| x.load_state_dict(x.state_dict()?),
        |x| x[0].assign_add(s![0], 0.0),
        |x| x[0].try_mul_assign(1.0),
        |x| value_and_grad_mut(x, |x| x[0].sum(..)).map(drop),
    ];
    for change in changes {
        optimizer.step(&mut x, &gradient)?;
        snapshots.push(x.clone());
        change(&mut x)?;
    }
    // The old model is still there, under a name that is shadowed.
    optimizer.step(&mut x, &gradient)?;
    let mut x = vec![x[0].clamp(-1000, 1000)?]
        .to_device(&common::devices()[0])?
        .to_device(&Device::cpu())?
        .to_dtype(DType::F64)?;
    optimizer.step(&mut x, &gradient)?;
    assert_eq!(numbers(&x[0]), [-f64::from((1..=8).sum::<i32>())]);

    // A clone of the optimiser goes on with any model, and the optimiser itself with an earlier snapshot.
    let mut other = vec![vector(&[0.0])];
    optimizer.clone().step(&mut other, &gradient)?;
    x = snapshots.remove(0);
    optimizer.step(&mut x, &gradient)?;
    assert_eq!([&other[0], &x[0]].map(numbers), [[-9.0], [-10.0]]);
    Ok(())
}

#[test]
fn clipping_is_the_same_at_every_scale() -> Result<()> {
    for (device, scale) in devices().iter().flat_map(|device| [1.0, 1e20, 1e37, 1e-30].map(|scale| (device, scale))) {
        let of = |values: &[f32]| (vector(values) * scale).to_device(device);
        for mut gradients in [vec![of(&[3.0, 4.0])?], vec![of(&[3.0])?, of(&[4.0])?]] {
            let norm = clip_grad_norm(&mut gradients, 1.0)?;
            assert_close(&(norm / scale).flatten(), &vector(&[5.0]), 1e-6, "the norm");
            let clipped = Tensor::cat(&gradients, 0)?;
            let unit = f64::min(scale, 0.2);
            assert_close(&(clipped / unit), &vector(&[3.0, 4.0]), 1e-6, &format!("the gradients at {scale}"));
        }
    }
    for special in [0.0, f32::INFINITY, f32::NAN] {
        let norm = clip_grad_norm(&mut vec![vector(&[special]), vector(&[0.0])], 1.0)?.item::<f32>()?;
        assert!(norm == special || (norm.is_nan() && special.is_nan()), "{norm}");
    }
    Ok(())
}
