//! Rules as they are written, before any check. The YAML reader and the JSON Schema are both generated from these
//! types, so the comments on their fields are what an editor shows.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{
    problem::Place,
    yaml::{Node, Read, Reader},
};
use crate::limit::{Algorithm, Charge, FailurePolicy, Keyword, MAX_LIMIT, Percent, Unit};

/// The most descriptors in all domains together.
pub const MAX_TREE_NODES: usize = 500_000;

/// A key's value and where it was written.
#[derive(Clone, Debug)]
pub struct Field<T> {
    pub(super) place: Place,
    /// `None` if the key is absent, null or empty, or if its value could not be read.
    pub(super) value: Option<T>,
    /// The reader has reported this value, so its absence is no further mistake.
    pub(super) unreadable: bool,
}

impl<T> Default for Field<T> {
    fn default() -> Self {
        None.into()
    }
}

impl<T> From<Option<T>> for Field<T> {
    fn from(value: Option<T>) -> Self {
        Self { place: Place::default(), value, unreadable: false }
    }
}

impl<T> Field<T> {
    pub(super) fn is_set(&self) -> bool {
        self.value.is_some()
    }

    /// The key is written, with nothing after it.
    pub(super) fn is_blank(&self) -> bool {
        self.is_missing() && self.place.line > 0
    }

    pub(super) fn is_missing(&self) -> bool {
        self.value.is_none() && !self.unreadable
    }
}

impl Field<bool> {
    pub(super) fn is_on(&self) -> bool {
        self.value == Some(true)
    }
}

/// A field's name as files spell it.
macro_rules! key_name {
    (r#for) => {
        "for"
    };
    ($key:ident) => {
        stringify!($key)
    };
}

pub(super) use key_name;

/// Declares a YAML mapping: its struct, its keys, its reader and its schema.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident, $what:literal, required $required:tt { $($(#[$help:meta])* $key:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, JsonSchema)]
        #[schemars(deny_unknown_fields, extend("required" = $required))]
        pub struct $name {
            #[schemars(skip)]
            pub place: Place,
            $($(#[$help])* pub $key: Field<$type>,)*
        }

        impl $name {
            const SECTION: Section = Section { what: $what, keys: &[$($crate::rules::spec::key_name!($key)),*] };
        }

        impl Read for $name {
            fn read(node: Node<'_>, reader: &mut Reader<'_>) -> Result<Option<Self>, String> {
                let mut section = Self { place: reader.place(node.line), ..Self::default() };
                for (key, value) in node.into_mapping($what)? {
                    match &*key.text {
                        $($crate::rules::spec::key_name!($key) => section.$key = reader.field(&key, value),)*
                        _ => match reader.unknown_key(&key, &Self::SECTION) {
                            $(Some($crate::rules::spec::key_name!($key)) => section.$key.unreadable = true,)*
                            _ => {}
                        },
                    }
                }
                Ok(Some(section))
            }
        }
    };
}

pub(super) use section;

pub(super) struct Section {
    pub what: &'static str,
    pub keys: &'static [&'static str],
}

/// Where a misplaced key may belong, likeliest first.
pub(super) const SECTIONS: [Section; 5] =
    [LimitSpec::SECTION, DescriptorSpec::SECTION, DomainSpec::SECTION, OverlaySpec::SECTION, RefusalSpec::SECTION];

section! {
    /// The rate limits of one domain.
    DomainSpec, "the top level of a rule file", required ["domain"] {
        /// The domain that Envoy's rate limit filter names.
        domain: Text,
        /// A label, as control planes write it. It has no effect.
        name: Text,
        /// What a refused client is sent, unless the rule that refuses has its own.
        refusal: Box<RefusalSpec>,
        /// The rules for a descriptor's first entry.
        descriptors: Vec<DescriptorSpec>,
    }
}

