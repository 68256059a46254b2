//! The recent rate of a job's steps.

use std::collections::VecDeque;
use std::time::Duration;

/// Older samples are dropped, as long as two remain.
const WINDOW: Duration = Duration::from_secs(60);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
/// A job has no rate once so many steps, and so many seconds, have failed to come.
const MISSED_STEPS: f64 = 5.0;
const MISSED_SECONDS: f64 = 5.0;

/// What is left of `rate` when the last step is `seconds` old.
pub fn after_silence(rate: f64, seconds: f64) -> f64 {
    if seconds > MISSED_SECONDS && seconds * rate > MISSED_STEPS { 0.0 } else { rate }
}

/// Counts of steps, each with the time at which it was reached.
#[derive(Default)]
pub struct StepRate(VecDeque<(Duration, u64)>);

impl StepRate {
    pub fn note(&mut self, time: Duration, steps: u64) {
        let samples = &mut self.0;
        match samples.back() {
            Some((_, last)) if steps < *last => samples.clear(),
            Some((then, last)) if steps == *last || time < *then + SAMPLE_INTERVAL => return,
            _ => {}
        }
        samples.push_back((time, steps));
        while samples.len() > 2 && samples[0].0 + WINDOW < time {
            samples.pop_front();
        }
    }

    pub fn per_second(&self) -> Option<f64> {
        let (began, first) = self.0.front()?;
        let (ended, last) = self.0.back().filter(|(ended, _)| ended > began)?;
        Some((last - first) as f64 / (*ended - *began).as_secs_f64())
    }
}
