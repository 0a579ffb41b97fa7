//! A share of an amount, as rules write it: `10%` or `0.5%`.

use std::{fmt, str::FromStr};

const WHOLE: u32 = 1_000_000;

/// From 0% to 100%, in millionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Percent(u32);

impl Percent {
    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// This share of an amount, rounded down.
    pub fn of(self, amount: u64) -> u64 {
        (u128::from(amount) * u128::from(self.0) / u128::from(WHOLE)) as u64
    }

    /// Whether `part` is at least this share of `whole`.
    pub fn is_reached(self, part: u64, whole: u64) -> bool {
        u128::from(part) * u128::from(WHOLE) >= u128::from(whole) * u128::from(self.0)
    }

    /// The least amount of which this share is 1.
    pub fn least_whole(self) -> u64 {
        WHOLE.div_ceil(self.0.max(1)).into()
    }
}

/// A bare number is refused, since `0.5` could be a half or a two-hundredth.
impl FromStr for Percent {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let percent: f64 = text.trim().strip_suffix('%').ok_or(())?.trim().parse().map_err(drop)?;
        (0.0..=100.0).contains(&percent).then(|| Self((percent * f64::from(WHOLE / 100)).round() as u32)).ok_or(())
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / f64::from(WHOLE / 100))
    }
}
