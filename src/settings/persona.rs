//! The name that the program was started under, which chooses a few defaults.

#[derive(Clone, Copy, PartialEq)]
pub enum Persona {
    Sluicegate,
    /// In the place of envoyproxy/ratelimit.
    Ratelimit,
}

impl Persona {
    pub fn of_this_process() -> Self {
        let program = std::env::args_os().next().unwrap_or_default();
        if std::path::Path::new(&program).ends_with("ratelimit") { Self::Ratelimit } else { Self::Sluicegate }
    }
}
