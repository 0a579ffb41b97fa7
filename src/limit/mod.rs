//! What a limit is: the vocabulary that rules, the limiter and the stores share.

mod algorithm;
mod penalty;
mod percent;
mod window;

use std::{fmt, sync::Arc};

pub use algorithm::Algorithm;
pub use penalty::Penalty;
pub use percent::Percent;
pub use window::{Bounds, Micros, SECOND, Unit, Window, Zone};

/// Lua counts in doubles, which are exact up to here. Costs and times are capped at it.
pub const MAX_EXACT: u64 = 1 << 53;
/// The largest rate or burst, so that a capped cost fits none.
pub const MAX_LIMIT: u64 = MAX_EXACT - 1;

/// The most places of an `in_flight` limit, and the most open reservations of a counter.
pub const MAX_HOLDERS: u64 = 1_000_000;
pub const DEFAULT_TIMEOUT: Micros = 600 * SECOND;
pub const MAX_TIMEOUT: Micros = 86_400 * SECOND;

/// Comes between the identity and the rate in the key of an override's own bucket. Part of the stored format.
pub const OVERRIDE_SUFFIX: &str = "+override";

/// A length of time as rules spell it, in its largest whole unit: `45d`, `90m`.
pub fn time_text(time: Micros) -> String {
    let units = [(86_400 * SECOND, "d"), (3_600 * SECOND, "h"), (60 * SECOND, "m"), (SECOND, "s"), (1_000, "ms")];
    let (length, unit) = units.into_iter().find(|(length, _)| time.is_multiple_of(*length)).unwrap_or((1, "us"));
    format!("{}{unit}", time / length)
}

/// A word from a fixed list, as rule files and settings spell it.
pub trait Keyword: Copy + PartialEq + 'static {
    const WORDS: &'static [(&'static str, Self)];

    fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, value)| *value == self).expect("every value has a word").0
    }

    /// Reads a word in any letter case.
    fn from_word(word: &str) -> Option<Self> {
        Self::WORDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(word.trim())).map(|(_, value)| *value)
    }
}

/// Whether a refused call still spends a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    Always,
    IfAllowed,
}

impl Keyword for Charge {
    const WORDS: &'static [(&'static str, Self)] = &[("always", Self::Always), ("if_allowed", Self::IfAllowed)];
}

/// What a counter answers when its store does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FailurePolicy {
    #[default]
    Error,
    Allow,
    Deny,
    Local,
}

impl Keyword for FailurePolicy {
    const WORDS: &'static [(&'static str, Self)] =
        &[("error", Self::Error), ("allow", Self::Allow), ("deny", Self::Deny), ("local", Self::Local)];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub algorithm: Algorithm,
    /// `requests_per_unit`: how many a window admits, or a bucket regains in one. At most [`MAX_LIMIT`].
    /// For `in_flight` it is `max`, and the window means nothing.
    pub rate: u64,
    pub window: Window,
    /// A bucket's size, if it is not `rate`. At most [`MAX_LIMIT`].
    pub burst: Option<u64>,
    /// `None` leaves the choice to the kind of call.
    pub charge: Option<Charge>,
    /// `None` leaves the choice to `STORE_FAILURE`.
    pub on_store_failure: Option<FailurePolicy>,
    pub lease: bool,
    /// What a call that states no cost holds until its closing call. 0 if the limit takes no reservations.
    pub reserve: u64,
    /// How long a place or a reservation waits for its closing call.
    pub timeout: Micros,
    /// Multiplies each cost, and `reserve`. At least 1.
    pub weight: u64,
    /// The keys of the entries that name the counter, if not all do.
    pub count_by: Option<Arc<[Box<str>]>>,
    /// How far all replicas together may exceed the limit, so that calls need not wait for the store.
    pub tolerance: Percent,
    /// For how long after its end a fixed window's count stays readable.
    pub retain: Option<Micros>,
    /// The key of the entry whose date the windows start from.
    pub window_from: Option<Arc<str>>,
    pub penalty: Option<Arc<Penalty>>,
    /// The shares of a window at which a counter is reported, in rising order.
    pub notify_at: Option<Arc<[Percent]>>,
    /// Shown to the caller, and what other rules' `replaces` refer to.
    pub name: Option<Arc<str>>,
}

impl Limit {
    /// A fixed window with no options.
    pub fn new(rate: u64, window: Window) -> Self {
        Self {
            algorithm: Algorithm::default(),
            rate,
            window,
            burst: None,
            charge: None,
            on_store_failure: None,
            lease: false,
            reserve: 0,
            timeout: DEFAULT_TIMEOUT,
            weight: 1,
            count_by: None,
            tolerance: Percent::default(),
            retain: None,
            window_from: None,
            penalty: None,
            notify_at: None,
            name: None,
        }
    }

    /// The window's unit, for a limit that has one.
    pub fn unit(&self) -> Option<Unit> {
        (self.algorithm != Algorithm::InFlight).then(|| self.window.unit())
    }

    /// Whether a passing call holds something of it, and so gets a ticket.
    pub fn holds(&self) -> bool {
        self.reserve > 0 || self.algorithm == Algorithm::InFlight
    }

    /// The most that can be spent at once.
    pub fn capacity(&self) -> u64 {
        match self.burst {
            Some(burst) if self.algorithm.is_bucket() && self.rate > 0 => burst,
            _ => self.rate,
        }
    }

    /// The rate and capacity: what a reload can change while the counter stays.
    pub fn size(&self) -> (u64, u64) {
        (self.rate, self.capacity())
    }

    /// Appends what tells this limit's counter from the others of its descriptor, such as `f10m` or
    /// `s1d@Asia/Shanghai`. The size is left out, so that changing it keeps what was used. Part of the stored format.
    pub fn write_identity(&self, out: &mut Vec<u8>) {
        out.push(self.algorithm.letter());
        if self.algorithm != Algorithm::InFlight {
            self.window.write_identity(self.algorithm.is_bucket(), out);
        }
    }

    /// Two limits with one identity would share a counter.
    pub fn identity(&self) -> Vec<u8> {
        let mut identity = Vec::new();
        self.write_identity(&mut identity);
        identity
    }

    /// A limit of some size with this identity.
    pub fn from_identity(identity: &[u8], rate: u64) -> Option<Self> {
        let (letter, window) =
            str::from_utf8(identity).ok()?.split(OVERRIDE_SUFFIX).next()?.as_bytes().split_first()?;
        let (algorithm, window) = (Algorithm::from_letter(*letter)?, str::from_utf8(window).ok()?);
        let window = match algorithm {
            Algorithm::InFlight => window.is_empty().then(|| Unit::Minute.into())?,
            _ => Window::from_identity(window)?,
        };
        Some(Self { algorithm, ..Self::new(rate, window) })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.algorithm == Algorithm::InFlight {
            return write!(f, "{} in flight", self.rate);
        }
        write!(f, "{} per {}, {}", self.rate, self.window, self.algorithm.word())?;
        if self.algorithm.is_bucket() {
            write!(f, ", burst {}", self.capacity())?;
        }
        Ok(())
    }
}
