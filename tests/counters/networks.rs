//! What joins a convolution's launch, what attention does not store, and what a growing cache does not cost.

use cltensor::nn::KvCache;
use cltensor::{Attention, Conv, Device, Pairs, Pool, Result, Tensor, value_and_grad};

use super::{
    assert_near, evaluated, launches, memory_needed, normal, numbers, on_each_device, on_each_device_however_slow,
};
use crate::common::programs_built;

/// With the channels last in memory, as a convolution gives them.
fn images([count, channels, height, width]: [usize; 4], seed: u64, device: &Device) -> Result<Tensor> {
    normal(&[count, height, width, channels], seed, device)?.permute([0, 3, 1, 2])
}

#[test]
fn a_convolution_with_its_bias_norm_residual_and_activation_is_one_launch_and_stores_only_its_result() {
    on_each_device(|device| {
        // Groups put their columns side by side, and depthwise has a kernel of its own.
        for groups in [1, 2, 8] {
            let x = images([2, 8, 12, 12], 1, device)?;
            let weight = normal(&[8, 8 / groups, 2, 2], 2, device)?;
            let [bias, mean, variance, scale, shift] =
                [3, 4, 5, 6, 7].map(|seed| evaluated(normal(&[8, 1, 1], seed, device)?.abs()));
            let bias = bias?.flatten();
            let mean = mean?;
            let variance = variance?;
            let scale = scale?;
            let shift = shift?;
            let convolved = || x.conv2d(&weight, Some(&bias), Conv::default().same().groups(groups));
            let block = || {
                let y = ((convolved()? - &mean) / (&variance + 1e-5).sqrt() * &scale + &shift + &x).relu();
                evaluated(y)
            };
            let (y, count) = launches(device, block)?;
            let (_, bytes) = memory_needed(device, block)?;
            assert_eq!(count, 1, "{groups} groups on {device}");
            assert!(bytes <= (x.numel() * 4 * 9 / 8) as u64, "{bytes} bytes");
            let ([product, named], count) = launches(device, || {
                let product = convolved()?;
                let y = (&product - &mean) / (&variance + 1e-5).sqrt() * &scale + &shift;
                let y = &y + &x;
                let y = evaluated(y.relu())?;
                Ok([evaluated(product)?, y])
            })?;
            assert_eq!(count, 1, "{groups} groups with names on {device}");
            assert_eq!(numbers(&named), numbers(&y));
            let bare = numbers(&convolved()?);
            assert_near(&product, 1e-5, |at| bare[at]);

            let [plain, x, mean, variance, scale, shift] =
                [&convolved()?, &x, &mean, &variance, &scale, &shift].map(numbers);
            assert_near(&y, 1e-4, |at| {
                let channel = at / 144 % 8;
                ((plain[at] - mean[channel]) / (variance[channel] + 1e-5).sqrt() * scale[channel]
                    + shift[channel]
                    + x[at])
                    .max(0.0)
            });
        }
        Ok(())
    });
}

#[test]
fn a_1_x_1_convolution_reads_large_nchw_images_where_they_lie() {
    on_each_device(|device| {
        let (channels, outputs, pixels) = (19, 7, 23 * 25);
        let weight = normal(&[outputs, channels, 1, 1], 2, device)?;
        let bias = normal(&[outputs], 3, device)?;
        // Only a lone image's product takes the activation.
        for (count, expected_launches) in [(1, 1), (3, 2)] {
            let x = normal(&[count, channels + 2, 23, 25], 1, device)?.narrow(1, 1, channels)?;
            let layer = || evaluated(x.conv2d(&weight, Some(&bias), Conv::default())?.relu());
            let (y, launched) = launches(device, layer)?;
            let (_, bytes) = memory_needed(device, layer)?;
            assert_eq!(launched, expected_launches, "{count} images on {device}");
            assert!(bytes < (x.numel() * 4) as u64, "{bytes} bytes");
            let [x, weight, bias] = [&x, &weight, &bias].map(numbers);
            assert_near(&y, 1e-4, |at| {
                let (image, output, pixel) = (at / pixels / outputs, at / pixels % outputs, at % pixels);
                let term = |c: usize| x[(image * channels + c) * pixels + pixel] * weight[output * channels + c];
                (0..channels).map(term).fold(bias[output], |sum, term| sum + term).max(0.0)
            });
        }
        Ok(())
    });
}

#[test]
fn two_convolutions_that_meet_each_take_their_own_norm() {
    on_each_device(|device| {
        let x = images([2, 8, 12, 12], 1, device)?;
        let weight = normal(&[8, 8, 2, 2], 2, device)?;
        let vector = normal(&[8], 3, device)?;
        let variance = evaluated(vector.abs())?;
        let unit = || {
            x.conv2d(&weight, None, Conv::default())?.batch_norm(&vector, &variance, Some(&vector), Some(&vector), 1e-5)
        };
        assert_eq!(launches(device, || evaluated(unit()? + unit()?))?.1, 2);
        Ok(())
    });
}

