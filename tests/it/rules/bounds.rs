//! Input past a stated limit is refused, and large input within the limits works.

use std::fmt::Write;

use sluicegate::rules::{Rules, files};

use super::{assert_one_problem, file, find, load};

fn repeated(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|n| line(n) + "\n").collect()
}

#[test]
fn nesting_is_bounded() {
    let nested =
        |depth| file(&format!("- {}{{key: a}}{}", "{key: a, descriptors: [".repeat(depth), "]}".repeat(depth)));
    assert!(Rules::from_yaml(&nested(31)).is_ok());
    assert_one_problem(&nested(32), "descriptors are nested more than 32 deep");
    assert_one_problem(&nested(100), "nested too deeply");
    assert_one_problem(&"[\n".repeat(1_000_000), "nested too deeply");
    assert_one_problem(&file("- &a {key: a, descriptors: [*a]}"), "an alias contains itself");
}

#[test]
fn aliases_cannot_blow_a_file_up() {
    let mut text = "domain: d\na0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for n in 1..12 {
        writeln!(text, "a{n}: &a{n} [{}]", vec![format!("*a{}", n - 1); 9].join(", ")).unwrap();
    }
    assert_one_problem(&text, "the file expands to more than");
    let chain = repeated(1_000, |n| format!("a{}: &a{} [*a{n}]", n + 1, n + 1));
    assert_one_problem(&format!("a0: &a0 x\n{chain}"), "nested too deeply");
    let text = format!("domain: &a {}\nname: [{}]", "x".repeat(100_000), vec!["*a"; 1_000].join(", "));
    assert_one_problem(&text, "the file expands to more than");
}

#[test]
fn regexes_and_limits_are_bounded() {
    assert_one_problem(&file("- {key: a, regex: '((a{100}){100}){100}'}"), "exceeds the size limit");
    assert_one_problem(&file(&format!("- {{key: a, regex: {}}}", "a".repeat(5_000))), "the most is 4096");
    assert_one_problem(&file(&repeated(2_005, |n| format!("- {{key: k{n}, regex: a}}"))), "more than 2000 regexes");
    let limits = repeated(17, |n| format!("  - {{unit: day, unit_multiplier: {}, requests_per_unit: 1}}", n + 1));
    assert_one_problem(&file(&format!("- key: a\n  rate_limits:\n{limits}")), "there are 17 limits; the most is 16");
}

#[test]
fn size_is_bounded() {
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 34).unwrap();
    let problems = files::load(&[huge.path()], None, false).unwrap_err();
    assert!(problems.to_string().contains("more than 32 MiB"), "{problems}");
    assert_one_problem(&"-\n".repeat(2_000_001), "more than 2000000 values");
}

#[test]
fn a_flood_of_mistakes_is_counted_and_not_listed() {
    let problems = Rules::from_yaml(&file(&"- {key: ''}\n".repeat(1_500))).unwrap_err();
    assert_eq!((problems.list.len(), problems.unlisted), (1_000, 500));
}

#[test]
fn thousands_of_siblings_each_keep_their_own_values() {
    let rules = load(&repeated(2_000, |n| {
        let (high, low) = (n / 250, n % 250);
        let selectors = [format!("value: u{n}"), format!("value: '*/{n}/*'"), format!("cidr: 10.{high}.{low}.0/24")];
        selectors.map(|selector| format!("- {{key: a, {selector}, exempt: true}}")).join("\n")
    }));
    for n in 0..2_000 {
        let values = [format!("u{n}"), format!("x/1999/{n}/"), format!("10.{}.{}.7", n / 250, n % 250)];
        let ids = values.map(|value| find(&rules, &format!("a={value}")).unwrap().rule.id);
        assert_eq!(ids, [3 * n, 3 * n + 1, 3 * n + 2]);
    }
}
