//! Trains a small GPT from nothing on a text file, character by character, and then lets it write.
//!
//! `cargo run --release --example train_gpt -- FILE`. It saves a checkpoint and a picture of the loss as it goes. Run it
//! again, and it goes on from there as if it had never stopped.

mod model;
mod options;
mod show;
mod text;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use cltensor::io::Checkpoint;
use cltensor::optim::{AdamW, GradScaler, Optimizer, Schedule, clip_grad_norm};
use cltensor::{DType, Device, Parameters, Result, Rng, Tensor, value_and_grad};
use model::{Gpt, Sizes};
use options::Options;
use text::Text;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const CHECKPOINT: &str = "checkpoint.safetensors";
const BETWEEN_SAVES: Duration = Duration::from_secs(30);

/// All that changes as it trains.
struct Run {
    model: Gpt,
    optimizer: AdamW,
    /// Loss scaling, which only f16 needs.
    scaler: Option<GradScaler>,
    rng: Rng,
    losses: Vec<f32>,
}

impl Run {
    fn step(&mut self, sequences: &Tensor, rate: f64) -> Result<()> {
        let mut loss = f32::NAN;
        let (_, gradients) = value_and_grad(&self.model, |model| {
            let unscaled = model.loss(sequences)?;
            loss = unscaled.item()?;
            Ok(self.scaler.as_ref().map_or(unscaled.clone(), |scaler| scaler.scale(&unscaled)))
        })?;
        let gradients = match &mut self.scaler {
            Some(scaler) => scaler.unscale(gradients)?,
            None => Some(gradients),
        };
        if let Some(mut gradients) = gradients {
            let _norm = clip_grad_norm(&mut gradients, 1.0)?;
            self.optimizer.set_learning_rate(rate);
            self.optimizer.step(&mut self.model, &gradients)?;
        }
        self.losses.push(loss);
        Ok(())
    }

    fn save(&self, notes: &Checkpoint, folder: &Path) -> Outcome<()> {
        let losses = Tensor::from_slice(&self.losses, [self.losses.len()], &Device::cpu())?;
        let mut checkpoint = notes
            .clone()
            .with_part("model", self.model.state_dict()?)
            .with_part("rng", self.rng.state()?)
            .with_part("optimizer", self.optimizer.state())
            .with_part("log", [("losses".into(), losses)].into());
        if let Some(scaler) = &self.scaler {
            checkpoint = checkpoint.with_part("scaler", scaler.state());
        }
        checkpoint.write(folder.join(CHECKPOINT))?;
        let picture = folder.join("loss.svg");
        std::fs::write(&picture, show::chart(&self.losses))
            .map_err(|error| format!("{}: {error}", picture.display()))?;
        Ok(())
    }

    fn load(&mut self, saved: &Checkpoint) -> Outcome<()> {
        self.model.load_state_dict(saved.part("model")?)?;
        self.optimizer.load_state(saved.part("optimizer")?)?;
        self.rng.load_state(saved.part("rng")?)?;
        self.losses = saved.part("log")?.get("losses").ok_or("the checkpoint has no losses")?.to_vec()?;
        if let Some(scaler) = &mut self.scaler {
            scaler.load_state(saved.part("scaler")?)?;
        }
        Ok(())
    }

    /// Prints what the model adds to the start of the text.
    fn sample(&mut self, text: &Text, context: usize, length: usize, device: &Device) -> Outcome<()> {
        let mut window = text.tokens[..context].to_vec();
        let mut out = std::io::stdout();
        for _ in 0..length {
            let logits = self.model.forward(&Tensor::from_slice(&window, [1, context], device)?)?.select(1, -1)?;
            let probabilities = (logits.to_dtype(DType::F32)? / 0.8).softmax(-1)?;
            let token = self.rng.multinomial(&probabilities, 1, true)?.item::<u32>()?;
            window.remove(0);
            window.push(token);
            let letter = text.alphabet[token as usize];
            // Other control characters would command the terminal.
            let is_printable = !letter.is_control() || letter == '\n' || letter == '\t';
            write!(out, "{}", if is_printable { letter } else { char::REPLACEMENT_CHARACTER })?;
            out.flush()?;
        }
        Ok(writeln!(out)?)
    }
}

