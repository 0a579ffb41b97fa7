use std::{fmt::Write, path::Path, time::Duration};

use clap::{Args as _, FromArgMatches};

use super::*;
use crate::{
    address::Address,
    store::redis::{Login, Password, Topology},
};

/// Reads flags alone, whatever the environment of the tests holds.
fn resolve_as(persona: Persona, flags: &str) -> anyhow::Result<Settings> {
    let command = Args::augment_args(Command::new("test")).mut_args(|arg| arg.env(None));
    let matches = command.try_get_matches_from(["test", "--rules=r"].into_iter().chain(flags.split_whitespace()))?;
    Args::from_arg_matches(&matches)?.resolve_as(persona)
}

fn resolve(flags: &str) -> Settings {
    resolve_as(Persona::Sluicegate, flags).unwrap()
}

fn problems(flags: &str) -> String {
    resolve_as(Persona::Sluicegate, flags).err().expect("the settings were accepted").to_string()
}

fn spelled(login: &Login) -> (Option<&str>, Option<&str>) {
    let password = login.password.as_ref().map(|password| match password {
        Password::Text(text) => text,
        Password::File(path) => path.to_str().unwrap(),
    });
    (login.username.as_deref(), password)
}

#[test]
fn the_defaults_are_those_of_the_modules() {
    let settings = resolve("");
    let mut server = server::Config::default();
    server.health.store_proven = true;
    assert_eq!(format!("{:?}", settings.server), format!("{server:?}"));
    assert_eq!(format!("{:?}", settings.limiter), format!("{:?}", limiter::Options::default()));
    assert_eq!(format!("{:?}", settings.store), format!("{:?}", store::Config::default()));
    assert_eq!(format!("{:?}", settings.telemetry), format!("{:?}", crate::telemetry::Config::default()));
    assert!(settings.statsd.is_none() && settings.prometheus.is_none() && settings.warnings.is_empty());
    assert_eq!(settings.admin.host, "127.0.0.1");
}

#[test]
fn every_default_is_valid() {
    let specs = SERVER_GROUPS.iter().flat_map(|group| group.specs).filter(|spec| !spec.default.is_empty());
    let flags: Vec<_> = specs.map(|spec| format!("--{}={}", spec.flag(), spec.default)).collect();
    assert!(resolve(&format!("{} --redis-url=a:1", flags.join(" "))).store.redis.is_some());
}

#[test]
fn the_name_ratelimit_changes_three_defaults() {
    let ratelimit = |flags| resolve_as(Persona::Ratelimit, flags);
    assert!(ratelimit("").err().unwrap().to_string().contains("REDIS_URL is not set"));
    let settings = ratelimit("--redis-url a:1").unwrap();
    assert!(settings.limiter.share_reference_counters && settings.statsd.is_some());
    let settings = ratelimit("--redis-url a:1 --use-statsd false --share-reference-counters=0").unwrap();
    assert!(!settings.limiter.share_reference_counters && settings.statsd.is_none());
    assert!(ratelimit("--redis-url a:1 --use-prometheus").unwrap().statsd.is_none());
}

#[test]
fn a_redis_setting_without_an_address_is_not_taken_for_no_redis() {
    for flags in ["--redis-url=", "--redis-type cluster", "--redis-tls", "--redis-auth x", "--backend-type redis"] {
        assert!(problems(flags).contains("REDIS_URL") || problems(flags).contains("--redis-url"), "{flags}");
    }
    assert!(resolve("--redis-tls=false --redis-auth= --redis-pool-size 4").store.redis.is_none());
}

#[test]
fn logins_are_split_and_chosen_as_documented() {
    for (flags, expected) in [
        ("a:1", (None, None)),
        ("a:1 --redis-auth pw", (None, Some("pw"))),
        ("a:1 --redis-auth u:p:w", (Some("u"), Some("p:w"))),
        ("a:1 --redis-auth :p:w", (None, Some("p:w"))),
        ("a:1 --redis-auth p:w --redis-username u", (Some("u"), Some("p:w"))),
        ("a:1 --redis-auth-file /a:b --redis-username u", (Some("u"), Some("/a:b"))),
        ("redis://u:p,w@a", (Some("u"), Some("p,w"))),
        ("redis://u:old@a --redis-auth new", (Some("u"), Some("new"))),
    ] {
        assert_eq!(spelled(&resolve(&format!("--redis-url {flags}")).store.redis.unwrap().login), expected, "{flags}");
    }
}

#[test]
fn sentinels_have_their_own_port_and_login() {
    let flags = "--redis-type SENTINEL --redis-url main,a,b:7 --redis-auth p --redis-sentinel-auth s:q --redis-db 2";
    let redis = resolve(flags).store.redis.unwrap();
    let Topology::Sentinel { primary_name, sentinels, login } = &redis.topology else { panic!("{redis:?}") };
    assert_eq!(sentinels.iter().map(Address::to_string).collect::<Vec<_>>(), ["a:26379", "b:7"]);
    assert_eq!((primary_name.as_str(), redis.database), ("main", 2));
    assert_eq!((spelled(login), spelled(&redis.login)), ((Some("s"), Some("q")), (None, Some("p"))));
}

