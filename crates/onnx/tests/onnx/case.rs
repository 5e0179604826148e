//! One generated case: a model, its inputs, and the outputs that another implementation gives.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cltensor::{DType, Device, DeviceKind, DeviceOptions, Tensor};
use cltensor_onnx::{Model, Options};
use serde::Deserialize;

pub type Tensors = BTreeMap<String, Tensor>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub runs: usize,
    /// For a model that is not in the case's folder.
    model: Option<PathBuf>,
    /// As in NumPy's `assert_allclose`. Integers must be equal unless `atol` is at least 1.
    rtol: Option<f64>,
    atol: Option<f64>,
    /// The case is known to miss `rtol`. It must still meet this one, and is counted apart.
    pub known_miss: Option<f64>,
    /// In place of those: the most that the norm of the error may be, as a share of the norm of the answer.
    relative_error: Option<f64>,
    /// Loading or running must fail, with a message that has this text.
    pub error: Option<String>,
    /// Operators that the loaded model must have, and must not.
    #[serde(default)]
    has: Vec<String>,
    #[serde(default)]
    lacks: Vec<String>,
    /// The nodes as they are written lose more precision than the case allows.
    #[serde(default)]
    needs_rewrites: bool,
    /// Limits for a run after the first, with the inputs on the host.
    max_launches: Option<u64>,
    max_waits: Option<u64>,
    /// The most that the loaded model may hold on the device.
    max_bytes: Option<u64>,
    /// The same, at any time while it loads.
    max_bytes_loading: Option<u64>,
    /// After `warm_up` with the first run, the others build no program.
    #[serde(default)]
    warms_up_once: bool,
}

pub struct Case {
    pub name: String,
    folder: PathBuf,
    pub settings: Settings,
}

/// How the inputs are given.
#[derive(Debug, Clone, Copy)]
enum Given {
    OnHost,
    OnDevice,
    /// On the device, stored with their axes in the reverse order.
    AsViews,
}

impl Case {
    pub fn read(folder: &Path) -> Case {
        let settings = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
        let name = folder.iter().rev().take(2).fold(PathBuf::new(), |rest, part| Path::new(part).join(rest));
        Case { name: name.display().to_string().trim_end_matches('/').into(), folder: folder.into(), settings }
    }

    pub fn model_path(&self) -> PathBuf {
        self.settings.model.clone().unwrap_or_else(|| self.folder.join("model.onnx"))
    }

    pub fn tensors(&self, kind: &str, run: usize) -> Result<Tensors> {
        Ok(cltensor::io::read_safetensors(self.folder.join(format!("{kind}{run}.safetensors")), &Device::cpu())?)
    }

    /// `device` must have no other user, since its launches are counted.
    pub fn check(&self, device: &Device, thoroughly: bool) -> Result<()> {
        match (self.check_outputs(device, thoroughly), &self.settings.error) {
            (outcome, None) => outcome,
            (Ok(()), Some(expected)) => bail!("it ran, but should fail with {expected:?}"),
            (Err(error), Some(expected)) => {
                let is_ours = error.is::<cltensor_onnx::Error>();
                ensure!(
                    is_ours && format!("{error:#}").contains(expected),
                    "{error:#}, where {expected:?} is expected"
                );
                Ok(())
            }
        }
    }

    fn check_outputs(&self, device: &Device, thoroughly: bool) -> Result<()> {
        let bytes_before = device.stats().bytes_in_use;
        device.reset_peak_bytes();
        let model = Model::open(self.model_path(), device)?;
        let peak = device.stats().peak_bytes.saturating_sub(bytes_before);
        at_most("bytes to load", peak, self.settings.max_bytes_loading)?;
        at_most("bytes", device.stats().bytes_in_use.saturating_sub(bytes_before), self.settings.max_bytes)?;
        let operators = model.operators();
        let has = |name: &String| operators.contains_key(name.as_str());
        let is_as_expected = self.settings.has.iter().all(has) && !self.settings.lacks.iter().any(has);
        ensure!(is_as_expected, "it has the operators {operators:?}");

        self.check_runs(&model, Given::OnDevice)?;
        self.check_counts(&model)?;
        if self.settings.warms_up_once && device.info().kind != DeviceKind::Cpu {
            self.check_warm_up(device)?;
        }
        if thoroughly {
            self.check_runs(&model, Given::OnHost)?;
            self.check_runs(&model, Given::AsViews)?;
        }
        if thoroughly && !self.settings.needs_rewrites {
            let as_written = Model::open_with(self.model_path(), device, &Options::default().rewrites(false))?;
            self.check_runs(&as_written, Given::OnDevice).context("without rewrites")?;
        }
        Ok(())
    }

