//! A run that is saved and loaded goes on bit for bit.

use cltensor::io::{Checkpoint, Safetensors};
use cltensor::optim::{Adam, AdamW, GradScaler, Optimizer, ParamGroup, RmsProp, Sgd};
use cltensor::{DType, Device, Loss, Parameters, Result, Rng, Tensor, nn, value_and_grad};

use crate::training::{assert_close, assert_refused, bits, devices, numbers, vector};

struct Run<O> {
    model: [nn::Linear; 2],
    optimizer: O,
    scaler: GradScaler,
    rng: Rng,
}

impl<O: Optimizer> Run<O> {
    fn new(seed: u64, optimizer: O, dtype: DType, device: &Device) -> Result<Run<O>> {
        let mut rng = Rng::new(seed);
        let model =
            [nn::Linear::new(3, 4, &mut rng, device)?, nn::Linear::new(4, 3, &mut rng, device)?].to_dtype(dtype)?;
        Ok(Run { model, optimizer, scaler: GradScaler::default().growth_interval(3), rng })
    }

    fn train(&mut self, steps: usize) -> Result<()> {
        let Run { model, optimizer, scaler, rng } = self;
        for _ in 0..steps {
            let x = rng.uniform([5, 3], model[0].weight.dtype(), model[0].weight.device())?;
            let (_, gradients) = value_and_grad(model, |[first, second]| {
                let hidden = rng.dropout(&first.forward(&x)?.relu(), 0.25)?;
                Ok(scaler.scale(&second.forward(&hidden)?.mse_loss(&x, Loss::default())?))
            })?;
            scaler.unscale(gradients)?.iter().try_for_each(|gradients| optimizer.step(model, gradients))?;
            optimizer.set_learning_rate(optimizer.learning_rate() * 0.9);
        }
        Ok(())
    }

    fn saved(&self) -> Result<Checkpoint> {
        let saved =
            Checkpoint::default().with_part("model", self.model.state_dict()?).with_part("rng", self.rng.state()?);
        Ok(saved.with_part("optimizer", self.optimizer.state()).with_part("scaler", self.scaler.state()))
    }

    fn load(&mut self, saved: &Checkpoint) -> Result<()> {
        self.model.load_state_dict(saved.part("model")?)?;
        self.optimizer.load_state(saved.part("optimizer")?)?;
        self.scaler.load_state(saved.part("scaler")?)?;
        self.rng.load_state(saved.part("rng")?)
    }
}

fn check(optimizer: impl Optimizer + Clone, dtype: DType, device: &Device) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [mut whole, mut resumed] = [1, 2].map(|seed| Run::new(seed, optimizer.clone(), dtype, device).unwrap());
    whole.train(7)?;
    let halfway = bits(&whole.model);
    whole.saved()?.write(folder.path().join("run"))?;
    resumed.load(&Checkpoint::read(folder.path().join("run"))?)?;
    [&mut whole, &mut resumed].into_iter().try_for_each(|run| run.train(7))?;
    assert_ne!(bits(&whole.model), halfway);
    assert_eq!(bits(&(resumed.model, resumed.optimizer.state())), bits(&(whole.model, whole.optimizer.state())));
    assert_eq!((resumed.scaler, resumed.rng), (whole.scaler, whole.rng));
    Ok(())
}

#[test]
fn a_resumed_run_goes_on_bit_for_bit() -> Result<()> {
    for dtype in [DType::F32, DType::F64, DType::BF16, DType::F16] {
        check(Sgd::new(0.1), dtype, &Device::cpu())?;
        check(Sgd::new(0.1).momentum(0.9).dampening(0.5), dtype, &Device::cpu())?;
        check(Adam::new(0.1).amsgrad(true), dtype, &Device::cpu())?;
        check(RmsProp::new(0.01).momentum(0.5).centered(true), dtype, &Device::cpu())?;
    }
    devices().iter().try_for_each(|device| check(AdamW::new(0.1), DType::F16, device))
}

/// The file must never be written again: it stands for those that users have.
#[test]
fn a_checkpoint_of_version_1_still_resumes() -> Result<()> {
    let [mut whole, mut resumed] =
        [1, 2].map(|seed| Run::new(seed, AdamW::new(0.01), DType::F16, &Device::cpu()).unwrap());
    whole.train(7)?;
    let saved = Checkpoint::read("tests/training/checkpoint-1.safetensors")?;
    resumed.load(&saved)?;
    assert_eq!(saved.note("step")?, "7");
    [&mut whole, &mut resumed].into_iter().try_for_each(|run| run.train(7))?;
    assert_eq!((resumed.scaler, resumed.rng), (whole.scaler, whole.rng));
    let [resumed, whole] = [resumed.optimizer, whole.optimizer].map(|optimizer| optimizer.state());
    assert!(resumed.keys().eq(whole.keys()));
    resumed.iter().for_each(|(name, got)| assert_close(got, &whole[name], 1e-3, name));
    Ok(())
}

#[test]
fn notes_and_names_stay_text() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let odd = "a \"b\",\n\\ é";
    let saved = Checkpoint::default().with_note(odd, odd).with_part(odd, vector(&[1.0]).state_dict()?);
    saved.clone().with_part("empty", Default::default()).write(folder.path().join("run"))?;
    let read = Checkpoint::read(folder.path().join("run"))?;
    assert_eq!((read.note(odd)?, bits(&read.part(odd)?), read.part("empty")?.len()), (odd, bits(&saved.part(odd)?), 0));
    assert_refused(read.part("model"), &["no part \"model\""]);
    assert_refused(saved.with_part("a.b", Default::default()).write(folder.path().join("run")), &["dot"]);
    Ok(())
}

