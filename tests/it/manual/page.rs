//! As much of Markdown as the manual uses.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

static BLOCK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?ms)^( *)```(\w*)\n(.*?)^ *```$").unwrap());

pub struct Page {
    /// The path from the repository's root.
    pub name: String,
    text: String,
}

impl Page {
    pub fn read(name: &str) -> Self {
        let text = fs::read_to_string(Path::new(ROOT).join(name)).unwrap_or_else(|error| panic!("{name}: {error}"));
        Self { name: name.to_owned(), text }
    }

    pub fn all() -> Vec<Self> {
        let names = ["", "docs/"].into_iter().flat_map(|folder| {
            let files = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
            files.map(move |file| format!("{folder}{}", file.unwrap().file_name().display()))
        });
        names.filter(|name| name.ends_with(".md")).map(|name| Self::read(&name)).collect()
    }

    pub fn path(&self) -> PathBuf {
        Path::new(ROOT).join(&self.name)
    }

    /// The part under a second-level heading.
    pub fn section(&self, heading: &str) -> Self {
        let text = self.text.split("\n## ").find(|section| section.lines().next() == Some(heading));
        Self { name: self.name.clone(), text: text.unwrap_or_else(|| panic!("no section {heading:?}")).to_owned() }
    }

    /// The fenced blocks in one language.
    pub fn blocks(&self, language: &str) -> Vec<String> {
        let blocks = BLOCK.captures_iter(&self.text).map(|found| found.extract().1);
        let unindent = |[indent, _, code]: [&str; 3]| {
            code.split_inclusive('\n').map(|line| line.strip_prefix(indent).unwrap_or(line)).collect()
        };
        blocks.filter(|[_, its, _]| *its == language).map(unindent).collect()
    }

    /// The targets of links and images.
    pub fn links(&self) -> Vec<String> {
        let link = Regex::new(r#"`[^`\n]*`|\]\(([^)\s]+)|\b(?:src|srcset|href)="([^"]+)""#).unwrap();
        let prose = BLOCK.replace_all(&self.text, "");
        link.captures_iter(&prose)
            .filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str().to_owned()))
            .collect()
    }

    /// The headings, as GitHub spells them in a link.
    pub fn anchors(&self) -> Vec<String> {
        let prose = BLOCK.replace_all(&self.text, "");
        let headings = prose.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_matches(['#', ' ']));
        let dropped = |c: char| !c.is_alphanumeric() && !"-_".contains(c);
        headings.map(|heading| heading.to_lowercase().replace(' ', "-").replace(dropped, "")).collect()
    }
}
