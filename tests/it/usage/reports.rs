//! `counters list` by name, for the top, as CSV and for ended windows.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use sluicegate::rules::Rules;

use super::{counters, start};
use crate::support::{Cluster, Redis, Request, Server, eventually, get};

const RULES: &str = "
domain: test
descriptors:
  - key: user
    rate_limits:
      - {name: daily, requests_per_unit: 100000, unit: day, retain: 45d}
      - {name: yearly, requests_per_unit: 9000000, unit: year}
";

fn column(page: &Value, field: &str) -> Value {
    page["counters"].as_array().unwrap().iter().map(|counter| counter[field].clone()).collect()
}

fn rows(csv: &str) -> Vec<Vec<String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

async fn reports(writer: &Server, reader: &Server) {
    for hundred in 0..12 {
        let users = (1..=100).map(|i| 100 * hundred + i);
        writer.client().call(users.fold(Request::new(""), |call, i| call.and(&format!("user=u{i}")).cost(i))).await;
    }
    let top = counters(reader, "list test --name daily --top 3 --json").await.json();
    assert_eq!(column(&top, "descriptor"), json!(["user=u1200", "user=u1199", "user=u1198"]));
    assert_eq!(column(&top, "remaining"), json!([98_800, 98_801, 98_802]));

    let used = |csv: &str| rows(csv).iter().map(|row| row[3].parse().unwrap()).collect::<Vec<u64>>();
    let many = counters(reader, "list --name yearly --top 1100 --csv").await.stdout;
    assert_eq!(used(&many), Vec::from_iter((101..=1_200).rev()));
    assert_eq!(rows(&many)[0][..6], ["test", "user=u1200", "yearly", "1200", "9000000", "8998800"]);
    let all = used(&counters(reader, "list --name daily --csv").await.stdout);
    assert_eq!((all.len(), all.iter().sum::<u64>()), (1_200, 1_200 * 1_201 / 2));

    assert_eq!(column(&counters(reader, "get test user=u7 --name yearly --json").await.json(), "used"), json!([7]));
    let none = counters(reader, "list --name weekly --csv").await;
    assert!(none.code == 1 && none.stdout.lines().count() == 1 && none.stderr.contains("that name"), "{none:?}");
}

#[tokio::test]
async fn on_the_embedded_store() {
    let server = start(Server::with_rules(RULES)).await;
    reports(&server, &server).await;
    for query in ["window=yesterday", "top=0", "top=5&limit=5"] {
        assert_eq!(get(&server.admin_url(&format!("/api/counters?{query}")), &[]).await.unwrap().status, 400);
    }
}

#[tokio::test]
async fn the_top_is_of_the_whole_fleet_on_a_cluster() {
    let cluster = Cluster::start().await;
    let replica = || start(Server::with_rules(RULES).cluster(&cluster).env("REDIS_TIMEOUT", "30s"));
    let (one, other) = tokio::join!(replica(), replica());
    reports(&one, &other).await;
}

#[tokio::test]
async fn a_records_key_value_and_life_do_not_change() {
    let redis = Redis::start().await;
    let server = start(Server::with_rules(RULES).redis(&redis).env("REDIS_HASH_TAGS", "1")).await;
    server.client().passes("user=a", 3).await;
    let today = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() / 86_400 * 86_400;
    let counter = redis.keys("*test:user=a:f1d").remove(0);
    let key = |start: u64| format!("{counter}+{start}-{}", start + 86_400);
    let value = |start: u64, used| [(start + 86_400) as f64 * 1e6, used, 0.0].map(f64::to_le_bytes).concat();
    assert_eq!(redis.query::<Vec<u8>>(&["GET", &key(today)]), value(today, 3.0));
    assert!((45 * 86_400..=46 * 86_400 + 1).contains(&redis.query::<u64>(&["TTL", &key(today)])));

    let ran = counters(&server, "list --previous").await;
    assert!(ran.code == 1 && ran.stdout.contains("retain"), "{ran:?}");
    let yesterday = today - 86_400;
    redis::cmd("SET").arg(key(yesterday)).arg(value(yesterday, 41.0)).exec(&mut redis.connection().unwrap()).unwrap();
    let [from, until] = [yesterday, today].map(|time| jiff::Timestamp::from_second(time as i64).unwrap().to_string());
    for choice in ["--previous", &format!("--on {}", &from[..10])] {
        let csv = counters(&server, &format!("list {choice} --csv")).await.stdout;
        assert_eq!(rows(&csv), [["test", "user=a", "daily", "41", "100000", "", "", &from, &until, &key(yesterday)]]);
        let table = counters(&server, &format!("get test user=a {choice}")).await.stdout;
        assert!(table.contains(&format!("41  {from}  {until}")), "{table}");
    }
}