    fn check_counts(&self, model: &Model) -> Result<()> {
        if self.settings.max_launches.or(self.settings.max_waits).is_none() {
            return Ok(());
        }
        let inputs = self.tensors("inputs", 0)?;
        if self.settings.max_launches.is_some() {
            // Until its program is built, a GEMM's epilogue is a launch of its own.
            model.device().warm_up(|| model.run(inputs.clone()), |_| {})??;
        }
        model.run(inputs.clone())?;
        let before = model.device().stats();
        model.run(inputs)?;
        let after = model.device().stats();
        at_most("launches", after.launches - before.launches, self.settings.max_launches)?;
        at_most("waits", after.waits - before.waits, self.settings.max_waits)
    }

    fn check_warm_up(&self, like: &Device) -> Result<()> {
        // A program that is loaded from the cache folder would not count as built.
        let device = Device::open_with(&like.info().selector, &DeviceOptions::default().no_cache())?;
        let model = Model::open(self.model_path(), &device)?;
        let inputs = self.tensors("inputs", 0)?;
        device.warm_up(|| model.run(inputs), |_| {})??;
        let built = || device.stats().compiles + device.stats().background_compiles;
        let warm = built();
        ensure!(warm > 0, "warming up built nothing");
        self.check_runs(&model, Given::OnHost)?;
        at_most("more programs", built() - warm, Some(0))
    }

    fn check_runs(&self, model: &Model, given: Given) -> Result<()> {
        for run in 0..self.settings.runs {
            let mut inputs = self.tensors("inputs", run)?;
            for input in inputs.values_mut() {
                let reversed: Vec<usize> = (0..input.ndim()).rev().collect();
                *input = match given {
                    Given::OnHost => continue,
                    Given::OnDevice => input.to_device(model.device())?,
                    Given::AsViews => input.permute(&reversed[..])?.to_device(model.device())?.permute(reversed)?,
                };
            }
            let outputs = model.run(inputs).with_context(|| format!("run {run}, {given:?}"))?;
            for (name, expected) in self.tensors("outputs", run)? {
                ensure!(outputs[&name].device() == model.device(), "{name} is not on the model's device");
                self.compare(&outputs[&name], &expected).with_context(|| format!("run {run}, {given:?}, {name}"))?;
            }
        }
        Ok(())
    }

    fn compare(&self, found: &Tensor, expected: &Tensor) -> Result<()> {
        let describe = |tensor: &Tensor| format!("{} {:?}", tensor.dtype(), tensor.shape());
        ensure!(describe(found) == describe(expected), "{} is not {}", describe(found), describe(expected));
        let found = found.to_device(&Device::cpu())?;
        let mut rtol = self.settings.known_miss.or(self.settings.rtol).unwrap_or(1e-4);
        let atol = self.settings.atol.unwrap_or(1e-5);
        if !found.dtype().is_float() && atol < 1.0 {
            ensure!(found.to_bytes()? == expected.to_bytes()?, "{found} is not {expected}");
            return Ok(());
        }
        if found.dtype() == DType::BF16 {
            // ONNX's own runner allows the same: two units in the last place.
            rtol = rtol.max(1.0 / 64.0);
        }

        let found = found.to_dtype(DType::F64)?.to_vec::<f64>()?;
        let expected = expected.to_dtype(DType::F64)?.to_vec::<f64>()?;
        if let Some(limit) = self.settings.relative_error {
            let squared_error: f64 = found.iter().zip(&expected).map(|(x, y)| (x - y).powi(2)).sum();
            let error = (squared_error / expected.iter().map(|y| y * y).sum::<f64>().max(f64::MIN_POSITIVE)).sqrt();
            ensure!(error <= limit, "the relative error is {error:e}, and the limit {limit:e}");
            return Ok(());
        }
        for (index, (&x, &y)) in found.iter().zip(&expected).enumerate() {
            let is_close =
                x == y || (x.is_nan() && y.is_nan()) || (y.is_finite() && (x - y).abs() <= atol + rtol * y.abs());
            ensure!(is_close, "element {index} is {x}, and not {y}");
        }
        Ok(())
    }
}

fn at_most(what: &str, count: u64, limit: Option<u64>) -> Result<()> {
    ensure!(limit.is_none_or(|limit| count <= limit), "it takes {count} {what}, and the limit is {}", limit.unwrap());
    Ok(())
}
