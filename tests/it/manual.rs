//! The README and the pages in `docs/`: their examples work, and their links lead somewhere.

pub mod page;
mod plans;
mod recipes;

use std::process::Command;

use page::Page;
use regex::{NoExpand, Regex};
use sluicegate::rules::Builder;

use crate::support::{Server, eventually, output_of, tool};

#[test]
fn every_rule_example_loads() {
    let top_level = Regex::new(r"(?m)^(domain|descriptors|overlay):").unwrap();
    let (mut loaded, mut problems) = (0, Vec::new());
    for page in Page::all() {
        for example in page.blocks("yaml") {
            let mut builder = Builder::new(false);
            match top_level.find(&example).map(|key| key.as_str()) {
                Some("overlay:") => builder.add_overlay(&page.name, &example),
                // Its list is not among the pages. The recipe's own test loads it.
                Some(_) if example.contains("cidr_file:") => continue,
                Some(_) => builder.add_yaml(&page.name, &example),
                None => continue,
            }
            loaded += 1;
            problems.extend(builder.finish().err().map(|problem| format!("{problem}\nin\n{example}")));
        }
    }
    assert!(loaded > 0 && problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn every_relative_link_resolves() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links().into_iter().filter(|link| !link.contains(':')) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let path = if file.is_empty() { page.path() } else { page.path().with_file_name(file) };
            let has_anchor = || Page::read(path.to_str().unwrap()).anchors().iter().any(|it| it == anchor);
            if !path.exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let links = Page::read("README.md").links();
    for page in Page::all().into_iter().filter(|page| page.name.starts_with("docs/")) {
        assert!(links.contains(&page.name), "{}", page.name);
    }
}

#[tokio::test]
async fn the_readmes_first_commands_end_in_a_refusal() {
    let commands = Page::read("README.md").blocks("sh");
    let mut lines = commands.iter().flat_map(|block| block.lines());
    let args = lines.find_map(|line| line.strip_prefix("cargo run --release -- ")).unwrap();
    let args: Vec<_> = args.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
    let builder = Server::builder();
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy"), builder.folder().join("deploy"))
        .unwrap();
    let server = builder.args(&args).start().await;

    for (program, port, own_port, passed, refused) in
        [("grpcurl", 8081, server.ports.grpc, r#""OK""#, "OVER_LIMIT"), ("curl", 8080, server.ports.http, "200", "429")]
    {
        let program_name = Regex::new(&format!(r"\b{program} ")).unwrap();
        let call = commands.iter().find(|block| program_name.is_match(block)).unwrap();
        let address = format!("localhost:{port}");
        assert!(call.contains(&address), "{call}");
        let call = call.replace(&address, &format!("127.0.0.1:{own_port}"));
        let call = program_name.replace_all(&call, NoExpand(&format!("{:?} ", tool(program)))).into_owned();
        let run = || output_of(Command::new("bash").args(["-e", "-c", &call]).env("no_proxy", "*"));
        assert!(run().contains(passed), "{call}");
        eventually("a refusal", async || run().contains(refused)).await;
    }
}