#[test]
fn the_memory_of_attention_grows_with_the_length_forwards_and_backwards() {
    on_each_device(|device| {
        // A GPU's parts are large, so its memory levels off only at lengths that it alone has time for.
        let shortest = if device.info().kind == cltensor::DeviceKind::Gpu { 8192 } else { 1024 };
        let bytes = |length: usize| -> Result<[u64; 2]> {
            let x = normal(&[1, length, 4], 1, device)?;
            let attend = |x: &Tensor| x.scaled_dot_product_attention(x, x, Attention::default());
            let peak = |work: &dyn Fn() -> Result<()>| {
                device.reset_peak_bytes();
                let before = device.stats().bytes_in_use;
                work().map(|()| device.stats().peak_bytes - before)
            };
            Ok([peak(&|| attend(&x)?.eval())?, peak(&|| value_and_grad(&x, |x| attend(x)?.sum(..)).map(drop))?])
        };
        let short = bytes(shortest)?;
        let long = bytes(4 * shortest)?;
        assert!((0..2).all(|way| long[way] <= 5 * short[way]), "{short:?} and {long:?} on {device}");
        Ok(())
    });
}

#[test]
fn a_growing_cache_compiles_nothing_and_is_written_in_place() {
    on_each_device_however_slow(|device| {
        let counts = || (programs_built(device), device.stats().copies_on_write);
        // One query takes the kernel for a few, and nine the other.
        for (count, steps) in [(1, 300), (9, 40)] {
            let mut cache = KvCache::with_capacity(360);
            let new = normal(&[2, count, 8], 1, device)?;
            let mut before = (None, 0);
            for step in 0..steps {
                let options = Attention::default().causal(cache.len());
                let (keys, values) = cache.append(&new, &new)?;
                let mixed = new.scaled_dot_product_attention(&keys, &values, options)?;
                if step == 0 {
                    before = counts();
                } else if count == 1 && step == steps - 1 {
                    let new = numbers(&new);
                    assert_near(&mixed, 1e-5, |at| new[at]);
                }
            }
            assert_eq!(counts(), before, "{count} on {device}");
        }
        Ok(())
    });
}

#[test]
fn rope_is_one_launch_for_either_kind_of_pair() {
    on_each_device(|device| {
        let x = normal(&[5, 3, 16], 1, device)?.transpose(0, 1)?;
        let cos = normal(&[5, 8], 2, device)?;
        let sin = normal(&[5, 8], 3, device)?;
        for pairs in [Pairs::Halves, Pairs::Neighbours] {
            assert_eq!(launches(device, || evaluated(x.rope(&cos, &sin, pairs)?))?.1, 1);
        }
        Ok(())
    });
}

#[test]
fn one_launch_rotates_keys_and_writes_them_to_a_cache_with_their_values() {
    on_each_device(|device| {
        let x = normal(&[5, 3, 40], 1, device)?;
        let cos = normal(&[5, 1, 20], 2, device)?;
        let sin = normal(&[5, 1, 20], 3, device)?;
        let [exact_x, exact_cos, exact_sin] = [&x, &cos, &sin].map(numbers);
        for pairs in [Pairs::Halves, Pairs::Neighbours] {
            let mut cache = KvCache::default();
            let values = x.transpose(0, 1)?;
            drop(cache.append(&values, &values)?);
            let before = device.stats().launches;
            let (keys, values) = cache.append(&x.rope(&cos, &sin, pairs)?.transpose(0, 1)?, &values)?;
            assert_eq!(device.stats().launches - before, 1);

            let appended = |cached: &Tensor| cached.narrow(1, 5, 5)?.transpose(0, 1)?.to_device(&Device::cpu());
            assert_eq!(numbers(&appended(&values)?), exact_x);
            assert_near(&appended(&keys)?, 1e-6, |at| {
                let feature = at % 40;
                let pair = if pairs == Pairs::Halves { feature % 20 } else { feature / 2 };
                let other = if pairs == Pairs::Halves { (feature + 20) % 40 } else { feature ^ 1 };
                let sign = if other > feature { -1.0 } else { 1.0 };
                let angle = at / 120 * 20 + pair;
                exact_x[at] * exact_cos[angle] + sign * exact_x[at - feature + other] * exact_sin[angle]
            });
        }
        Ok(())
    });
}

#[test]
fn the_gradient_of_a_window_as_large_as_its_image_costs_about_as_much_as_its_result() {
    on_each_device(|device| {
        let x = normal(&[1, 8, 64, 64], 1, device)?;
        let weight = normal(&[4, 8, 64, 64], 2, device)?;
        type Layer<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;
        let layers: [Layer<'_>; 4] = [
            &|x| x.avg_pool2d(Pool::new(64)),
            &|x| x.avg_pool2d(Pool::new([60, 62]).stride(1)),
            &|x| x.conv2d(&weight, None, Conv::default()),
            &|x| x.conv2d(&weight.narrow(2, 0, 3)?, None, Conv::default()),
        ];
        for (number, layer) in layers.into_iter().enumerate() {
            let flops = |work: &dyn Fn() -> Result<()>| {
                let (outcome, profile) = device.profile(work)?;
                let products = profile.rows().into_iter().filter(|row| !row.name.starts_with("map"));
                outcome.map(|()| products.map(|row| row.flops).sum::<u64>())
            };
            let forwards = flops(&|| layer(&x)?.sum(..).map(drop))?;
            let both = flops(&|| value_and_grad(&x, |x| layer(x)?.sum(..)).map(drop))?;
            assert!(forwards > 0 && both <= 6 * forwards, "layer {number} on {device}: {forwards} and {both}");
        }
        Ok(())
    });
}
