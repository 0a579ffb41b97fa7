//! How long a counter goes on refusing once it has refused.

use std::fmt;

use super::{Micros, time_text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Penalty {
    /// The first one's length.
    pub first: Micros,
    /// Each further one is this many times as long as the one before. At least 1.
    pub factor: f64,
    /// None is longer, and a caller who has had none for this long starts again from the first.
    pub max: Micros,
}

impl Penalty {
    /// The length of the penalty that follows one of this length, or of 0 if there was none.
    pub fn after(&self, last: Micros) -> Micros {
        ((last as f64 * self.factor) as Micros).clamp(self.first, self.max)
    }
}

impl fmt::Display for Penalty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "penalty {}", time_text(self.first))?;
        if self.factor > 1.0 {
            write!(f, " times {} up to {}", self.factor, time_text(self.max))?;
        }
        Ok(())
    }
}
