//! trainit's own flags and warnings, as torchrun's flags are turned into them one by one.

use crate::cli::values::Given;
use crate::job::Input;

/// The source of a value that the user left out.
pub const DEFAULT: &str = "torchrun's default";

#[derive(Default)]
pub struct Translation {
    pub flags: Vec<Given>,
    pub warnings: Vec<String>,
}

impl Translation {
    /// Gives trainit's option `long` a value whose errors name what the user wrote.
    pub fn pass(&mut self, long: &str, input: &Input) {
        self.flags.push(Given::of(long, &input.name, &input.text));
    }

    pub fn pass_or(&mut self, long: &str, input: Option<&Input>, default: &str) {
        self.pass(long, input.unwrap_or(&Input::new(DEFAULT, default)));
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }
}