section! {
    /// Matches one entry of a descriptor.
    DescriptorSpec, "a descriptor", required ["key"] {
        /// The entry's key. With no value, cidr or regex, each distinct value has its own counter.
        key: Text,
        /// The entry's value. A * stands for any run of characters.
        value: Text,
        /// Texts, one of which must hold the value. The longest match among siblings wins.
        cidr: Texts,
        /// As cidr, from a file with one network a line, which is reloaded. A relative path starts at this file's folder.
        cidr_file: Text,
        /// A regular expression that must match the whole value.
        regex: Text,
        /// The entry's value is a secret: it is hashed in the store and masked elsewhere. value may be sha256:HEX.
        sensitive: bool,
        /// Counts IPv4 addresses by their network of this many bits.
        ipv4_prefix: Count,
        /// Counts IPv6 addresses by their network of this many bits.
        ipv6_prefix: Count,
        /// The limit of descriptors that end here.
        rate_limit: Box<LimitSpec>,
        /// Several limits, all of which must pass.
        rate_limits: Vec<LimitSpec>,
        /// Lifts every limit of a call that has this descriptor.
        exempt: bool,
        /// Counts as if enforced, but never refuses.
        shadow_mode: bool,
        /// Refuses a call only when all of its quota_mode descriptors are over.
        quota_mode: bool,
        /// All values that match the wildcard, regex or cidr share one counter.
        share_threshold: bool,
        /// Puts every entry's value in this rule's metrics.
        detailed_metric: bool,
        /// Puts this entry's value in the metrics.
        value_to_metric: bool,
        /// What a client is sent when this rule refuses it.
        refusal: Box<RefusalSpec>,
        /// Returned to Envoy as dynamic metadata.
        metadata: serde_json::Map<String, serde_json::Value>,
        /// The rules for the descriptor's next entry.
        descriptors: Vec<DescriptorSpec>,
    }
}