fn train() -> Outcome<()> {
    let mut options = Options::parse()?;
    let text = Text::read(&options.text)?;
    let folder = Path::new(options.get("out")).to_owned();
    let path = folder.join(CHECKPOINT);
    let saved = path.exists().then(|| Checkpoint::read(&path)).transpose()?;
    if let Some(saved) = &saved {
        if saved.note("text")? != text.fingerprint().to_string() {
            return Err(
                format!("{} is a run on another text; for a new run, give another --out", path.display()).into()
            );
        }
        options.recall(saved)?;
    }
    let sizes = Sizes {
        vocabulary: text.alphabet.len(),
        context: options.count("context", 1)?,
        width: options.count("width", 1)?,
        heads: options.count("heads", 1)?,
        layers: options.count("layers", 1)?,
    };
    let steps = options.count("steps", 1)?;
    let batch = options.count("batch", 1)?;
    let context = sizes.context;
    let rate = options.rate()?;
    let dtype = options.dtype()?;
    let stop = if options.get("stop").is_empty() { steps } else { options.count("stop", 1)?.min(steps) };
    let seed = options.count("seed", 0)?;
    let sample = options.count("sample", 0)?;
    if !sizes.width.is_multiple_of(sizes.heads) {
        return Err(format!("{} heads do not divide a width of {}", sizes.heads, sizes.width).into());
    }
    if text.tokens.len() <= context {
        return Err(
            format!("the text has {} characters, and needs more than --context, {context}", text.tokens.len()).into()
        );
    }
    std::fs::create_dir_all(&folder).map_err(|error| format!("cannot make {}: {error}", folder.display()))?;

    let device = Device::best()?;
    let mut rng = Rng::new(seed as u64);
    let mut run = Run {
        model: Gpt::new(sizes, &mut rng, &device)?.to_dtype(dtype)?,
        optimizer: AdamW::new(rate).betas(0.9, 0.99).weight_decay(0.1).decay_if(|_, tensor| tensor.ndim() > 1),
        scaler: (dtype == DType::F16).then(GradScaler::default),
        rng,
        losses: Vec::new(),
    };
    eprintln!("{} parameters and {} characters, on {device}", run.model.parameter_count(), text.tokens.len());
    if let Some(saved) = saved {
        run.load(&saved)?;
        eprintln!("going on after step {}, from {}", run.losses.len(), path.display());
    }
    let mut notes = Checkpoint::default().with_note("text", text.fingerprint());
    for (name, value) in options.remembered() {
        notes = notes.with_note(name, value);
    }

    let schedule = Schedule::cosine(rate, rate / 10.0, steps).warm_up((steps / 20).min(100));
    let first = run.losses.len();
    let mut last_save = Instant::now();
    let mut seconds_each = 0.0;
    if first < stop {
        eprintln!("the first step on a device builds its kernels, which takes a while");
    }
    for step in first..stop {
        let sequences = text.sequences(batch, context + 1, &mut run.rng, &device)?;
        let started = Instant::now();
        run.step(&sequences, schedule.at(step))?;
        if !run.losses[step].is_finite() {
            return Err(format!("the loss is {} at step {}; try a lower --rate", run.losses[step], step + 1).into());
        }
        // A moving average of up to 50 steps. It forgets the first two, which build kernels.
        let averaged = (step - first).saturating_sub(1).clamp(1, 50);
        seconds_each += (started.elapsed().as_secs_f64() - seconds_each) / averaged as f64;
        show::progress(&run.losses, steps, seconds_each, batch * context);
        if last_save.elapsed() > BETWEEN_SAVES || step + 1 == stop {
            run.save(&notes, &folder)?;
            last_save = Instant::now();
        }
    }
    eprintln!("\nthe loss is {:.3}; {} has the checkpoint and loss.svg\n", show::recent(&run.losses), folder.display());
    run.sample(&text, context, sample, &device)
}

fn main() -> ExitCode {
    let Err(error) = train() else { return ExitCode::SUCCESS };
    eprintln!("train_gpt: {error}");
    ExitCode::FAILURE
}
