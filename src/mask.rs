//! Keeps credentials out of logs, traces, metric names and the admin port.
//!
//! Wherever an entry's value is shown, it goes through this module first. A secret is replaced by its
//! [`Fingerprint`]. Matching and the store's keys use the value itself, unless a rule calls it `sensitive`.

use std::{borrow::Cow, collections::BTreeSet, fmt, sync::LazyLock};

use parking_lot::RwLock;
use percent_encoding::percent_decode;
use regex::bytes::Regex;
use sha2::{Digest, Sha256};

use crate::call::{Descriptor, Entry, TICKET_KEY};

/// How every mask starts, but for the separator: a metric's name has `_` in the place of `:`.
pub const MARK: &str = "sha256";

/// The store's keys have a longer value only as the hash of `=` and the value.
pub const LONGEST_STORED: usize = 128;

/// A wildcard or a regex with this many letters and digits in a row may spell out a credential.
const SHORTEST_CREDENTIAL: usize = 12;

/// The keys that any rule has called `sensitive`. They are kept for the whole process, and not with the rules, because a
/// value is as secret in a call that fails, matches nothing or names the wrong domain, or in what was counted before a
/// reload.
static SENSITIVE: RwLock<BTreeSet<Vec<u8>>> = RwLock::new(BTreeSet::new());

/// Masks this key's values from now on.
pub fn mark_sensitive(key: &str) {
    if !is_sensitive(key.as_bytes()) {
        SENSITIVE.write().insert(key.into());
    }
}

fn is_sensitive(key: &[u8]) -> bool {
    SENSITIVE.read().contains(key)
}

/// A regex for the end of a usual name for a credential.
fn credential_name() -> String {
    let alone = "authori[sz]ation|auth|bearer|token|jwt|secret|credentials?|pass(word|wd|phrase)|cookies?|session";
    let keys = "(api|app|access|auth|client|consumer|licen[cs]e|private|secret|session|subscription)[-_. ]?key";
    format!("({alone}|{keys}|session[-_. ]?id|{TICKET_KEY})([-_. ]?(header|value))?")
}

/// Envoy's `:path` has the query too. There a credential has some more names. A rule's `?token=*` holds none.
fn has_credential_in_query(value: &[u8]) -> bool {
    static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
        let name = format!("[^&=]*({}|signature)|key|sig", credential_name());
        Regex::new(&format!(r"(?i-u)[?&;]({name})\]?=[^&]*[a-z0-9]")).expect("it is valid")
    });
    memchr::memchr(b'?', value).is_some_and(|start| PARAMETER.is_match(&Cow::from(percent_decode(&value[start..]))))
}

/// Whether the key is sensitive or a usual name for a credential, or the value is that of an `Authorization` header or
/// has a credential in its query. A mask is no secret, so to mask twice is to mask once.
pub fn is_secret(key: &[u8], value: &[u8]) -> bool {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("(?i-u){}$", credential_name())).expect("it is valid"));
    let has_scheme =
        |scheme: &str| value.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme.as_bytes()));
    !value.is_empty()
        && Fingerprint::parse(value).is_none()
        && stored_hash(value).is_none()
        && (has_scheme("Bearer ")
            || has_scheme("Basic ")
            || NAME.is_match(key)
            || is_sensitive(key)
            || has_credential_in_query(value))
}

/// An entry's value as it may be shown.
pub fn value<'v>(key: &[u8], value: &'v [u8]) -> Cow<'v, [u8]> {
    if is_secret(key, value) { Fingerprint::of(value).to_string().into_bytes().into() } else { value.into() }
}

/// As [`value`], for a rule's exact value.
pub fn text<'v>(key: &str, value: &'v str) -> Cow<'v, str> {
    match is_secret(key.as_bytes(), value.as_bytes()) {
        true => Fingerprint::of(value.as_bytes()).to_string().into(),
        false => value.into(),
    }
}

/// As [`text`], for a wildcard or a regex. One such as `Bearer *` or `sk_test_*` gives nothing away, and stays,
/// unless its key is sensitive.
pub fn pattern<'p>(key: &str, pattern: &'p str) -> Cow<'p, str> {
    let mut words = pattern.split(|c: char| !(c.is_ascii_alphanumeric() || "-_+/=".contains(c)));
    let may_tell = is_sensitive(key.as_bytes()) || words.any(|word| word.len() >= SHORTEST_CREDENTIAL);
    if may_tell { text(key, pattern) } else { pattern.into() }
}

pub fn entry(entry: &Entry) -> Entry {
    match value(&entry.key, &entry.value) {
        Cow::Borrowed(_) => entry.clone(),
        Cow::Owned(mask) => Entry { key: entry.key.clone(), value: mask.into() },
    }
}

/// A descriptor as it may be shown.
pub fn descriptor(descriptor: &Descriptor) -> Descriptor {
    Descriptor { entries: descriptor.entries.iter().map(entry).collect(), ..*descriptor }
}

/// The first 64 bits of a value's SHA-256.
pub fn digest(value: &[u8]) -> u64 {
    Fingerprint::of_digest(&Sha256::digest(value).into()).of_value
}

