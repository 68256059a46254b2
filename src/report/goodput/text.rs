//! The account as one bar, with a line for each restart.

use super::{Goodput, Part, Times};
use crate::base::text;

const BAR_WIDTH: usize = 50;
const CAUSE_BYTES: usize = 100;

/// Plain ASCII, which every log viewer shows.
fn symbol(part: Part) -> char {
    match part {
        Part::Training => '#',
        Part::Lost => 'x',
        Part::Stalled => '!',
        Part::Starting => '>',
        Part::Stopping => '<',
        Part::Waiting => '.',
    }
}

impl Goodput {
    pub fn lines(&self) -> Vec<String> {
        let bound = if self.is_upper_bound { "at most " } else { "" };
        let wall = text::duration(self.wall_seconds.duration());
        let legend = list(&self.seconds, |part| format!("{} {}", symbol(part), part.name()));
        let mut lines = vec![
            format!(
                "goodput {bound}{:.1}% of {wall}  [{}]",
                self.ratio * 100.0,
                bar(&self.seconds)
            ),
            format!("  {legend}"),
        ];
        if self.is_upper_bound {
            let caveat = "  an upper bound: no save was seen, so training that a restart threw \
                          away counts as kept; give --checkpoints";
            lines.push(caveat.to_owned());
        }
        if self.earlier_restarts > 0 {
            lines.push(format!("  restarts 1 to {} are not listed", self.earlier_restarts));
        }
        for (place, restart) in self.restarts.iter().enumerate() {
            lines.push(format!(
                "  restart {} cost {} ({}): {}",
                self.earlier_restarts.saturating_add(place as u64 + 1),
                text::duration(restart.cost_seconds.duration()),
                list(&restart.seconds, |part| part.name().to_owned()),
                text::shorten(&restart.cause, CAUSE_BYTES)
            ));
        }
        lines
    }
}

/// Each part ends where the running total does, so rounding never changes the bar's width.
fn bar(times: &Times) -> String {
    let total = times.total().seconds();
    let mut bar = String::new();
    let mut so_far = 0.0;
    for part in Part::ALL {
        so_far += times[part].seconds();
        let end = (so_far / total * BAR_WIDTH as f64).round() as usize;
        bar.extend(std::iter::repeat_n(symbol(part), end.min(BAR_WIDTH).saturating_sub(bar.len())));
    }
    bar
}

/// The parts that have any time.
fn list(times: &Times, label: fn(Part) -> String) -> String {
    let parts = Part::ALL.into_iter().filter(|part| times[*part].0 > 0);
    let item = |part| format!("{} {}", label(part), text::duration(times[part].duration()));
    parts.map(item).collect::<Vec<_>>().join(", ")
}
