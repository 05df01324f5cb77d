//! Medians, and how they stand against each case's goal.

use std::{fmt, time::Duration};

pub const HEADER: &str = "| Case | Peer | Its time | Tailrace | Result | Goal | Peak memory | Met |\n|---|---|--:|--:|--:|--:|--:|---|";

#[derive(Clone, Copy)]
pub enum Goal {
    /// At least so many times the peer's speed.
    Speed(f64),
    /// At most so many times the peer's time.
    Time(f64),
    Under(Duration),
    /// At least so many changes and so many megabytes a second, of this work.
    Rate {
        least: (f64, f64),
        changes: u64,
        bytes: u64,
    },
    /// Only memory is bounded, and speed is shown.
    Memory,
}

pub struct Comparison {
    case: &'static str,
    peer: &'static str,
    goal: Goal,
    theirs: Vec<Duration>,
    ours: Vec<Duration>,
    peak_bytes: u64,
    megabytes_max: u64,
}

fn median(times: &[Duration]) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted.get(sorted.len() / 2).copied().unwrap_or_default()
}

impl Comparison {
    pub fn new(case: &'static str, peer: &'static str, goal: Goal) -> Self {
        Self { case, peer, goal, theirs: Vec::new(), ours: Vec::new(), peak_bytes: 0, megabytes_max: 128 }
    }

    pub fn within(self, megabytes_max: u64) -> Self {
        Self { megabytes_max, ..self }
    }

    pub fn record(&mut self, theirs: Duration, (ours, peak_bytes): (Duration, u64)) {
        eprintln!("{}: peer {theirs:.2?}, Tailrace {ours:.2?} in {} MB", self.case, peak_bytes / 1_000_000);
        self.theirs.push(theirs);
        self.ours.push(ours);
        self.peak_bytes = self.peak_bytes.max(peak_bytes);
    }

    fn speed(&self) -> f64 {
        median(&self.theirs).div_duration_f64(median(&self.ours))
    }

    fn rate(&self, count: u64) -> f64 {
        count as f64 / median(&self.ours).as_secs_f64()
    }

    pub fn meets_goal(&self) -> bool {
        self.peak_bytes <= self.megabytes_max * 1_000_000
            && match self.goal {
                Goal::Speed(least) => self.speed() >= least,
                Goal::Time(most) => self.speed().recip() <= most,
                Goal::Under(limit) => median(&self.ours) < limit,
                Goal::Rate { least, changes, bytes } => {
                    self.rate(changes) >= least.0 && self.rate(bytes) / 1e6 >= least.1
                }
                Goal::Memory => true,
            }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (theirs, ours, speed) = (median(&self.theirs), median(&self.ours), self.speed());
        let (result, goal) = match self.goal {
            Goal::Speed(least) => (format!("{speed:.2}x its speed"), format!("at least {least}x")),
            Goal::Time(most) => (format!("{:.2}x its time", speed.recip()), format!("at most {most}x")),
            Goal::Under(limit) => (format!("{ours:.2?}"), format!("under {limit:?}")),
            Goal::Rate { least, changes, bytes } => (
                format!("{:.0} changes/s, {:.0} MB/s", self.rate(changes), self.rate(bytes) / 1e6),
                format!("{} and {}", least.0, least.1),
            ),
            Goal::Memory => (format!("{speed:.2}x its speed"), "none".into()),
        };
        let (megabytes, met) = (self.peak_bytes / 1_000_000, if self.meets_goal() { "yes" } else { "NO" });
        let Self { case, peer, .. } = self;
        write!(
            out,
            "| {case} | {peer} | {theirs:.2?} | {ours:.2?} | {result} | {goal} | {megabytes} MB | {met} |"
        )
    }
}
