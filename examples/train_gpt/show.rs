//! The progress bar, and the picture of the loss.

use std::fmt::Write;
use std::io::IsTerminal;

/// The edges of the chart's plot, in pixels.
const LEFT: f32 = 60.0;
const RIGHT: f32 = 700.0;
const TOP: f32 = 40.0;
const BOTTOM: f32 = 350.0;

/// The mean of the last few losses.
pub fn recent(losses: &[f32]) -> f32 {
    let last = &losses[losses.len().saturating_sub(20)..];
    last.iter().sum::<f32>() / last.len() as f32
}

/// Redraws one line on a terminal. A log gets a line at each tenth of the way.
pub fn progress(losses: &[f32], steps: usize, seconds_each: f64, tokens_each: usize) {
    let done = losses.len();
    let is_terminal = std::io::stderr().is_terminal();
    if !is_terminal && done * 10 / steps == (done - 1) * 10 / steps {
        return;
    }
    let bar = "#".repeat(done * 24 / steps);
    let left = ((steps - done) as f64 * seconds_each) as u64;
    let loss = recent(losses);
    let speed = tokens_each as f64 / seconds_each;
    let end = if is_terminal { "  \r" } else { "\n" };
    eprint!("[{bar:24}] {done}/{steps}  loss {loss:.3}  {speed:.0} tokens/s  {}:{:02} left{end}", left / 60, left % 60);
}

/// An SVG chart of each step's loss, and of their running mean.
pub fn chart(losses: &[f32]) -> String {
    let highest = losses.iter().copied().filter(|loss| loss.is_finite()).fold(1.0, f32::max);
    let loss_tick = tick(highest);
    let step_tick = tick(losses.len() as f32).max(1.0);
    let x = |step: f32| LEFT + (RIGHT - LEFT) * step / losses.len() as f32;
    let y = |loss: f32| BOTTOM - (BOTTOM - TOP) * loss / ((highest / loss_tick).ceil() * loss_tick);
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 730 400' font-family='sans-serif' font-size='13'>\n\
         <rect width='730' height='400' fill='white'/>\n\
         <text x='60' y='24' font-size='15'>Training loss, in nats for each character</text>\n\
         <text x='380' y='390' text-anchor='middle'>Step</text>\n",
    );
    for loss in (0..=(highest / loss_tick).ceil() as usize).map(|count| count as f32 * loss_tick) {
        let y = y(loss);
        let _ = write!(svg, "<path d='M{LEFT} {y:.1}H{RIGHT}' stroke='#ddd'/>");
        let _ = writeln!(svg, "<text x='52' y='{y:.1}' dy='4' text-anchor='end'>{loss:.1}</text>");
    }
    for step in (0..=losses.len()).step_by(step_tick as usize) {
        let _ = writeln!(svg, "<text x='{:.1}' y='369' text-anchor='middle'>{step}</text>", x(step as f32));
    }
    let lines: [(&str, &dyn Fn(usize) -> f32); 2] =
        [("#b5d0ec", &|step| losses[step - 1]), ("#1c5fa8", &|step| recent(&losses[..step]))];
    for (colour, loss) in lines {
        let shown = (1..=losses.len()).step_by(losses.len() / 2000 + 1).filter(|&step| loss(step).is_finite());
        let points: Vec<_> = shown.map(|step| format!("{:.1},{:.1}", x(step as f32), y(loss(step)))).collect();
        let _ =
            writeln!(svg, "<polyline fill='none' stroke='{colour}' stroke-width='1.5' points='{}'/>", points.join(" "));
    }
    svg + "</svg>\n"
}

/// A round distance between the marks of an axis from 0 to `end`.
fn tick(end: f32) -> f32 {
    let power = 10f32.powf((end / 8.0).log10().floor());
    [1.0, 2.0, 5.0].map(|digit| digit * power).into_iter().find(|tick| end / tick <= 8.0).unwrap_or(10.0 * power)
}
