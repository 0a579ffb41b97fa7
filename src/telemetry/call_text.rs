//! A call as log lines and spans show it.

use std::fmt::{self, Write};

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::{
    call::{Call, Descriptor},
    limiter::{Answer, Error},
    mask,
};

/// The most bytes of a caller's text in a log line or a span.
const MAX_TEXT: usize = 1_024;

/// The answer's code, or the gRPC status of an error.
pub fn verdict(result: &Result<Answer, Error>) -> &'static str {
    match result {
        Ok(answer) if answer.refused => "OVER_LIMIT",
        Ok(_) => "OK",
        Err(error) => error.status().grpc_name,
    }
}

pub fn domain_text(call: &Call) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');
    clipped(percent_encode(&call.domain, ESCAPED))
}

pub fn descriptor_text(descriptor: &Descriptor) -> String {
    clipped(mask::descriptor(descriptor))
}

pub fn descriptors_text(call: &Call) -> String {
    clipped(fmt::from_fn(|f| {
        let mut separators = std::iter::once("").chain(std::iter::repeat(";"));
        call.descriptors
            .iter()
            .map(mask::descriptor)
            .zip(&mut separators)
            .try_for_each(|(descriptor, gap)| write!(f, "{gap}{descriptor}"))
    }))
}

/// Formats no more than [`MAX_TEXT`] bytes, however long the text is.
fn clipped(text: impl fmt::Display) -> String {
    struct Clip(String);
    impl Write for Clip {
        fn write_str(&mut self, part: &str) -> fmt::Result {
            let fits = part.floor_char_boundary(MAX_TEXT - self.0.len());
            self.0.push_str(&part[..fits]);
            if fits == part.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut clip = Clip(String::new());
    if write!(clip, "{text}").is_err() {
        clip.0.push_str("...");
    }
    clip.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut() {
        assert_eq!(clipped("short"), "short");
        assert_eq!(clipped("é".repeat(MAX_TEXT)), "é".repeat(MAX_TEXT / 2) + "...");
    }
}