/// Declares the options that both a limit and an item of the overlay take, and so those two sections.
macro_rules! limit_options {
    ($($(#[$help:meta])* $key:ident: $type:ty,)*) => {
        section! {
            /// One limit.
            LimitSpec, "a rate_limit", required [] {
                /// How many a window admits, or a bucket regains, in one unit. 0 refuses everything.
                requests_per_unit: Count,
                /// The length of the window.
                unit: Word<Unit>,
                /// Makes the window this many units long.
                unit_multiplier: Count,
                $($(#[$help])* $key: $type,)*
                /// Always passes, and counts nothing.
                unlimited: bool,
                /// Shown to the caller, and what other limits' replaces refer to.
                name: Text,
                /// Limits that are switched off in a call that matches this one.
                replaces: Vec<ReplacesSpec>,
            }
        }

        section! {
            /// Sets options on every limit of the rules that it chooses.
            PatchSpec, "an item of an overlay", required ["domain"] {
                /// The rules' domain. A * stands for any run of characters.
                domain: Text,
                /// The rules' path, such as path=/login,remote_address. A * stands for any run of characters. The default is *.
                path: Text,
                /// What a client is sent when one of these rules refuses it.
                refusal: Box<RefusalSpec>,
                $($(#[$help])* $key: $type,)*
            }
        }

        impl LimitSpec {
            /// The names of the options that are given.
            pub(super) fn options(&self) -> impl Iterator<Item = &'static str> {
                [$((stringify!($key), self.$key.is_missing())),*].into_iter().filter(|it| !it.1).map(|it| it.0)
            }

            /// Takes over each option that the overlay's item gives.
            pub(super) fn patch(&mut self, patch: &PatchSpec) {
                $(if !patch.$key.is_missing() {
                    self.$key.clone_from(&patch.$key);
                })*
            }
        }
    };
}

// A line here is an option of rule files, of the overlay and of both schemas. `build/options.rs` gives it its effect.
limit_options! {
    /// How calls are counted. The default is fixed_window.
    algorithm: Word<Algorithm>,
    /// A bucket's size. The default is requests_per_unit.
    burst: Count,
    /// The IANA time zone in which a window's days start. The default is UTC.
    time_zone: Text,
    /// The key of an entry that holds a date or a Unix time. Windows of months or years start on its day.
    window_from: Text,
    /// Whether a refused call still spends this counter.
    charge: Word<Charge>,
    /// The answer when the store fails. The default is the STORE_FAILURE setting.
    on_store_failure: Word<FailurePolicy>,
    /// Charges a hot counter in blocks, and answers from them without asking the store.
    lease: bool,
    /// For in_flight: how many calls may hold a place at once. 0 refuses everything.
    max: Count,
    /// What a call that states no cost holds until its closing call reports the real usage.
    reserve: Count,
    /// How long a place or a reservation waits for its closing call. The default is 10m.
    timeout: Time,
    /// Multiplies each cost, and reserve.
    weight: Count,
    /// The keys of the entries that name the counter. Rules with the same keys, algorithm and window share it.
    count_by: Vec<Text>,
    /// Answers without waiting for the store, and admits at most this much more than the limit, such as 10%.
    tolerance: Percent,
    /// Keeps what each ended window has used readable for this long, such as 45d.
    retain: Time,
    /// Once the limit refuses, it goes on refusing that counter for a while.
    penalty: Box<PenaltySpec>,
    /// Logs and counts, once in each window, when a counter reaches each of these shares, such as [80%, 100%].
    notify_at: Vec<Percent>,
}

section! {
    /// How long a limit goes on refusing.
    PenaltySpec, "a penalty", required ["for"] {
        /// The first penalty's length, such as 15m.
        r#for: Time,
        /// Each further penalty is this many times as long as the one before. The default is 1.
        factor: Factor,
        /// The longest penalty, and how long a caller must be clean to start again from the first. The default is 24h.
        max: Time,
    }
}

section! {
    /// The body of a refusal.
    RefusalSpec, "a refusal", required ["body"] {
        /// Its text, in which {{name}}, {{limit}} and {{wait}} stand for the limit's name, its number and the seconds to wait.
        body: Text,
        /// Its type, for which the blanks are escaped. The default is text/plain.
        content_type: Text,
    }
}

section! {
    /// A limit to switch off.
    ReplacesSpec, "an item of replaces", required ["name"] {
        /// The other limit's name.
        name: Text,
    }
}

section! {
    /// Options for rules that come from elsewhere.
    OverlaySpec, "the top level of an overlay", required ["overlay"] {
        /// Applied in order, so a later item wins where two set the same option.
        overlay: Vec<PatchSpec>,
    }
}

/// A scalar as it was typed, never empty: `007` and `1.10` keep their zeros.
#[derive(Clone, Debug)]
pub struct Text(pub(super) Box<str>);

impl From<String> for Field<Text> {
    fn from(text: String) -> Self {
        (!text.is_empty()).then(|| Text(text.into())).into()
    }
}

impl Field<Text> {
    pub(super) fn text(&self) -> Option<&str> {
        self.value.as_ref().map(|text| &*text.0)
    }
}

/// A whole number.
#[derive(Clone, Copy, Debug)]
pub struct Count(pub u64);

/// A length of time in microseconds, written as `15m` or `45d`. It is above 0, and 100 years at most.
#[derive(Clone, Copy, Debug)]
pub struct Time(pub u64);

impl Field<Count> {
    /// The number, if it is given. The error is why it is out of these bounds.
    pub(super) fn within(&self, name: &str, least: u64, most: u64) -> Result<Option<u64>, String> {
        match self.value {
            Some(Count(count)) if !(least..=most).contains(&count) => {
                Err(format!("{name} must be from {least} to {most}"))
            }
            value => Ok(value.map(|Count(count)| count)),
        }
    }
}

/// A number of 1 or more.
#[derive(Clone, Copy, Debug)]
pub struct Factor(pub f64);

/// A keyword, in any letter case.
#[derive(Clone, Copy, Debug)]
pub struct Word<K>(pub K);

impl<K: Copy> Field<Word<K>> {
    pub(super) fn word(&self) -> Option<K> {
        self.value.map(|Word(word)| word)
    }
}

/// One text or a list of them, each with its own place.
#[derive(Clone, Debug)]
pub struct Texts(pub(super) Vec<(Place, Text)>);

macro_rules! schema {
    ($([$($generics:tt)*])? $type:ident $(<$parameter:ident>)?, |$generator:pat_param| $schema:expr) => {
        impl$(<$($generics)*>)? JsonSchema for $type$(<$parameter>)? {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

schema!([T: JsonSchema] Field<T>, |generator| generator.subschema_for::<Option<T>>());
schema!(Text, |_| json_schema!({"type": ["string", "number", "boolean"]}));
schema!(Time, |_| json_schema!({"type": "string", "examples": ["15m", "45d"]}));
schema!(Texts, |_| json_schema!({"type": ["string", "array"], "items": {"type": "string"}}));
schema!(Factor, |_| json_schema!({"type": ["number", "string"], "minimum": 1}));
schema!(Percent, |_| json_schema!({"type": "string", "pattern": "^[0-9.]+ ?%$"}));
schema!(Count, |_| json_schema!({
    "type": ["integer", "string"], "minimum": 0, "maximum": MAX_LIMIT, "pattern": "^[0-9][0-9_]*$"
}));
schema!([K: Keyword] Word<K>, |_| {
    let lower = K::WORDS.iter().map(|(word, _)| word.to_string());
    let upper = K::WORDS.iter().map(|(word, _)| word.to_uppercase());
    json_schema!({"type": "string", "enum": lower.chain(upper).collect::<Vec<_>>()})
});
