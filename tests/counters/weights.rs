//! A convolution rearranges its weight once, and the weight is still stored only once.

use cltensor::optim::{Optimizer, Sgd};
use cltensor::{Conv, DType, Device, Parameters, Result, Rng, Tensor, nn, s, value_and_grad, value_and_grad_mut};

use super::{evaluated, normal, numbers, on_each_device};

/// It does not warm up, since the first call is of interest here.
fn launches<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<(T, u64)> {
    let before = device.stats().launches;
    let result = work()?;
    Ok((result, device.stats().launches - before))
}

type Layer = Box<dyn Fn(&Tensor, &Tensor) -> Result<Tensor> + Sync>;

/// Each kind of convolution of 8 channels: its weight's shape, and the launches that copy none of it.
fn layers() -> Vec<([usize; 4], Layer, u64)> {
    let forward = |options: Conv| -> Layer { Box::new(move |x, weight| x.conv2d(weight, None, options.clone())) };
    let transposed =
        |options: Conv| -> Layer { Box::new(move |x, weight| x.conv_transpose2d(weight, None, options.clone())) };
    let plain = Conv::default;
    vec![
        ([16, 8, 3, 2], forward(plain()), 1),
        ([16, 4, 3, 2], forward(plain().groups(2)), 1),
        ([8, 1, 3, 2], forward(plain().groups(8)), 1),
        ([8, 16, 3, 2], transposed(plain()), 1),
        ([8, 1, 3, 2], transposed(plain().groups(8)), 1),
        // With a stride, each launch of phases is followed by one that interleaves them.
        ([8, 8, 4, 4], transposed(plain().stride(2).groups(2)), 2),
        ([8, 16, 3, 3], transposed(plain().stride(2)), 8),
    ]
}

fn images(device: &Device) -> Result<Tensor> {
    normal(&[1, 6, 6, 8], 1, device)?.permute([0, 3, 1, 2])
}

/// The answer from a weight that is part of a larger tensor, and so is never rearranged.
fn expected(layer: &Layer, x: &Tensor, weight: &Tensor) -> Result<Vec<f32>> {
    layer(x, &Tensor::stack(&[weight, weight], 0)?.select(0, 1)?)?.to_vec()
}

#[test]
fn only_the_first_pass_copies_a_weight_and_no_memory_is_added() {
    on_each_device(|device| {
        let x = images(device)?;
        for (shape, layer, fewest) in layers() {
            let weight = normal(&shape, 2, device)?;
            let values = numbers(&weight);
            let answer = expected(&layer, &x, &weight)?;
            let bytes = device.stats().bytes_in_use;
            let pass = || launches(device, || evaluated(layer(&x, &weight)?));
            assert!(pass()?.1 > fewest, "{shape:?}");
            let (y, count) = pass()?;
            assert_eq!((y.to_vec::<f32>()?, count), (answer, fewest), "{shape:?}");
            drop(y);
            assert_eq!(device.stats().bytes_in_use, bytes, "{shape:?}");

            // To read the weight, as saving does, costs at most one more copy.
            assert_eq!(numbers(&weight), values, "{shape:?}");
            pass().map(drop)?;
            assert_eq!(pass()?.1, fewest, "{shape:?}");
            assert_eq!(device.stats().bytes_in_use, bytes, "{shape:?}");
        }
        Ok(())
    });
}