/// Stands for a secret: `sha256:` and the first 16 hex digits of its SHA-256.
///
/// That alone could not lead to the counter of a long value, such as a JWT, so for one of those a `-` follows, and the
/// first 16 digits of the hash in the store's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    of_value: u64,
    in_store: Option<u64>,
}

impl Fingerprint {
    pub fn of(value: &[u8]) -> Self {
        let in_store = (value.len() > LONGEST_STORED).then(|| digest(&[b"=", value].concat()));
        Self { of_value: digest(value), in_store }
    }

    /// From a value's whole SHA-256, which does not tell the second half of a long value's mask.
    pub fn of_digest(digest: &[u8; 32]) -> Self {
        Self { of_value: u64::from_be_bytes(*digest.first_chunk().expect("a hash has 32 bytes")), in_store: None }
    }

    /// Reads a mask as any output spells it.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let digits = str::from_utf8(text).ok()?.strip_prefix(MARK)?.strip_prefix([':', '_'])?;
        Some(match digits.split_once('-') {
            Some((first, second)) => Self { of_value: hex(first)?, in_store: Some(hex(second)?) },
            None => Self { of_value: hex(digits)?, in_store: None },
        })
    }

    pub fn is_of(&self, value: &[u8]) -> bool {
        self.of_value == Self::of(value).of_value
    }

    /// Whether a store's key that has this hash, in hex, in the place of a value is the secret's.
    pub fn is_stored_as(&self, hash: &[u8]) -> bool {
        let start = hash.get(..16).and_then(|digits| hex(str::from_utf8(digits).ok()?));
        start == Some(self.in_keys())
    }

    /// The start of the hash that a store's key has in the secret's place.
    pub fn in_keys(&self) -> u64 {
        self.in_store.unwrap_or(self.of_value)
    }
}

/// Reads the `#hash` that a list of counters shows for a value, as far as [`Fingerprint::in_keys`] goes.
pub fn stored_hash(text: &[u8]) -> Option<u64> {
    let digits = text.strip_prefix(b"#").filter(|it| it.len() == 40 && it.iter().all(u8::is_ascii_hexdigit))?;
    hex(str::from_utf8(&digits[..16]).ok()?)
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16)
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MARK}:{:016x}", self.of_value)?;
        self.in_store.map_or(Ok(()), |in_store| write!(f, "-{in_store:016x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_names_and_schemes_are_secret_and_their_neighbours_are_not() {
        let secret = "authorization Proxy-Authorization api_key X-API-Key apiKey x-goog-api-key token access_token \
            X-Auth-Token PASSWORD cookie client_secret jwt JSESSIONID Ocp-Apim-Subscription-Key auth_header";
        for key in secret.split(' ') {
            assert!(is_secret(key.as_bytes(), b"x") && !is_secret(key.as_bytes(), b""), "{key}");
        }
        for key in "user tokens token_type generic_key key api_key_id author authority remote_address".split(' ') {
            assert!(!is_secret(key.as_bytes(), b"Bearers"), "{key}");
            assert!(["Bearer x", "bearer x", "BASIC x"].iter().all(|it| is_secret(key.as_bytes(), it.as_bytes())));
        }
    }

    #[test]
    fn a_path_is_secret_if_its_query_has_a_credential() {
        let secret = "/a?api_key=k1 /a?b=1&Access-Token=k1&c https://h/a?key=k1 /a?X-Amz-Signature=k1 /?sig=%2Bk1 \
            /a?auth[token]=k1 /a?user%5Bpassword%5D=k1 /a?b=1;api%5Fkey=k1 /a?next=%2Fb%3Ftoken%3Dk1";
        assert_eq!(secret.split(' ').find(|path| !is_secret(b"path", path.as_bytes())), None);
        let open = "/token=1 /a&token=1 /token?a=1 /a?token= /a?token=*&b=1 /a?tokens=1 /a?sort_key=b /a?b=token=1";
        assert_eq!(open.split(' ').find(|path| is_secret(b"path", path.as_bytes())), None);
    }

    #[test]
    fn a_mask_is_the_start_of_what_sha256sum_prints() {
        assert_eq!(text("token", "test"), "sha256:9f86d081884c7d65");
        let long = text("token", &"x".repeat(129)).into_owned();
        let fingerprint = Fingerprint::parse(long.replace(':', "_").as_bytes()).unwrap();
        assert!(fingerprint.is_of(&[b'x'; 129]) && !fingerprint.is_of(&[b'x'; 130]));
        assert!(fingerprint.is_stored_as(b"96c44a33f368b7fe4ef39c96adef1b68422fd0e6"));
        assert_eq!(Fingerprint::parse(format!("sha256:{:064x}", 1).as_bytes()), None);
    }

    #[test]
    fn a_pattern_is_masked_only_if_it_could_hold_a_credential() {
        for open in ["Bearer *", "sk_test_*", "(?i)basic .+"] {
            assert_eq!(pattern("authorization", open), open);
        }
        for closed in ["*4eC39HqLyjWDarjt", "4eC39HqLyjWDarjt|other"] {
            assert!(pattern("api_key", closed).starts_with(MARK) && pattern("path", closed) == closed);
        }
    }
}
