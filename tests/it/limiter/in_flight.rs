//! Places of `in_flight` limits, and their tickets.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use sluicegate::{
    limiter::{Caller, Error, Filter},
    store::Cursor,
};

use super::rig::{call, user_rule};
use crate::support::eventually;

const TWO: &str = "algorithm: in_flight, max: 2, timeout: 1m";

cases! {
    async fn a_call_takes_one_place_whatever_its_cost(backend) {
        let rig = backend.limit(TWO).await;
        assert_eq!(rig.statuses("user=a cost=500").await, "1");
        let ticket = rig.open("user=a cost=0").await;
        let refusal = rig.ask("user=a").await;
        assert!(refusal.refused && refusal.ticket.is_none());
        assert_eq!(rig.reset("user=a").await, 1);
        assert_eq!((rig.held("user=a").await, rig.used("user=a").await), (vec![2], vec![0]));
        assert!(rig.allows("user=b").await);

        assert!(rig.ask("user=a refund=2").await.ticket.is_none());
        assert!(!rig.allows("user=a").await, "a refund frees no place");
        let closed = rig.close(&ticket, "user=a; user=a cost=5").await;
        assert!(!closed.refused && closed.ticket.is_none());
        assert_eq!(rig.passes("user=a", 3).await, 1);
    }

    async fn a_ticket_works_on_any_replica_and_once(backend) {
        let rig = backend.limit(TWO).await;
        let peer = rig.peer(&backend, &user_rule(TWO)).await;
        let (first, _) = (rig.open("user=a").await, rig.open("user=a").await);
        assert_eq!(rig.passes("user=a", 3).await, 0);
        peer.close(&first, "").await;
        assert!(rig.allows("user=a").await, "a refusal of a place is not remembered");
        for replica in [&rig, &peer] {
            replica.close(&first, &format!("sluicegate_ticket={first}")).await;
        }
        assert_eq!(rig.held("user=a").await, [2]);
    }

    async fn an_altered_ticket_frees_nothing(backend) {
        let rig = backend.limit(TWO).await;
        let peer = rig.peer(&backend, &user_rule(TWO)).await;
        let ticket = rig.open("user=a").await;
        let flipped = (0..ticket.len()).map(|at| {
            let other = if &ticket[at..=at] == "A" { "B" } else { "A" };
            [&ticket[..at], other, &ticket[at + 1..]].concat()
        });
        let cut = (0..ticket.len()).map(|length| ticket[..length].to_owned());
        for forged in flipped.chain(cut).chain(["none".into(), "%FF%00".into(), ticket.repeat(2), "A".repeat(900_000)]) {
            assert!(!peer.close(&forged, "").await.refused);
        }
        assert_eq!(rig.held("user=a").await, [1]);
        peer.close(&ticket, "").await;
        assert_eq!(rig.held("user=a").await, [0]);
    }

    async fn a_ticket_does_not_show_its_counter(backend) {
        let rig = backend.limit(TWO).await;
        let tickets = [rig.open("user=hunter2hunter2").await, rig.open("user=hunter2hunter2").await];
        let [first, second] = tickets.map(|ticket| BASE64.decode(ticket).unwrap());
        assert!(!first.escape_ascii().to_string().contains("hunter2"));
        // After the id of the replica's key, even two tickets of one counter have nothing in common.
        assert!(first[8..].windows(6).all(|piece| !second.windows(6).any(|other| other == piece)));
    }

    async fn each_place_is_free_exactly_after_its_timeout(backend) {
        let rig = backend.limit(TWO).await;
        let lost = rig.open("user=a").await;
        rig.advance(30.0);
        rig.open("user=a").await;
        rig.advance(29.999_999);
        assert!(!rig.allows("user=a").await);
        rig.advance(0.000_001);
        assert_eq!(rig.passes("user=a", 2).await, 1);
        rig.close(&lost, "").await;
        assert!(!rig.allows("user=a").await, "a late ticket frees no other call's place");
        rig.advance(30.0);
        assert_eq!(rig.passes("user=a", 2).await, 1);
    }

    async fn places_outlast_a_reload_and_even_their_rule(backend) {
        let rig = backend.limit(TWO).await;
        let (first, second) = (rig.open("user=a").await, rig.open("user=a").await);
        rig.reload(&user_rule("algorithm: in_flight, max: 3, timeout: 1h"));
        assert_eq!(rig.passes("user=a", 3).await, 1);
        rig.reload(&user_rule("algorithm: in_flight, max: 1"));
        rig.close(&first, "").await;
        assert!(!rig.allows("user=a").await);
        rig.reload("[{key: other}]");
        rig.close(&second, "").await;
        rig.reload(&user_rule(TWO));
        assert_eq!(rig.held("user=a").await, [1]);
    }

    /// Among so many values, Cluster has the two counters in one slot for some and apart for others.
    async fn a_call_is_all_or_nothing_over_places_and_tokens(backend) {
        let tokens = "{key: tokens, rate_limit: {requests_per_unit: 100, unit: hour, reserve: 60}}";
        let rig = backend.start(&format!("[{{key: user, rate_limit: {{{TWO}}}}}, {tokens}]")).await;
        for i in 0..24 {
            let (user, tokens) = (format!("user={i}"), format!("tokens={i}"));
            let ticket = rig.open(&format!("{user}; {tokens}")).await;
            assert_eq!(rig.statuses(&format!("{user}; {tokens}")).await, "1 over");
            assert_eq!(rig.held(&user).await, [1]);
            rig.open(&user).await;
            assert_eq!(rig.statuses(&format!("{user}; {tokens} cost=10")).await, "over 40");
            assert_eq!((rig.held(&tokens).await, rig.used(&tokens).await), (vec![60], vec![0]));
            rig.close(&ticket, "").await;
            assert_eq!([rig.held(&user).await, rig.held(&tokens).await, rig.used(&tokens).await], [[1], [0], [0]]);
        }
    }

    async fn a_shadow_limit_counts_places_and_refuses_nothing(backend) {
        let rig = backend.start(&format!("[{{key: user, shadow_mode: true, rate_limit: {{{TWO}}}}}]")).await;
        let (ticket, _) = (rig.open("user=a").await, rig.open("user=a").await);
        let third = rig.ask("user=a").await;
        assert!(!third.refused && third.ticket.is_none() && third.statuses[0].reading.as_ref().unwrap().over);
        rig.close(&ticket, "").await;
        assert_eq!(rig.held("user=a").await, [1]);
    }

    async fn an_override_leaves_the_places_beside_its_window(backend) {
        let limits = format!("[{{{TWO}}}, {{requests_per_unit: 1, unit: minute}}]");
        let rig = backend.start(&format!("[{{key: user, rate_limits: {limits}}}]")).await;
        assert_eq!(rig.passes("user=a limit=50/minute", 5).await, 2);
    }

    async fn an_abandoned_ticket_holds_nothing(backend) {
        let rig = backend.limit(TWO).await;
        rig.limiter.abandon(&rig.open("user=a").await);
        eventually("the place", async || rig.held("user=a").await == [0]).await;
    }

    async fn places_are_listed_and_can_be_reset(backend) {
        let rig = backend.limit(TWO).await;
        let old = rig.open("user=a").await;
        let (mut listed, mut next) = (Vec::new(), Some(Cursor::default()));
        while let Some(cursor) = next {
            let page = rig.limiter.list(&Filter::new(None, ""), cursor, 1_000).await.unwrap();
            listed.extend(page.counters.iter().map(|it| (it.descriptor.to_string(), it.held, it.remaining)));
            next = page.next;
        }
        assert_eq!(listed, [("user=a".to_owned(), Some(1), Some(1))]);
        rig.limiter.reset(&"test".into(), &"user=a".parse().unwrap()).await.unwrap();
        assert_eq!(rig.passes("user=a", 3).await, 2);
        rig.close(&old, "").await;
        assert_eq!(rig.held("user=a").await, [2]);
    }

    async fn a_call_holds_64_things_at_most(backend) {
        let rig = backend.limit(TWO).await;
        let users = |count| (0..count).map(|i| format!("user={i:x>128}")).collect::<Vec<_>>().join(";");
        for too_many in [users(65), ["sluicegate_ticket=none"; 65].join(";")] {
            assert!(matches!(rig.limiter.check(&call(&too_many), Caller::default()).await, Err(Error::TooMuchHeld)));
        }
        rig.close(&rig.open(&users(64)).await, "").await;
        assert_eq!(rig.passes(&users(64), 3).await, 2);
    }
}