#[test]
fn a_rearranged_weight_is_read_and_written_like_any_tensor() -> Result<()> {
    let device = &Device::cpu();
    let x = images(device)?;
    let reads: [fn(&Tensor) -> Result<Tensor>; 5] = [
        |weight| weight.flatten().cumsum(0),
        |weight| Ok(weight.flip(2)?.t() * 2.0),
        |weight| weight.narrow(0, 3, 2)?.max(-1),
        |weight| weight.pad(-1, 1, 2, 5.0),
        |weight| weight.matmul(&weight.t()),
    ];
    for (shape, layer, _) in layers() {
        for read in reads {
            let untouched = normal(&shape, 2, device)?;
            let mut weight = untouched.copy();
            let clone = weight.clone();
            layer(&x, &weight)?.eval()?;
            assert_eq!(numbers(&read(&weight)?), numbers(&read(&untouched)?), "{shape:?}");

            let before_the_writes = layer(&x, &weight)?;
            // The first write is a copy-on-write, and the others are in place.
            for row in 0..3 {
                weight.assign(s![row], 1.0)?;
                let answer = expected(&layer, &x, &weight)?;
                assert_eq!(layer(&x, &weight)?.to_vec::<f32>()?, answer, "{shape:?}");
            }
            assert_eq!(numbers(&clone), numbers(&untouched), "{shape:?}");
            assert_eq!(before_the_writes.to_vec::<f32>()?, expected(&layer, &x, &untouched)?, "{shape:?}");
        }
    }
    Ok(())
}

#[test]
fn a_new_layer_is_rearranged_once_even_under_a_backward_pass_and_training_moves_nothing_back() {
    on_each_device(|device| {
        let x = images(device)?;
        let mut conv = nn::Conv2d::new(8, 8, 3, Conv::default(), &mut Rng::new(1), device)?;
        let infer = |conv: &nn::Conv2d| launches(device, || conv.forward(&x)?.eval()).map(|(_, count)| count);
        infer(&conv)?;
        for _ in 0..3 {
            value_and_grad(&x, |x| conv.forward(x)?.sum(..))?.1.eval()?;
            assert_eq!(infer(&conv)?, 1);
        }

        let mut optimizer = Sgd::new(0.01);
        let mut step = |conv: &mut nn::Conv2d| {
            let (_, gradient) = value_and_grad(conv, |conv| conv.forward(&x)?.sum(..))?;
            launches(device, || optimizer.step(conv, &gradient)).map(|(_, count)| count)
        };
        step(&mut conv)?;
        let usual = step(&mut conv)?;
        // One use between two steps, as a GAN makes.
        assert_eq!(infer(&conv)?, 2);
        assert_eq!(step(&mut conv)?, usual);
        // A validation.
        assert_eq!([infer(&conv)?, infer(&conv)?, infer(&conv)?], [2, 2, 1]);
        Ok(())
    });
}

#[test]
fn a_weight_settles_in_the_order_that_is_still_in_use() -> Result<()> {
    let device = &crate::common::own(&Device::cpu());
    let x = images(device)?;
    let weight = normal(&[8, 8, 4, 4], 2, device)?;
    let values = numbers(&weight);
    let bytes = device.stats().bytes_in_use;
    let encode = || launches(device, || x.conv2d(&weight, None, Conv::default())?.eval()).map(|(_, count)| count);
    let decode: Layer = Box::new(|x, weight| x.conv_transpose2d(weight, None, Conv::default()));
    for _ in 0..3 {
        encode()?;
        assert_eq!(launches(device, || decode(&x, &weight)?.eval())?.1, 2);
    }
    assert_eq!(encode()?, 1);

    // One pixel, as at the start of a GAN's generator, goes by overlap-add.
    let pixel = x.narrow(2, 0, 1)?.narrow(3, 0, 1)?;
    let answer = expected(&decode, &pixel, &weight)?;
    for _ in 0..3 {
        assert_eq!(decode(&pixel, &weight)?.to_vec::<f32>()?, answer);
    }
    device.reset_peak_bytes();
    decode(&pixel, &weight)?.eval()?;
    assert!(device.stats().peak_bytes - bytes < 4 * weight.numel() as u64, "a copy of the weight was made");
    assert_eq!(numbers(&weight), values);
    Ok(())
}

