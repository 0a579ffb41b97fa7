//! `sluicegate check` and `sluicegate explain`.

use std::{fs, path::Path};

use serde_json::json;
use tempfile::TempDir;

use crate::support::{RULES, Ran, Redis, Server, command, sluicegate};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

async fn run_in(folder: &Path, arguments: &str) -> Ran {
    command(arguments).current_dir(folder).output().await.unwrap().into()
}

/// Runs a command in a folder that holds these files.
async fn run_with(files: &[(&str, &str)], arguments: &str) -> Ran {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    run_in(folder.path(), arguments).await
}

#[tokio::test]
async fn check_passes_good_rules() {
    let ran = run_with(&[("a", RULES)], "check a --strict").await;
    assert_eq!((ran.code, &*ran.stdout), (0, "OK: 3 rules in 1 domain, 0 warnings\n"));
    sluicegate("check /no/such/rules").await.failed_with("cannot read /no/such/rules");
}

#[tokio::test]
async fn check_lists_the_mistakes_of_every_file() {
    let files = [("a", "domain: a\ndescriptors:\n- kye: x\n- {key: y, rate_limit: {unit: day}}"), ("b", "domain: ''")];
    let ran = run_with(&files, "check .").await;
    let expected = "\
./a:3: error: unknown key \"kye\"; did you mean \"key\"?
./a:4: warning: requests_per_unit is missing, so the limit is 0 and refuses every call
./b:1: error: the domain is missing or empty
Not valid: 2 errors, 1 warning
";
    assert_eq!((ran.code, &*ran.stdout), (1, expected));
    let report = run_with(&files, "check . --json").await.json();
    let last = json!({"severity": "error", "file": "./b", "line": 1, "message": "the domain is missing or empty"});
    assert_eq!((&report["valid"], &report["problems"][2]), (&json!(false), &last));
}

#[tokio::test]
async fn check_fails_on_a_warning_only_when_strict() {
    let files = [("a", RULES), ("o", "overlay: [{domain: test, burst: 5}]")];
    assert_eq!(run_with(&files, "check a --overlay o").await.code, 0);
    assert_eq!(run_with(&files, "check a --overlay o --strict").await.code, 1);
    assert_eq!(run_with(&files, "check --overlay o --strict").await.code, 0);
    assert_eq!(run_with(&files, "check --overlay a").await.code, 1);
}

#[tokio::test]
async fn check_names_the_timeout_that_a_leaky_bucket_needs() {
    let rule = |key, unit| {
        format!(
            "- {{key: {key}, rate_limit: {{algorithm: leaky_bucket, requests_per_unit: 10, unit: {unit}, burst: 5}}}}\n"
        )
    };
    let rules = format!("domain: a\ndescriptors:\n{}{}", rule("a", "second"), rule("b", "minute"));
    let ran = run_with(&[("a", &rules)], "check a").await;
    let lines: Vec<_> = ran.stdout.lines().collect();
    assert!(lines[0].starts_with("a:3: warning") && lines[0].contains("Envoy's timeout to 450ms"), "{ran:?}");
    assert!(lines[1].contains("Envoy's timeout and MAX_HOLD to 24s 50ms"), "{ran:?}");
    let told = run_with(&[("a", &rules)], "check a --timeout 1s").await.stdout;
    assert!(told.starts_with("a:3: note") && told.ends_with("1 warning\n"), "{told}");
}

#[tokio::test]
async fn check_takes_several_paths_as_one_set_of_rules() {
    let files = [("a", "domain: a"), ("b", "domain: b"), ("twin", "domain: a")];
    assert_eq!(run_with(&files, "check a b --json").await.json()["domains"], 2);
    assert!(run_with(&files, "check a twin").await.stdout.contains("already defined"));
}

#[tokio::test]
async fn the_committed_schemas_are_current() {
    for format in ["rules", "overlay", "tests"] {
        let (arguments, path) = (format!("check --schema {format}"), format!("docs/schema/{format}.schema.json"));
        let committed = fs::read_to_string(Path::new(ROOT).join(&path)).unwrap();
        assert!(sluicegate(&arguments).await.stdout == committed, "run: sluicegate {arguments} > {path}");
    }
}

#[tokio::test]
async fn explain_shows_the_way_to_the_rule_or_where_it_ends() {
    let explain = async |call| run_in(Path::new(ROOT), &format!("explain --rules deploy/rules {call}")).await;
    let ran = explain("combined path=/login?x,remote_address=2001:db8::1").await;
    assert_eq!((ran.code, ran.stdout.matches("2001:db8::/64").count()), (0, 2), "{ran:?}");
    for line in ["path=/login?x matches path=/login* at deploy/rules/combined.yaml:6", "limit    5 per 10 minutes"] {
        assert!(ran.stdout.contains(line), "{ran:?}");
    }

    let ran = explain("combined user=a plan=Pro,user=a").await;
    assert!(ran.code == 1 && ran.stdout.contains("plan=Pro matches nothing"), "{ran:?}");
    assert!(ran.stdout.contains("nearest  plan=pro at deploy/rules/combined.yaml:"), "{ran:?}");

    let replaced = explain("combined user=a plan=pro,user=a --json").await.json();
    assert_eq!(replaced["descriptors"][0]["counters"], json!([]));
    assert!(replaced["descriptors"][0]["notes"][0].as_str().unwrap().ends_with("plan=pro,user=a replaces it"));
    let lifted = explain("per-ip remote_address=10.0.0.1 remote_address=192.0.2.1").await;
    assert!(lifted.stdout.contains("does not apply: remote_address=10.0.0.1 is exempt"), "{lifted:?}");
}

#[tokio::test]
async fn explain_keeps_values_from_steering_the_terminal_and_refuses_bad_rules() {
    let rules = "domain: a\ndescriptors: [{key: k, value: \"\\e*\", rate_limit: {unit: day, requests_per_unit: 1}}]";
    let ran = run_with(&[("a", rules)], "explain --rules a a k=%1B[2J%FF k=%07").await;
    assert!(ran.code == 1 && !ran.stdout.contains(['\x1b', '\x07']), "{ran:?}");
    run_with(&[("a", "domian: a")], "explain --rules a a k=v").await.failed_with("a:1: error: unknown key");
}

#[tokio::test]
async fn explain_names_the_key_that_a_server_writes() {
    let redis = Redis::start().await;
    let rules = RULES.replace("unit: hour", "unit: year, algorithm: token_bucket");
    let server = Server::with_rules(&rules).redis(&redis).env("CACHE_KEY_PREFIX", "p_").start().await;
    server.client().call("user=a").await;

    let from_file =
        format!("explain test user=a --json --cache-key-prefix p_ --rules {}", server.rules_file().display());
    let explained = sluicegate(from_file).await.json();
    let key = explained["descriptors"][0]["counters"][0]["key"].as_str().unwrap();
    let mut connection =
        ::redis::Client::open(format!("redis://{}", redis.address())).unwrap().get_connection().unwrap();
    assert!(::redis::cmd("EXISTS").arg(key).query::<bool>(&mut connection).unwrap(), "{key}");
}
