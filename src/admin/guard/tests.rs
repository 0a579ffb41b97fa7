use super::*;

const LOOPBACK: &str = "127.0.0.1";
const EVERYWHERE: &str = "0.0.0.0";

/// The request's access, or the status that turns it away.
fn ask(bound: &str, token: Option<&str>, headers: &[(&'static str, &str)]) -> Result<Access, u16> {
    let config = Config {
        host: "Gate.example.org".into(),
        port: 0,
        token: token.map(String::from),
        read_token: Some("look".into()),
    };
    let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    Guard::new(&config, bound.parse().unwrap()).admit(&headers).map_err(|error| error.status.as_u16())
}

#[test]
fn only_a_port_on_loopback_needs_no_token() {
    for bound in [LOOPBACK, "127.8.8.8", "::1", "::ffff:127.0.0.1"] {
        assert_eq!(ask(bound, None, &[]), Ok(Access::Granted), "{bound}");
    }
    for bound in [EVERYWHERE, "::", "10.0.0.7"] {
        assert_eq!(ask(bound, None, &[("authorization", "Bearer ")]), Ok(Access::Closed), "{bound}");
    }
}

#[test]
fn a_token_that_is_set_is_needed_everywhere() {
    for bound in [LOOPBACK, EVERYWHERE] {
        for (given, access) in [
            ("Bearer sesame", Ok(Access::Granted)),
            ("bearer  sesame ", Ok(Access::Granted)),
            ("Bearer look", Ok(Access::ReadOnly)),
            ("Bearer sesam", Err(401)),
            ("Bearer sesame2", Err(401)),
            ("Bearer ", Err(401)),
            ("Basic sesame", Err(401)),
            ("", Err(401)),
        ] {
            assert_eq!(ask(bound, Some("sesame"), &[("authorization", given)]), access, "{given}");
        }
    }
}

#[test]
fn addresses_and_the_ports_own_names_are_answered() {
    for host in
        ["localhost:16070", "LOCALHOST.", "a.localhost", "10.1.2.3:6070", "[::1]:1", "0:6070", "gate.example.org"]
    {
        assert_eq!(ask(LOOPBACK, None, &[("host", host)]), Ok(Access::Granted), "{host}");
    }
}

#[test]
fn a_clusters_names_are_answered_only_off_loopback() {
    for host in ["ratelimit:6070", "rls.mesh.svc", "rls.mesh.svc.cluster.local:6070", "rls.corp.internal"] {
        assert_eq!(ask(EVERYWHERE, None, &[("host", host)]), Ok(Access::Closed), "{host}");
        assert_eq!(ask(LOOPBACK, None, &[("host", host)]), Err(403), "{host}");
    }
}

#[test]
fn a_name_that_a_site_could_own_needs_the_token_for_everything() {
    for host in
        ["site.example:6070", "localhost.site.example", "127.0.0.1.site.example", "site.notlocalhost", "a b", ""]
    {
        for bound in [LOOPBACK, EVERYWHERE] {
            assert_eq!(ask(bound, None, &[("host", host)]), Err(403), "{host}");
            assert_eq!(ask(bound, Some("t"), &[("host", host)]), Err(401), "{host}");
            assert_eq!(ask(bound, Some("t"), &[("host", host), ("authorization", "Bearer t")]), Ok(Access::Granted));
        }
    }
}

#[test]
fn only_the_ports_own_origin_is_answered() {
    for (header, admitted) in [
        (("sec-fetch-site", "same-origin"), true),
        (("sec-fetch-site", "none"), true),
        (("sec-fetch-site", "same-site"), false),
        (("sec-fetch-site", "cross-site"), false),
        (("origin", "http://localhost:6070"), true),
        (("origin", "http://localhost:3000"), false),
        (("origin", "https://site.example"), false),
        (("origin", "null"), false),
    ] {
        assert_eq!(ask(LOOPBACK, None, &[("host", "localhost:6070"), header]).is_ok(), admitted, "{header:?}");
    }
}
