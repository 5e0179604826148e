//! What training launches, keeps and waits for, shown by counting.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cltensor::optim::{AdamW, Optimizer, RmsProp, Sgd, clip_grad_norm};
use cltensor::{DType, Device, Frozen, Loss, Parameters, Result, Rng, Tensor, checkpoint, nn, s, value_and_grad};

use crate::common;
use crate::training::gpt::{Gpt, Sizes};
use crate::training::{assert_close, devices, normal, numbers};

const MIB: u64 = 1 << 20;

fn on_each_device(test: impl Fn(&Device) -> Result<()>) {
    devices().iter().for_each(|device| test(&common::own(device)).unwrap());
}

/// The result, the launches, and the most memory in use beyond what was before.
fn measure<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<(T, u64, u64)> {
    device.reset_peak_bytes();
    let before = device.stats();
    let result = work()?;
    let after = device.stats();
    Ok((result, after.launches - before.launches, after.peak_bytes - before.bytes_in_use))
}

fn check_step(mut optimizer: impl Optimizer, dtype: DType, device: &Device) -> Result<()> {
    let of = |seed| {
        Vec::from_iter([&[64, 64][..], &[64, 64], &[64], &[]].map(|shape| normal(shape, seed, device))).to_dtype(dtype)
    };
    let mut model = (of(1)?, Frozen(of(2)?));
    for step in 0..4 {
        let mut gradients = (of(3)?, Frozen(of(4)?));
        clip_grad_norm(&mut gradients, 1.0).map(drop)?;
        optimizer.set_learning_rate(0.01 / f64::from(step + 1));
        let ((), launches, bytes) = measure(device, || optimizer.step(&mut model, &gradients))?;
        assert!(step == 0 || (launches, bytes) == (1, 0), "{launches} launches and {bytes} bytes in {dtype}");
    }
    Ok(())
}

#[test]
fn a_step_of_a_few_small_parameters_is_one_launch_and_in_place() {
    on_each_device(|device| {
        for dtype in [DType::F32, DType::BF16] {
            check_step(Sgd::new(0.1).momentum(0.9).nesterov(true).weight_decay(0.1), dtype, device)?;
            check_step(AdamW::new(0.1).amsgrad(true), dtype, device)?;
            check_step(RmsProp::new(0.1).momentum(0.9).centered(true).weight_decay(0.1), dtype, device)?;
        }
        Ok(())
    });
}

#[test]
fn a_training_loop_settles_and_neither_pass_waits() {
    on_each_device(|device| {
        let mut rng = Rng::new(1);
        let sizes = Sizes { vocabulary: 20, context: 8, width: 16, heads: 2, layers: 2 };
        let mut model = Gpt::new(sizes, &mut rng, device)?;
        let mut optimizer = AdamW::new(0.01);
        let mut seen = Vec::new();
        for _ in 0..12 {
            let text = rng.randint([4, 9], 0..20, device)?;
            let before = device.stats();
            let (_, mut gradients) = value_and_grad(&model, |model| model.loss(&text))?;
            clip_grad_norm(&mut gradients, 1.0).map(drop)?;
            optimizer.step(&mut model, &gradients)?;
            let now = device.stats();
            let counts = [now.allocations, now.bytes_in_use, now.copies_on_write, now.launches - before.launches];
            seen.push((common::programs_built(device), counts));
        }
        assert!(seen[3..].iter().all(|step| *step == seen[2]), "{seen:?}");

        let text = rng.randint([4, 9], 0..20, device)?;
        let downloads = |work: &dyn Fn() -> Result<()>| {
            let (outcome, profile) = device.profile(work)?;
            outcome
                .map(|()| profile.rows().iter().filter(|row| row.name == "download").map(|row| row.calls).sum::<u64>())
        };
        let forwards = downloads(&|| model.loss(&text)?.eval())?;
        assert_eq!((forwards, downloads(&|| value_and_grad(&model, |model| model.loss(&text)).map(drop))?), (0, 0));
        Ok(())
    });
}

#[test]
fn a_closure_that_fails_or_panics_leaks_nothing() {
    on_each_device(|device| {
        let x = normal(&[512, 512], 1, device);
        let mut escaped = None;
        let idle = device.stats().bytes_in_use;
        let work = |x: &Tensor| x.matmul(x)?.softmax(-1)?.sum(0);
        assert!(value_and_grad(&x, |x| work(x)?.reshape([3])).is_err());
        assert!(catch_unwind(AssertUnwindSafe(|| value_and_grad(&x, |x| Ok(work(x)? + x.flatten())))).is_err());
        assert_eq!(device.stats().bytes_in_use, idle);
        value_and_grad(&x, |x| escaped.insert(work(x)?).sum(..)).map(drop)?;
        assert_eq!(device.stats().bytes_in_use, idle + 512 * 4);
        Ok(())
    });
}

#[test]
fn cross_entropy_stores_only_its_gradient() {
    on_each_device(|device| {
        let logits = normal(&[256, 4096], 1, device);
        let labels = Rng::new(1).randint([256], 0..4096, device)?;
        for options in [Loss::default(), Loss::default().label_smoothing(0.1).weight(&normal(&[4096], 2, device))] {
            let (_, _, forwards) = measure(device, || logits.cross_entropy(&labels, options.clone())?.eval())?;
            let (_, _, both) = measure(device, || value_and_grad(&logits, |x| x.cross_entropy(&labels, options)))?;
            assert!(forwards < MIB / 4 && both < 4 * MIB + MIB / 4, "{forwards} and {both} bytes");
        }
        Ok(())
    });
}