#[tokio::test]
async fn plans_that_share_a_counter_are_reported_by_their_limits_name() {
    let plan = |plan, size| {
        let limit =
            format!("{{name: monthly, requests_per_unit: {size}, unit: month, reserve: 3, count_by: [customer]}}");
        format!("{{key: plan, value: {plan}, descriptors: [{{key: customer, rate_limit: {limit}}}]}}")
    };
    let rules = format!("{{domain: test, descriptors: [{}, {}]}}", plan("free", 10), plan("pro", 100));
    let server = start(Server::with_rules(&rules)).await;
    for call in ["plan=free,customer=a", "plan=pro,customer=a"] {
        server.client().passes(Request::new(call).cost(2), 1).await;
    }
    let csv = counters(&server, "list --name monthly --csv").await.stdout;
    assert_eq!(rows(&csv)[0][..5], ["test", "customer=a", "monthly", "0", ""]);
    assert_eq!(column(&counters(&server, "list --json").await.json(), "held"), json!([4]));
}

#[tokio::test]
async fn callers_text_stays_text_in_a_spreadsheet() {
    let server = start(Server::with_rules(RULES)).await;
    for descriptor in ["@SUM(A1)=x", "-2+3=x", "+1=\"%3B=cmd()%0A=1"] {
        server.client().call(Request::new(descriptor).limit(5, "day")).await;
    }
    let csv = counters(&server, "list --csv").await.stdout;
    let descriptors: Vec<_> = rows(&csv).into_iter().map(|mut row| row.remove(1)).collect();
    assert_eq!(descriptors, ["%2B1=%22%3B=cmd()%0A=1", "%2D2+3=x", "%40SUM(A1)=x"]);
    assert!(!csv.contains([';', '"']), "{csv}");
}

#[tokio::test]
async fn near_limit_counts_a_limit_that_the_status_does_not_show() {
    let rules = "
domain: test
descriptors:
  - key: user
    rate_limits: [{requests_per_unit: 10, unit: day}, {requests_per_unit: 1000, unit: year}]
";
    let server = start(Server::with_rules(&rules.replace("{requests_per_unit: 10, unit: day}, ", ""))).await;
    server.client().call(Request::new("user=a").cost(799)).await;
    server.replace_rules(rules);
    eventually("the reload", async || server.client().remaining("user=a").await == 10).await;
    let near = async || server.metrics().await.sum("ratelimit_service_rate_limit_near_limit", &[]);
    assert_eq!((server.client().passes("user=a", 4).await, near().await), (4, 3.0));
    // A cost that is near both limits counts once, and a refused one does not count.
    assert_eq!((server.client().passes("user=a", 9).await, near().await), (6, 9.0));
}

#[test]
fn retain_needs_a_time_with_its_unit() {
    let load = |time| {
        let rules = format!(
            "domain: test\ndescriptors: [{{key: a, rate_limit: {{requests_per_unit: 1, unit: day, retain: {time}}}}}]"
        );
        Rules::from_yaml(&rules).map(|rules| rules.all()[0].limits[0].retain.unwrap() / 1_000_000)
    };
    for time in ["14d", "2w", "336h", "14D", "'14 days'"] {
        assert_eq!(load(time).ok(), Some(14 * 86_400), "{time}");
    }
    for (time, cause) in [("45", "such as 15m"), ("3mo", "such as 15m"), ("-1d", "above 0"), ("3m", "m is minutes")] {
        assert!(load(time).unwrap_err().to_string().contains(cause), "{time}");
    }
}
