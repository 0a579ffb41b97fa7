//! Places and reservations in the dashboard.

use super::{browser::Browser, start};
use crate::support::{Request, Server};

const RULES: &str = "
domain: test
descriptors:
  - {key: user, rate_limit: {algorithm: in_flight, max: 5}}
  - {key: team, rate_limit: {requests_per_unit: 900, unit: day, reserve: 200}}
";

#[tokio::test]
async fn the_dashboard_shows_what_is_held_apart_from_what_is_spent() {
    let server = start(Server::with_rules(RULES)).await;
    let client = server.client();
    assert_eq!(client.passes("user=a; team=a", 3).await, 3);
    client.call(Request::new("sluicegate_ticket=none; team=a").cost(70)).await;

    let browser = Browser::start().await;
    browser.open(&server.admin_url("/#counters"));
    browser.wait_for("#counters-rows", "in flight").await;
    let cells = "[...document.querySelectorAll('#counters-rows [data-label=Used]')].map((cell) => cell.textContent)";
    assert_eq!(browser.evaluate(cells), serde_json::json!(["70and 600 reserved", "3in flight"]));
    let resets = "document.querySelectorAll('#counters-rows button[aria-label^=Reset]').length";
    assert_eq!(browser.evaluate(resets), 2);
}
