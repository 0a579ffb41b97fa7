//! The rule tree: which limits apply to a descriptor.
//!
//! Files (`files`, `yaml`) and control planes both produce the types in `spec`. The one `Builder` checks those,
//! applies the overlay, and makes the immutable `Rules` that calls are matched against.

pub mod address;
mod budget;
mod build;
mod explanation;
pub mod files;
mod network_lists;
mod patterns;
mod problem;
mod refusal;
mod regex;
mod rule;
pub mod spec;
pub mod test_file;
mod text_file;
mod trace;
mod tree;
mod view;
mod wildcard;
mod yaml;

pub use address::parse as parse_address;
pub use budget::{Budget, TooCostly};
pub use build::Builder;
pub use explanation::{CounterView, Explained, Explanation};
pub use problem::{Problem, Problems, Severity, printable};
pub use refusal::{Refusal, RefusalValues};
pub use rule::{Counted, Level, MAX_LIMITS, Match, Rule, Selector};
pub use trace::{Miss, Step, Trace};
pub use tree::{Domain, Rules};
pub use view::{LevelView, LimitView, RuleView};
pub use wildcard::Wildcard;
pub use yaml::yaml_to_json;

/// The rules in force. Empty until rules first load.
pub type Current = arc_swap::ArcSwapOption<Rules>;