#[test]
fn the_second_redis_shares_nothing_but_certificates() {
    let store = resolve(
        "--redis-url a:1 --redis-auth p --redis-persecond --redis-persecond-url r.sock \
         --redis-persecond-socket-type unix --redis-persecond-timeout 5ms",
    )
    .store;
    let second = store.per_second_redis.unwrap();
    assert!(matches!(&second.topology, Topology::Single(Address::Unix(path)) if path == Path::new("r.sock")));
    assert_eq!((spelled(&second.login), second.timeout), ((None, None), Duration::from_millis(5)));
    assert_eq!(store.redis.unwrap().timeout, Duration::from_secs(10));
}

#[test]
fn contradictions_are_named() {
    for (flags, expected) in [
        ("--redis-url a:1,b:2", "REDIS_TYPE must be cluster or sentinel"),
        ("--redis-url a:1 --redis-type sentinel", "the primary's name"),
        ("--redis-url redis://a/1 --redis-type cluster", "only database 0"),
        ("--redis-url /r.sock --redis-socket-type tcp", "a socket's path"),
        ("--redis-url a:1 --redis-auth p --redis-auth-file f", "only one of"),
        ("--redis-url a:1 --redis-aws-iam-auth", "REDIS_AUTH_FILE"),
        ("--redis-url a:1 --redis-persecond --redis-persecond-aws-iam-auth", "REDIS_PERSECOND_AUTH_FILE"),
        ("--redis-url a:1 --redis-persecond", "REDIS_PERSECOND_URL"),
        ("--redis-url rediss://a --redis-tls-client-key k", "must be set together"),
        ("--admin-token pässword", "printable ASCII"),
        ("--backend-type memcache", "memcached is not supported"),
        ("--grpc-server-use-tls", "needs GRPC_SERVER_TLS_CERT"),
        ("--use-statsd --use-dog-statsd", "only one of"),
        ("--use-statsd --stats-flush-interval 0", "more than 0"),
        ("--tracing-enabled --otel-exporter-otlp-endpoint collector:4317", "http://"),
    ] {
        assert!(problems(flags).contains(expected), "{flags}: {}", problems(flags));
    }
}

#[test]
fn a_mistake_in_a_feature_that_is_off_is_only_a_warning() {
    let flags = "--redis-url a:1 --redis-persecond-url= --prometheus-addr 9090 --tracing-exporter-protocol udp";
    assert_eq!(resolve(&format!("{flags} --log-format plain")).warnings.len(), 4);
    assert!(problems(&format!("{flags} --use-prometheus")).starts_with("3 settings are wrong"));
}

#[test]
fn every_variable_for_memcached_is_named_as_ignored() {
    let warnings = resolve("--memcache-tls true --memcache-max-idle-conns 2").warnings.join("\n");
    assert!(warnings.contains("MEMCACHE_TLS is ignored") && warnings.contains("MEMCACHE_MAX_IDLE_CONNS is ignored"));
}

#[test]
fn rules_beside_the_runtime_folder_are_never_lost_in_silence() {
    for (files, watch_root, expected) in [
        (&["config/a.yaml", "config/b.yaml", "config.bak/a.yaml", "configs/a.yaml"][..], true, Some("config")),
        (&["config.yaml", "other.yaml"], true, Some("config.yaml")),
        (&["config.d/a.yaml", "config.d/b.yaml"], true, Some("config.d")),
        (&["config.yaml", "config/a.yaml"], false, Some("config")),
        (&["config.yaml", "config/a.yaml"], true, None),
    ] {
        let root = tempfile::tempdir().unwrap();
        let parent = root.path().join("app");
        for file in files.iter().map(|file| parent.join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let root = root.path().display();
        let flags =
            format!("--rules= --runtime-root={root} --runtime-subdirectory=app --runtime-watch-root={watch_root}");
        match expected {
            Some(name) => {
                let origin = resolve(&flags).sources.origin;
                assert!(matches!(&origin, sources::Origin::Files(path) if *path == parent.join(name)), "{origin:?}");
            }
            None => assert!(problems(&flags).contains("several places"), "{files:?}"),
        }
    }
}

/// Run with `UPDATE_DOCS=1` to write the page's tables afresh.
#[test]
fn the_manual_has_what_the_help_has() {
    const MARK: &str = "<!-- The rest is written by `UPDATE_DOCS=1 cargo test --lib settings`. -->\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
    let page = std::fs::read_to_string(path).unwrap();
    let mut expected = format!("{}{MARK}", page.split(MARK).next().unwrap());
    for group in SERVER_GROUPS {
        let (heading, rule) = match unused::contains(group) {
            true => ("| Variable | Why |", "|---|---|"),
            false => ("| Variable | Default | Meaning |", "|---|---|---|"),
        };
        writeln!(expected, "\n## {}\n\n{heading}\n{rule}", group.title).unwrap();
        for spec in group.specs {
            let default = match spec.default {
                _ if unused::contains(group) => String::new(),
                "" => " |".to_owned(),
                default => format!(" `{default}` |"),
            };
            writeln!(expected, "| `{}` |{default} {} |", spec.name, spec.help).unwrap();
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, expected).unwrap();
    }
    assert!(page == expected, "docs/settings.md is out of date; run UPDATE_DOCS=1 cargo test --lib settings");
}
