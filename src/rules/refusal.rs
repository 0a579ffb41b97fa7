//! The body of a refusal: a template with blanks such as `{{wait}}`.

use std::fmt::Write;

use super::problem::quote;

/// It must fit in a header, which is how it reaches nginx.
const MAX_BYTES: usize = 8 << 10;

#[derive(Debug)]
pub struct Refusal {
    content_type: Box<str>,
    syntax: Syntax,
    /// Each with the text before it.
    blanks: Vec<(Box<str>, Blank)>,
    ending: Box<str>,
}

/// What the blanks stand for.
pub struct RefusalValues<'a> {
    pub name: &'a str,
    pub limit: u64,
    /// In seconds. `None` if no wait would help.
    pub wait: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Blank {
    Name,
    Limit,
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Syntax {
    Json,
    Markup,
    Plain,
}

impl Refusal {
    /// `content_type` must have passed [`Refusal::check_content_type`]. An error says what is wrong with the body.
    pub(super) fn new(body: &str, content_type: &str) -> Result<Self, String> {
        if body.len() > MAX_BYTES {
            return Err(format!("the body has {} bytes; the most is {MAX_BYTES}", body.len()));
        }
        let (mut blanks, mut rest) = (Vec::new(), body);
        while let Some((before, after)) = rest.split_once("{{") {
            let (word, after) = after.split_once("}}").ok_or("the body has a {{ that is not closed")?;
            let blank = match &*word.trim().to_ascii_lowercase() {
                "name" => Blank::Name,
                "limit" => Blank::Limit,
                "wait" => Blank::Wait,
                _ => return Err(format!("the body's blank {} is not name, limit or wait", quote(word))),
            };
            blanks.push((before.into(), blank));
            rest = after;
        }
        let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let syntax = match essence.rsplit(['/', '+']).next() {
            Some("json") => Syntax::Json,
            Some("html" | "xml") => Syntax::Markup,
            _ => Syntax::Plain,
        };
        let refusal = Self { content_type: content_type.into(), syntax, blanks, ending: rest.into() };
        if syntax == Syntax::Json {
            for wait in [Some(1), None] {
                serde_json::from_str::<serde::de::IgnoredAny>(&refusal.body(&RefusalValues {
                    name: "x",
                    limit: 1,
                    wait,
                }))
                .map_err(|error| format!("the body is not JSON once it is filled in: {error}"))?;
            }
        }
        Ok(refusal)
    }

    pub(super) fn check_content_type(text: &str) -> Result<(), String> {
        let is_token = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_graphic() && it != b'/');
        let essence = text.split(';').next().and_then(|essence| essence.trim().split_once('/'));
        let is_valid = essence.is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype))
            && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if is_valid {
            Ok(())
        } else {
            Err(format!("content_type: {} is not one such as application/json", quote(text)))
        }
    }

    pub fn content_type(&self) -> &str {
        &self.content_type
    }

    pub fn body(&self, values: &RefusalValues<'_>) -> String {
        let mut body = String::new();
        for (before, blank) in &self.blanks {
            body.push_str(before);
            let _ = match (blank, values.wait) {
                (Blank::Name, _) => body.write_str(&self.syntax.escape(values.name)),
                (Blank::Limit, _) => write!(body, "{}", values.limit),
                (Blank::Wait, Some(seconds)) => write!(body, "{seconds}"),
                (Blank::Wait, None) => body.write_str(if self.syntax == Syntax::Json { "null" } else { "never" }),
            };
        }
        body + &self.ending
    }
}

impl Syntax {
    fn escape(self, text: &str) -> String {
        match self {
            Self::Json => {
                let quoted = serde_json::Value::from(text).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            Self::Markup => ['&', '<', '>', '"', '\'']
                .into_iter()
                .fold(text.to_owned(), |text, special| text.replace(special, &format!("&#{};", u32::from(special)))),
            Self::Plain => text.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_filled_in_is_escaped_for_the_content_type() {
        for (content_type, wait, expected) in [
            ("text/plain", Some(7), r#"["<a & "b">", 5, 7]"#),
            ("text/plain", None, r#"["<a & "b">", 5, never]"#),
            ("Application/Problem+JSON; charset=utf-8", Some(7), r#"["<a & \"b\">", 5, 7]"#),
            ("application/json", None, r#"["<a & \"b\">", 5, null]"#),
            ("text/html", Some(7), r#"["&#60;a &#38; &#34;b&#34;&#62;", 5, 7]"#),
            ("image/svg+xml", Some(7), r#"["&#60;a &#38; &#34;b&#34;&#62;", 5, 7]"#),
        ] {
            let refusal = Refusal::new(r#"["{{name}}", {{ limit }}, {{WAIT}}]"#, content_type).unwrap();
            assert_eq!(refusal.body(&RefusalValues { name: r#"<a & "b">"#, limit: 5, wait }), expected);
        }
    }
}
