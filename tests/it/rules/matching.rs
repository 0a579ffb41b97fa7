//! Which rule a descriptor gets, and what it is counted as.

use sluicegate::{
    call::Descriptor,
    rules::{Counted, Rules},
};

use super::{find, load};

fn matched(rules: &Rules, descriptor: &str) -> Option<usize> {
    find(rules, descriptor).map(|found| found.rule.id)
}

#[test]
fn exact_then_longest_cidr_then_first_pattern_then_the_key() {
    let rules = load(
        "
- {key: a, exempt: true}
- {key: a, regex: '1.*9', exempt: true}
- {key: a, value: '1*', exempt: true}
- {key: a, regex: '1.*|2.*', exempt: true}
- {key: a, cidr: [10.0.0.0/8, '2001:db8::/32'], exempt: true}
- {key: a, cidr: 10.1.0.0/16, exempt: true}
- {key: a, value: 10.1.1.1, exempt: true}",
    );
    let values = ["", "x19", "19", "18", "28", "10.2.0.9", "2001:DB8::1", "10.1.0.9", "::ffff:10.1.0.9", "10.1.1.1"];
    assert_eq!(values.map(|value| matched(&rules, &format!("a={value}")).unwrap()), [0, 0, 1, 2, 3, 4, 4, 5, 5, 6]);
}

#[test]
fn a_limit_applies_only_where_the_descriptor_ends_and_there_is_no_way_back() {
    let rules = load(
        "
- {key: a, descriptors: [{key: b, exempt: true}]}
- {key: a, value: x, exempt: true}
- {key: plan_free, exempt: true}",
    );
    let descriptors = ["a=1,b=1", "a=x", "a=1", "a=1,b=1,c=1", "a=x,b=1", "b=1,a=1", "plan=free"];
    assert_eq!(descriptors.map(|it| matched(&rules, it)), [Some(0), Some(1), None, None, None, None, None]);
    assert!(rules.domain(b"d").unwrap().find(&[]).is_none() && rules.domain(b"D").is_none());
}

#[test]
fn no_bytes_slip_past_a_pattern() {
    let rules = load("- {key: a, regex: '/é/.*', exempt: true}\n- {key: b, value: '/é/*', exempt: true}");
    assert_eq!(["a=/é/%FF%0A", "b=/é/%FF%0A", "a=%0A/é/"].map(|it| matched(&rules, it)), [Some(0), Some(1), None]);
}

#[test]
fn values_are_counted_by_pattern_or_network_when_asked() {
    let rules = load(
        "
- key: path
  value: /x*
  share_threshold: true
  descriptors: [{key: ip, ipv6_prefix: 64, ipv4_prefix: 24, exempt: true}]
- {key: ip, cidr: 10.0.0.0/8, exempt: true}",
    );
    let counted = |descriptor| find(&rules, descriptor).unwrap().counted.to_vec();
    let network = |text: &str| Counted::Network(text.parse().unwrap());
    assert_eq!(counted("path=/x1,ip=2001:db8::1:2"), [Counted::Pattern("/x*"), network("2001:db8::/64")]);
    assert_eq!(counted("path=/x2,ip=::ffff:1.2.3.4")[1], network("1.2.3.0/24"));
    assert_eq!(counted("path=/x2,ip=unknown")[1], Counted::Value);
    assert_eq!(counted("ip=::ffff:10.0.0.1"), counted("ip=10.0.0.1"));
    assert_ne!(counted("ip=10.0.0.2"), counted("ip=10.0.0.1"));
}

#[test]
fn an_address_counts_as_itself_however_a_proxy_writes_it() {
    let rules = load(
        "- {key: a, cidr: [203.0.113.0/24, '2001:db8::/32'], exempt: true}\n- {key: b, ipv4_prefix: 32, exempt: true}",
    );
    for (network, forms) in [
        ("203.0.113.9/32", ["203.0.113.9:50001", "203.0.113.9:50002", "%20203.0.113.9", "[::ffff:203.0.113.9]:1"]),
        ("2001:db8::9/128", ["[2001:db8::9]:50001", "[2001:DB8::9]", "2001:db8::9%25eth0", "[2001:db8::9%252]:80"]),
    ] {
        for descriptor in forms.iter().flat_map(|form| [format!("a={form}"), format!("b={form}")]) {
            let counted = find(&rules, &descriptor).map(|found| found.counted[0]);
            assert_eq!(counted, Some(Counted::Network(network.parse().unwrap())), "{descriptor}");
        }
    }
    for other in
        ["203.0.113.9:", "203.0.113.9:x", "203.0.113.9:65536", "[2001:db8::9", "[2001:db8::9]x", "203.0.113.9%25x"]
    {
        assert!(find(&rules, &format!("a={other}")).is_none(), "{other}");
    }
}

#[test]
fn long_lists_of_networks_have_short_and_distinct_names() {
    let list = |last| (0..200).chain([last]).map(|n| format!("10.0.{n}.0/24")).collect::<Vec<_>>().join(",");
    let name = |last| load(&format!("- {{key: a, cidr: [{}], exempt: true}}", list(last))).all()[0].path_text();
    assert!(name(201).len() < 50 && name(201) != name(202));
}

#[test]
fn a_miss_names_its_cause_and_what_came_nearest() {
    let rules = load(
        "
- {key: user, descriptors: [{key: path, value: /login, exempt: true}]}
- {key: user, value: admin, exempt: true}",
    );
    let login = "user,path=/login at rules:3";
    for (domain, descriptor, cause, nearest) in [
        ("D", "user=a", "there is no domain \"D\", only \"d\"", "the domain \"d\""),
        ("d", "usr=admin", "no rule here has the key \"usr\", only \"user\"", "user=admin at rules:4"),
        ("d", "user=a,path=/Login", "no rule for \"path\" takes the value \"/Login\"", login),
        ("d", "user=a", "ends too early: the rules go on with \"path\"", login),
        ("d", "user=a,path=/login,x=y", "too long", login),
        ("d", "path=/login,user=a", "no rule here has the key", "these entries in another order"),
        ("d", "user=admin,path=/login", "too long", "but user=admin is more specific"),
    ] {
        let miss = rules.trace(domain.as_bytes(), &descriptor.parse::<Descriptor>().unwrap().entries).miss.unwrap();
        assert!(miss.cause.contains(cause) && miss.nearest.as_ref().unwrap().contains(nearest), "{miss:?}");
    }
}
