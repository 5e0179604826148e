//! Splits a job over every OpenCL device: the gravitational potential at each of many stars, from all of them.
//!
//! `cargo run --release --example devices -- [STARS]`
//!
//! Each device has a thread, which takes the next piece whenever it is free, so a faster device does more.

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use cltensor::{DType, Device, Result, Rng, Tensor, s};

/// The stars in one piece of the job.
const PIECE: usize = 1024;
/// No OpenCL call has a time limit, and a driver may wait for ever for a machine that has gone.
const PATIENCE: Duration = Duration::from_secs(20);

struct Piece {
    start: usize,
    potential: Tensor,
    device: Device,
    began: Instant,
    ended: Instant,
}

/// The potential at each of `places: [3, count]` from `stars: [3, all]`. It is fused, and stores no distances.
fn potential(places: &Tensor, stars: &Tensor) -> Result<Tensor> {
    let square = |axis| places.select(0, axis)?.unsqueeze(1)?.try_sub(stars.select(0, axis)?).map(|gap| gap.square());
    (square(0)? + square(1)? + square(2)? + 0.01).rsqrt().mean(1)
}

/// Does the piece at `start`, and then whichever is `next`, until none is left.
fn work(
    device: &Device,
    stars: &Tensor,
    mut start: usize,
    next: &AtomicUsize,
    done: &Sender<Result<Piece>>,
) -> Result<()> {
    let stars = stars.to_device(device)?;
    let count = stars.size(1)?;
    while start < count {
        let began = Instant::now();
        let places = stars.narrow(1, start, PIECE.min(count - start))?;
        let potential = potential(&places, &stars)?.to_device(&Device::cpu())?;
        let piece = Piece { start, potential, device: device.clone(), began, ended: Instant::now() };
        if done.send(Ok(piece)).is_err() {
            break;
        }
        start = next.fetch_add(PIECE, Ordering::Relaxed);
    }
    Ok(())
}

/// Every piece of the job, in order.
fn share(stars: &Tensor, devices: &[Device]) -> Result<Vec<Piece>, Box<dyn Error>> {
    let next = Arc::new(AtomicUsize::new(devices.len() * PIECE));
    let (done, results) = channel();
    for (index, device) in devices.iter().enumerate() {
        let device = device.clone();
        let stars = stars.clone();
        let next = next.clone();
        let done = done.clone();
        // Not a scoped thread, since a scope would wait for one that is stuck in its driver.
        std::thread::spawn(move || {
            if let Err(error) = work(&device, &stars, index * PIECE, &next, &done) {
                done.send(Err(error)).ok();
            }
        });
    }
    drop(done);
    let mut pieces: Vec<Piece> = Vec::new();
    loop {
        match results.recv_timeout(PATIENCE) {
            Ok(piece) => {
                let piece = piece?;
                if pieces.iter().all(|earlier| earlier.device != piece.device) {
                    println!("{} is at work", piece.device);
                }
                pieces.push(piece);
            }
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => return Err(format!("a device gave no answer in {PATIENCE:?}").into()),
        }
    }
    pieces.sort_by_key(|piece| piece.start);
    Ok(pieces)
}

fn run() -> Result<(), Box<dyn Error>> {
    let count = std::env::args().nth(1).map_or(Some(32 * PIECE), |text| text.parse().ok());
    let count = count.filter(|&count| count > 0).ok_or("STARS is a number above 0")?;
    let devices = Device::all();
    if devices.is_empty() {
        return Err("no OpenCL device opens; the gpuinfo example says why".into());
    }
    let stars = Rng::new(3).normal([3, count], DType::F32, &Device::cpu())?;
    let clock = Instant::now();
    let pieces = share(&stars, &devices)?;

    for device in &devices {
        let own: Vec<_> = pieces.iter().filter(|piece| piece.device == *device).collect();
        if let (Some(first), Some(last)) = (own.first(), own.last()) {
            let from = (first.began - clock).as_secs_f64();
            let to = (last.ended - clock).as_secs_f64();
            println!("{device} did {} pieces, from {from:.2} s to {to:.2} s", own.len());
        }
    }
    let running_at_start_of =
        |piece: &Piece| pieces.iter().filter(|other| (other.began..other.ended).contains(&piece.began)).count();
    let most_at_once = pieces.iter().map(running_at_start_of).max().unwrap_or(0);
    println!("{most_at_once} of {} devices worked at the same time", devices.len());

    let gathered = Tensor::cat(&pieces.iter().map(|piece| &piece.potential).collect::<Vec<_>>(), 0)?;
    // Plain Rust checks a sample of the stars.
    let expected = potential(&stars.slice(s![.., ..;251])?, &stars)?;
    assert!(gathered.slice(s![..;251])?.allclose(&expected, 1e-4, 0.0)?, "the devices disagree with plain Rust");
    println!("the mean potential of {count} stars is {:.4}", -gathered.mean(..)?.item::<f32>()?);
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("devices: {error}");
    ExitCode::FAILURE
}
