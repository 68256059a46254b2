//! The kinds of value that options take.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::command;
pub use super::spec::Given;
use crate::base::error::Result;
use crate::base::signal::Signal;
use crate::base::{limits, text};
use crate::job::{Fact, Input};

impl Given {
    pub fn input(&self) -> Input {
        Input::new(&self.name, text::unquote(text::trim(&self.value.to_string_lossy())))
    }

    /// Whether an option with an optional value was only switched on.
    pub fn is_switch(&self) -> bool {
        self.value.is_empty() || (self.is_variable && text::boolean(&self.input().text).is_some())
    }

    /// For an option whose optional value is `json` or `text`.
    pub fn asks_for_json(&self) -> Result<bool> {
        Ok(!self.is_switch() && self.choice()? == "json")
    }

    pub fn items(&self) -> Vec<String> {
        text::items(&self.input().text).map(str::to_owned).collect()
    }

    pub fn choice(&self) -> Result<&'static str> {
        self.choice_for(&self.input().text)
    }

    pub fn choices(&self) -> Result<Vec<&'static str>> {
        match self.items().as_slice() {
            [] => Ok(vec![self.choice()?]),
            items => items.iter().map(|item| self.choice_for(item)).collect(),
        }
    }

    /// The one of `values` that stands where the chosen word does among the option's choices.
    pub fn pick<T: Copy, const N: usize>(&self, values: [T; N]) -> Result<T> {
        let chosen = self.choice()?;
        let index = (self.spec.choices)().iter().position(|choice| *choice == chosen);
        Ok(values[index.unwrap_or(0)])
    }

    fn choice_for(&self, typed: &str) -> Result<&'static str> {
        let choices = (self.spec.choices)();
        let with_dashes = typed.replace('_', "-");
        if let Some(choice) = choices.iter().find(|it| it.eq_ignore_ascii_case(&with_dashes)) {
            return Ok(choice);
        }
        let cure = match text::near_miss(typed, choices.iter().copied()) {
            Some(near) => format!("did you mean {near}?"),
            None => format!("choose from {}", choices.join(", ")),
        };
        Err(self.input().fault(format!("{} is not a choice", text::quoted(typed)), cure))
    }

    /// The path is made absolute, because trainit and set-up scripts change directory.
    pub fn absolute_path(&self) -> PathBuf {
        let path = match self.value.to_str() {
            Some(_) if self.is_variable => PathBuf::from(self.input().text),
            _ => PathBuf::from(&self.value),
        };
        std::path::absolute(&path).unwrap_or(path)
    }

    pub fn directory(&self) -> Result<PathBuf> {
        let path = self.absolute_path();
        if path.is_dir() {
            Ok(path)
        } else {
            Err(self.input().fault("not a directory", "check the path"))
        }
    }

    pub fn duration(&self) -> Result<Duration> {
        let input = self.input();
        let time = duration(&input.text).ok_or_else(|| {
            input.fault("not a duration", "give one like 90, 500ms, 30s, 5m or 1h30m")
        })?;
        if time > limits::DURATION {
            return Err(input.fault("over the limit of a year", "give a shorter time"));
        }
        Ok(time)
    }

    /// A duration that zero switches off.
    pub fn timeout(&self) -> Result<Option<Duration>> {
        let time = self.duration()?;
        Ok(if time.is_zero() { None } else { Some(time) })
    }

    pub fn signal(&self, name: &str) -> Result<Signal> {
        Signal::parse(name).ok_or_else(|| {
            self.input().fault(
                format!("{} is not a signal", text::quoted(name)),
                "give a name such as TERM, or a number from 1 to 64",
            )
        })
    }

    pub fn rewrite(&self) -> Result<(Signal, Option<Signal>)> {
        let input = self.input();
        let Some((from, to)) = input.text.split_once(':') else {
            return Err(input.fault("no colon", "give FROM:TO, as in TERM:USR1"));
        };
        let from = self.signal(from)?;
        if [Signal::KILL, Signal::STOP, Signal::CHLD].contains(&from) {
            return Err(input.fault(format!("{from} is never forwarded"), "rewrite another signal"));
        }
        let to = if to.trim() == "0" { None } else { Some(self.signal(to)?) };
        Ok((from, to))
    }

    /// A JSON list, or words as a shell would split them, without expanding anything.
    pub fn command(&self) -> Result<Vec<OsString>> {
        command::words(self)
    }
}

/// `N`, or torchrun's `MIN:MAX` if the two are equal.
pub fn fixed_node_count(input: &Input) -> Result<Fact<usize>> {
    input.fixed_node_count()?.ok_or_else(|| {
        input.fault(
            "trainit runs jobs of a fixed size",
            "give one number, or for an elastic job run PyTorch's own launcher: trainit python -m \
             torch.distributed.run ...",
        )
    })
}

/// `90`, `1.5s`, `500ms`, `1h30m` or `2 days`.
///
/// humantime knows the units. The numbers are read here, since it refuses `.5s` and `0.001h`, and
/// takes `1 30s` for 130 seconds.
pub fn duration(text: &str) -> Option<Duration> {
    let mut text = text.trim().to_ascii_lowercase();
    if !text.contains(char::is_alphabetic) {
        text.push('s');
    }
    if text.starts_with(char::is_alphabetic) {
        return None;
    }
    let numbers = text.split(char::is_alphabetic).filter(|number| !number.is_empty());
    let units: Vec<_> =
        text.split(|c: char| !c.is_alphabetic()).filter(|unit| !unit.is_empty()).collect();
    let mut seconds = 0.0;
    for (index, number) in numbers.map(str::trim).enumerate() {
        if number.starts_with(['-', '+']) {
            return None;
        }
        let number: f64 = number.parse().ok()?;
        let unit = humantime::parse_duration(&format!("1{}", units.get(index)?)).ok()?;
        seconds += number * unit.as_secs_f64();
    }
    let milliseconds = (seconds * 1000.0).round() as u64;
    Some(Duration::from_millis(milliseconds))
}