#[test]
fn slices_and_writes_in_a_loop_cost_their_own_size_backwards() {
    on_each_device(|device| {
        let x = normal(&[256, 1024], 1, device);
        let rows = |x: &Tensor| {
            let mut copy = x.zeros_like();
            (0..256).try_for_each(|row| copy.assign(s![row], x.select(0, row)? * 2.0))?;
            copy.sum(..)
        };
        let (measured, profile) = device.profile(|| measure(device, || value_and_grad(&x, rows)))?;
        let ((_, slope), launches, bytes) = measured?;
        let moved: u64 = profile.rows().iter().map(|row| row.bytes).sum();
        assert!(launches <= 4 * 256 + 8 && bytes <= 3 * MIB && moved < 20 * MIB, "{launches}, {bytes}, {moved}");
        assert!(numbers(&slope).iter().all(|&slope| slope == 2.0));
        Ok(())
    });
}

#[test]
fn a_loop_that_reads_what_it_has_written_keeps_no_copy_of_the_whole() {
    on_each_device(|device| {
        let x = normal(&[64, 4096], 1, device);
        let factor = Tensor::ones([4096], DType::F32, device)?;
        let powers = |factor: &Tensor| {
            let mut rows = x.copy();
            for row in 1..64 {
                let next = rows.select(0, row - 1)? * factor;
                rows.assign(s![row], next)?;
            }
            rows.select(0, -1)?.sum(..)
        };
        let ((_, slope), _, bytes) = measure(device, || value_and_grad(&factor, powers))?;
        assert!(bytes < 5 * MIB, "{bytes} bytes, for a tensor of 1 MiB");
        assert_close(&slope, &(x.select(0, 0)? * 63), 1e-5, "the slope");
        Ok(())
    });
}

#[test]
fn converted_weights_are_not_kept_for_the_way_back() {
    on_each_device(|device| {
        let weight = normal(&[512, 512], 1, device) / 32;
        let x = normal(&[512], 2, device).to_dtype(DType::BF16)?;
        let through = |x: &Tensor| (0..32).try_fold(x.clone(), |x, _| x.linear(&weight, None))?.sum(..);
        let (_, _, bytes) = measure(device, || value_and_grad(&x, through))?;
        assert!(bytes < 4 * MIB, "{bytes} bytes, for weights of 1 MiB");
        Ok(())
    });
}

#[test]
fn a_frozen_layer_saves_no_input_and_makes_no_gradient() {
    on_each_device(|device| {
        let layers = [(); 4].map(|()| nn::Linear::new(512, 512, &mut Rng::new(1), device).unwrap());
        let through = |layers: &[nn::Linear; 4], x: &Tensor| {
            layers.iter().try_fold(x.clone(), |x, layer| layer.forward(&x))?.sum(..)
        };
        let at = (Frozen(layers), normal(&[128, 512], 1, device));
        cltensor::eval(at.state_dict()?.values())?;
        let (_, launches, bytes) = measure(device, || value_and_grad(&at, |(layers, x)| through(layers, x)))?;
        assert!(launches <= 4 + 4 + 4 && bytes < MIB, "{launches} launches and {bytes} bytes");
        Ok(())
    });
}

#[test]
fn a_layer_keeps_no_activation_that_it_can_compute_again() {
    on_each_device(|device| {
        let layers = [(); 8].map(|()| nn::Linear::new(64, 64, &mut Rng::new(1), device).unwrap());
        let x = normal(&[4096, 64], 1, device);
        let through = |layers: &[nn::Linear; 8]| {
            layers.iter().try_fold(x.clone(), |x, layer| layer.forward(&x).map(|y| y.gelu()))?.sum(..)
        };
        let (_, _, bytes) = measure(device, || value_and_grad(&layers, through))?;
        assert!(bytes < 12 * MIB, "{bytes} bytes, where each layer's result is 1 MiB");
        Ok(())
    });
}

#[test]
fn checkpoints_give_the_same_gradients_in_less_memory() {
    on_each_device(|device| {
        let mut rng = Rng::new(1);
        let mut layer = |inputs, outputs| nn::Linear::new(inputs, outputs, &mut rng, device).unwrap();
        let blocks = [(); 6].map(|()| [layer(16, 256), layer(256, 16)]);
        cltensor::eval(blocks.state_dict()?.values())?;
        let x = normal(&[1024, 16], 1, device);
        let run = |recomputes: bool| {
            let mut rng = Rng::new(2);
            let through = |x, block: &[nn::Linear; 2]| {
                let own = rng.fork();
                let body = move |([up, down], x): &([nn::Linear; 2], Tensor)| {
                    Ok(x + down.forward(&own.clone().dropout(&up.forward(x)?.tanh(), 0.5)?)?)
                };
                if recomputes { checkpoint(&(block.clone(), x), body) } else { body(&(block.clone(), x)) }
            };
            measure(device, || {
                value_and_grad(&blocks, |blocks| blocks.iter().try_fold(x.clone(), through)?.square().mean(..))
            })
        };
        let ((_, saved), _, more) = run(false)?;
        let ((_, recomputed), _, less) = run(true)?;
        assert!(3 * less < more, "{less} and {more} bytes");
        let saved = saved.state_dict()?;
        recomputed.state_dict()?.iter().for_each(|(name, got)| assert_close(got, &saved[name], 1e-6, name));
        Ok(())
    });
}
