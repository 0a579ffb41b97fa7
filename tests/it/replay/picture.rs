//! Draws `docs/algorithms.svg` from what `simulate` says.

use std::{env, fs};

use serde_json::Value;

use super::{Desk, user_log, user_rule};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/algorithms.svg");
const ALGORITHMS: [(&str, &str); 4] = [
    ("fixed_window", "Twice the limit at an edge"),
    ("sliding_window", "About the limit in any second"),
    ("token_bucket", "A burst, then the rate"),
    ("leaky_bucket", "Evenly spaced, by waiting"),
];
const SECONDS: u64 = 5;

// In pixels.
const WIDTH: u64 = 920;
const LEFT: u64 = 220;
const PER_SECOND: u64 = 120;
const TOP: u64 = 84;
const LANE: u64 = 62;
const BOTTOM: u64 = TOP + 4 * LANE;

/// It paints its own background, so it is legible on a page whose theme is not the system's.
const STYLE: &str = "
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --rule: #d1d9e0; --passed: #0969da; --refused: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --rule: #3d444d; --passed: #4493f8; --refused: #f0883e }
}
rect { fill: var(--paper) }
text { font: 13px system-ui, sans-serif; fill: var(--faint) }
path { fill: none }
.name { font-size: 15px; font-weight: 600; fill: var(--ink) }
.middle { text-anchor: middle }
.end { text-anchor: end }
.rule { stroke: var(--rule) }
.call { stroke: var(--ink); stroke-width: 1.5 }
.passed { fill: var(--passed) }
.held { stroke: var(--passed) }
.refused { stroke: var(--refused); stroke-width: 1.5 }
";

/// In milliseconds: a burst across the edge of a window, a pause, and then twice the limit for two seconds.
fn calls() -> Vec<u64> {
    (0..12).map(|call| 615 + 70 * call).chain((0..20).map(|call| 2_350 + 100 * call)).collect()
}

fn x(millis: f64) -> f64 {
    LEFT as f64 + (millis * PER_SECOND as f64 / 100.0).round() / 10.0
}

fn text(class: &str, x: u64, y: u64, text: &str) -> String {
    format!(r#"<text class="{class}" x="{x}" y="{y}">{text}</text>"#)
}

fn path(class: &str, steps: String) -> String {
    format!(r#"<path class="{class}" d="{steps}"/>"#)
}

fn passed(x: f64, y: u64) -> String {
    format!(r#"<circle class="passed" cx="{x:.1}" cy="{y}" r="3.6"/>"#)
}

fn refused(x: f64, y: u64) -> String {
    path("refused", format!("M{x:.1} {y}m-2.5-2.5l5 5m0-5l-5 5"))
}

fn frame() -> Vec<String> {
    let mut shapes = vec![text("name", 16, 26, "A limit of 5 a second"), text("name", 16, TOP - 15, "Calls")];
    shapes.extend([passed(604.0, 22), text("key", 614, 26, "passed")]);
    shapes.extend([path("held", "M680 28l20-12".into()), text("key", 706, 26, "held until its turn")]);
    shapes.extend([refused(842.0, 22), text("key", 852, 26, "refused")]);
    for second in 0..=SECONDS {
        let x = LEFT + second * PER_SECOND;
        shapes.extend([
            path("rule", format!("M{x} {}V{BOTTOM}", TOP - 40)),
            text("middle", x, BOTTOM + 20, &format!("{second} s")),
        ]);
    }
    shapes.extend(calls().iter().map(|&call| path("call", format!("M{:.1} {}v14", x(call as f64), TOP - 27))));
    shapes.push(text("end", WIDTH - 16, TOP - 15, &format!("{} sent", calls().len())));
    shapes
}

fn lane(top: u64, (name, gist): (&str, &str), verdicts: &[Value]) -> Vec<String> {
    let (upper, lower) = (top + 17, top + 48);
    let mut shapes = vec![path("rule", format!("M16 {top}H{}", WIDTH - 16))];
    shapes.extend([text("name", 16, top + 27, name), text("gist", 16, top + 46, gist)]);
    for (call, verdict) in calls().into_iter().map(|call| call as f64).zip(verdicts) {
        let (arrival, turn) = (x(call), x(call + verdict["delay_ms"].as_f64().unwrap()));
        if turn > arrival {
            shapes.push(path("held", format!("M{arrival:.1} {}L{turn:.1} {upper}", lower - 6)));
        }
        shapes.push(if verdict["refused"] == true { refused(arrival, lower) } else { passed(turn, upper) });
    }
    let refusals = verdicts.iter().filter(|verdict| verdict["refused"] == true).count();
    shapes.push(text("end", WIDTH - 16, upper + 4, &format!("{} passed", verdicts.len() - refusals)));
    shapes.push(text("end", WIDTH - 16, lower + 4, &format!("{refusals} refused")));
    shapes
}

#[tokio::test]
async fn the_picture_of_the_algorithms_is_current() {
    let mut shapes = frame();
    for (top, algorithm) in (TOP..).step_by(LANE as usize).zip(ALGORITHMS) {
        let rule = user_rule(&format!("algorithm: {}, requests_per_unit: 5, unit: second", algorithm.0));
        let desk = Desk::new().with("rules", rule).with("log", user_log(calls().into_iter().map(|call| (call, "a"))));
        shapes.extend(lane(top, algorithm, &desk.verdicts("--rules rules log -d user --timeout 2s").await));
    }
    let height = BOTTOM + 34;
    let drawn = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\">\n\
         <title>The four algorithms on the same calls</title>\n<style>{STYLE}</style>\n\
         <rect width=\"{WIDTH}\" height=\"{height}\" rx=\"6\"/>\n{}\n</svg>\n",
        shapes.join("\n")
    );
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(FILE, &drawn).unwrap();
    }
    assert!(fs::read_to_string(FILE).unwrap() == drawn, "to draw {FILE} again, run this test with UPDATE_DOCS=1");
}
