//! Checks that must come before the YAML library sees a text. It buffers a whole document, at about 100 bytes a value,
//! and takes time quadratic in the depth of brackets.

use std::{collections::HashSet, sync::LazyLock};

use regex::Regex;

/// The most values in a file, with aliases expanded.
pub const MAX_VALUES: usize = 2_000_000;
/// The most text in a file, with aliases expanded.
pub const MAX_TEXT: usize = 64 << 20;
/// Far more than any file needs, because brackets inside quotes and comments are counted too.
const MAX_OPEN_BRACKETS: usize = 1_000;

static ANCHOR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r##"^[^#"']*[:-] +&([0-9A-Za-z_-]+)(?: |$)"##).expect("a valid regex"));

/// An error gives the line and the cause.
pub fn check(text: &str) -> Result<(), (u32, String)> {
    let (mut values, mut open, mut anchors) = (0, 0usize, HashSet::new());
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        values += 1;
        let mut previous = b' ';
        for byte in line.bytes() {
            match (previous, byte) {
                (b' ' | b'[' | b'{' | b',' | b':', b'[' | b'{') => (open, values) = (open + 1, values + 1),
                (_, b']' | b'}') => open = open.saturating_sub(1),
                (_, b',') | (b'-' | b'?', b' ') => values += 1,
                _ => {}
            }
            if open > MAX_OPEN_BRACKETS {
                return Err((number, format!("brackets are nested more than {MAX_OPEN_BRACKETS} deep")));
            }
            previous = byte;
        }
        if values > MAX_VALUES {
            return Err((number, format!("the file has more than {MAX_VALUES} values")));
        }
        if line.starts_with("---") {
            anchors.clear();
        }
        // After a name is used again, the library can resolve an alias to a different anchor.
        if let Some(name) = line.contains('&').then(|| ANCHOR.captures(line)?.get(1)).flatten()
            && !anchors.insert(name.as_str())
        {
            return Err((number, format!("the anchor &{:.80} is defined twice; rename one", name.as_str())));
        }
    }
    Ok(())
}
