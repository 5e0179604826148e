//! A profile as a table.

use std::fmt;
use std::time::Duration;

use super::{Profile, ProfileRow, plural};

/// A longer name pushes its own row out of line, and not the whole table off the screen.
const MAX_NAME_WIDTH: usize = 56;

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows();
        write!(f, "{}: {:.2?} elapsed", self.device, self.elapsed)?;
        if rows.is_empty() {
            return f.write_str("; nothing ran (pending work runs when it is read, or at eval)");
        }
        let groups: Vec<_> = rows.chunk_by(|a, b| a.activity == b.activity).collect();
        let total = |group: &[ProfileRow]| group.iter().map(|row| row.time).sum::<Duration>();
        let totals: Vec<_> =
            groups.iter().map(|rows| format!("{} {:.2?}", plural(rows[0].activity), total(rows))).collect();
        write!(f, "; {}", totals.join(", "))?;

        let width = rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0).min(MAX_NAME_WIDTH);
        let write_line = |f: &mut fmt::Formatter<'_>, [name, calls, time, share, each, bytes, flops]: [&str; 7]| {
            let text = format!("  {name:width$} {calls:>7} {time:>10} {share:>7} {each:>10} {bytes:>8} {flops:>9}");
            write!(f, "\n{}", text.trim_end())
        };
        write_line(f, ["", "calls", "time", "share", "each", "GB/s", "GFLOP/s"])?;
        for group in groups {
            write!(f, "\n{}", plural(group[0].activity))?;
            let group_seconds = total(group).as_secs_f64().max(f64::MIN_POSITIVE);
            for row in group {
                let cells = [
                    row.name.clone(),
                    row.calls.to_string(),
                    format!("{:.2?}", row.time),
                    format!("{:.1}%", 100.0 * row.time.as_secs_f64() / group_seconds),
                    format!("{:.2?}", row.time.div_f64(row.calls as f64)),
                    billions_per_second(row.bytes, row.time),
                    billions_per_second(row.flops, row.time),
                ];
                write_line(f, cells.each_ref().map(String::as_str))?;
            }
        }
        Ok(())
    }
}

fn billions_per_second(count: u64, time: Duration) -> String {
    if count == 0 || time.is_zero() { String::new() } else { format!("{:.1}", count as f64 / time.as_nanos() as f64) }
}