#[test]
#[cfg(feature = "safetensors")]
fn weights_and_indices_from_a_file_need_no_copy_and_no_check_and_are_saved_as_they_were() -> Result<()> {
    use cltensor::io::{read_safetensors, write_safetensors};

    let device = &crate::common::own(&Device::cpu());
    let folder = tempfile::tempdir().unwrap();
    let paths = ["loaded", "saved"].map(|name| folder.path().join(name));
    let index = Tensor::from_vec(vec![7i64, 0], [2], device)?;
    write_safetensors(&paths[0], [("index", &index), ("weight", &normal(&[8, 8, 3, 3], 2, device)?)])?;
    let loaded = read_safetensors(&paths[0], device)?;
    let x = images(device)?;
    let pass = || x.conv2d(&loaded["weight"], None, Conv::default())?.index_select(1, &loaded["index"]).map(drop);
    pass()?;
    write_safetensors(&paths[1], &loaded)?;
    assert_eq!(std::fs::read(&paths[0]).unwrap(), std::fs::read(&paths[1]).unwrap());
    assert_eq!(launches(device, pass)?.1, 2);
    Ok(())
}

#[test]
fn a_weight_that_is_needed_in_two_orders_is_seldom_moved() -> Result<()> {
    let device = &crate::common::own(&Device::cpu());
    let x = images(device)?;
    let weight = normal(&[8, 8, 3, 3], 2, device)?;
    let round = || {
        x.conv2d(&weight, None, Conv::default())?.eval()?;
        weight.eval()
    };
    let (_, count) = launches(device, || (0..100).try_for_each(|_| round()))?;
    assert!(count <= 2 * 100 + 10, "{count} launches");
    Ok(())
}

#[test]
fn threads_share_a_weight_while_it_moves() -> Result<()> {
    let device = &Device::cpu();
    let x = images(device)?;
    for (shape, layer, _) in layers() {
        let original = normal(&shape, 2, device)?;
        let answer = expected(&layer, &x, &original)?;
        let sums = numbers(&original.cumsum(0)?);
        for _ in 0..10 {
            let weight = original.copy();
            let work = |first: usize| {
                for turn in first..first + 4 {
                    match turn % 2 {
                        0 => assert_eq!(layer(&x, &weight).unwrap().to_vec::<f32>().unwrap(), answer),
                        _ => assert_eq!(numbers(&weight.cumsum(0).unwrap()), sums),
                    }
                }
            };
            std::thread::scope(|scope| (0..3).for_each(|first| drop(scope.spawn(move || work(first)))));
        }
    }
    Ok(())
}

#[test]
fn a_frozen_weight_stays_rearranged_under_value_and_grad_mut_and_to_dtype() {
    on_each_device(|device| {
        let mut model =
            (nn::Conv2d::new(8, 8, 3, Conv::default(), &mut Rng::new(1), device)?, normal(&[8, 1, 1], 2, device)?);
        model.0.freeze_if(|_, _| true);
        let x = images(device)?;
        let loss = |model: &(nn::Conv2d, Tensor)| (model.0.forward(&x)? * &model.1).sum(..);
        value_and_grad(&model, loss).map(drop)?;
        let ((), usual) = launches(device, || value_and_grad(&model, loss).map(drop))?;
        for _ in 0..3 {
            let ((), count) = launches(device, || {
                model = model.to_dtype(DType::F32)?;
                value_and_grad_mut(&mut model, |model| loss(model)).map(drop)
            })?;
            assert_eq!(count, usual, "on {device}");
        }
        Ok(())
    });
}

#[test]
fn a_weight_that_a_product_has_read_is_still_stored_once() {
    on_each_device(|device| {
        let weight = normal(&[16, 8, 3, 3], 1, device)?;
        let x = images(device)?;
        drop(weight.matmul(&weight)?);
        let before = device.stats().bytes_in_use;
        x.conv2d(&weight, None, Conv::default())?.eval()?;
        assert_eq!(device.stats().bytes_in_use, before, "on {device}");
        Ok(())
    });
}