#[test]
fn a_state_of_another_kind_or_version_is_refused() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let x = vector(&[1.0]);
    let path = folder.path().join("run");
    x.save_safetensors(&path)?;
    assert_refused(Checkpoint::read(&path), &["no checkpoint", "load_safetensors"]);
    Safetensors::write(&path, [("model.x", &x)], [("cltensor.checkpoint", "2")])?;
    assert_refused(Checkpoint::read(&path), &["version \"2\"", "upgrade"]);
    Safetensors::write(&path, [("model.x", &x)], [("cltensor.checkpoint", "1")])?;
    assert_refused(Checkpoint::read(&path), &["\"model.x\"", "no part"]);

    let mut adam = Adam::new(0.1);
    let mut sgd = Sgd::new(0.5);
    adam.step(&mut vec![x.clone()], &vec![x])?;
    assert_refused(sgd.load_state(adam.state()), &["another kind", "\"Adam\"", "this is Sgd"]);
    assert_refused(Adam::new(0.1).amsgrad(true).load_state(adam.state()), &["amsgrad 0, not 1"]);
    // Version 1 names neither its kind nor its options, but its tensors may show them.
    let old = Checkpoint::read("tests/training/checkpoint-1.safetensors")?.part("optimizer")?;
    assert_refused(sgd.load_state(old.clone()), &["\"state.0.bias.exp_avg\"", "another kind"]);
    assert_refused(Adam::new(0.1).amsgrad(true).load_state(old), &["lacks", "max_exp_avg_sq"]);
    assert_refused(GradScaler::default().load_state(adam.state()), &["scale_bits"]);
    assert_refused(Rng::new(1).load_state(adam.state()), &["seed"]);
    let mut later = sgd.state();
    later.insert("version".into(), Tensor::from_vec(vec![3u64], [], &Device::cpu())?);
    assert_refused(sgd.load_state(later), &["version 3"]);
    assert_eq!(sgd.learning_rate(), 0.5);
    Ok(())
}

#[test]
fn a_state_with_other_options_is_refused() -> Result<()> {
    fn check<O: Optimizer>(saved: &O, others: impl IntoIterator<Item = (O, &'static str)>) {
        for (mut other, words) in others {
            let before = bits(&other.state());
            assert_refused(other.load_state(saved.state()), &[words, "change them afterwards"]);
            assert_eq!(bits(&other.state()), before);
        }
    }
    let adam = || AdamW::new(0.1);
    let sgd = || Sgd::new(0.1).momentum(0.5);
    let rms = || RmsProp::new(0.1).momentum(0.5);
    check(&adam(), [(adam().betas(0.8, 0.999), "beta1 0.9, not 0.8"), (adam().betas(0.9, 0.5), "beta2")]);
    check(&adam(), [(adam().eps(1.0), "eps"), (adam().weight_decay(0.0), "weight_decay 0.01, not 0")]);
    check(&sgd(), [(sgd().momentum(0.9), "momentum"), (sgd().dampening(0.1), "dampening")]);
    check(&sgd(), [(sgd().nesterov(true), "nesterov")]);
    check(&rms(), [(rms().alpha(0.5), "alpha"), (rms().eps(1.0), "eps"), (rms().momentum(0.9), "momentum")]);
    check(&rms(), [(rms().centered(true), "centered")]);
    assert_refused(Adam::new(0.1).weight_decay(0.01).load_state(adam().state()), &["\"AdamW\"", "this is Adam"]);
    let patient = GradScaler::default().growth_interval(5000);
    assert_refused(GradScaler::default().load_state(patient.state()), &["growth_interval 5000, not 2000"]);
    Ok(())
}

#[test]
fn a_state_with_other_groups_is_refused_at_the_next_step() -> Result<()> {
    let plain = || Sgd::new(1.0).weight_decay(0.5);
    let slower = |scale| ParamGroup::new(|name, _| name == "1").lr_scale(scale);
    let mut model = vec![vector(&[1.0]), vector(&[1.0])];
    let mut saved = plain().group(slower(0.5));
    let gradients = vec![vector(&[0.0]); 2];
    saved.step(&mut model, &gradients)?;
    let loaded = |mut optimizer: Sgd| optimizer.load_state(saved.state()).map(|()| optimizer);
    assert_refused(loaded(plain())?.step(&mut model, &gradients), &["\"1\" with lr_scale 0.5", "gives it 1 and 0.5"]);
    let spared = plain().group(slower(0.5)).decay_if(|name, _| name != "0");
    assert_refused(loaded(spared)?.step(&mut model, &gradients), &["\"0\"", "weight_decay 0.5", "1 and 0;"]);
    loaded(plain().group(slower(0.5)))?.step(&mut model, &gradients)?;
    // What is set after loading is meant.
    loaded(plain())?.group(slower(0.0)).step(&mut model, &gradients)?;
    assert_eq!([&model[0], &model[1]].map(numbers), [[0.125], [0.5625]]);
    Ok(())
}
