//! Months and years that start on a date which the call brings.

use jiff::{
    Timestamp, ToSpan,
    civil::{Time, date},
    tz::TimeZone,
};
use proptest::{prelude::*, test_runner::RngSeed};
use sluicegate::{
    limit::{Unit, Window},
    limiter::Filter,
    store::Cursor,
};

use super::rig::Rig;

const DAY: u64 = 86_400;

fn rule(fields: &str) -> String {
    format!(
        "[{{key: user, descriptors: [{{key: since, rate_limit: {{requests_per_unit: 3, window_from: since, {fields}}}}}]}}]"
    )
}

/// When the window of a new caller with this date ends.
async fn end(rig: &Rig, since: &str) -> String {
    let wait = rig.reset(&format!("user={since},since={since}")).await;
    Timestamp::from_second((rig.clock.now() / 1_000_000 + wait) as i64).unwrap().to_string()
}

cases! {
    async fn a_month_ends_on_the_callers_day_however_it_is_written(backend) {
        let rig = backend.start(&rule("unit: month")).await;
        for since in ["2026-03-15", "20260315", "2026-03-15T10:20:00", "2026-03-16T01:00:00+09:00", "1773570000", "1773570000000", "1.77357e9", "2030-01-15"] {
            assert_eq!(end(&rig, since).await, "2027-02-15T00:00:00Z", "{since}");
        }
        assert_eq!(end(&rig, "2026-01-31").await, "2027-02-28T00:00:00Z");
        for other in ["", "soon", "03/04/2026", "2026-02-30", "-1", "NaN", "1e300", "%FF"] {
            assert_eq!(end(&rig, other).await, "2027-03-01T00:00:00Z", "{other}");
        }
    }

    async fn years_quarters_and_zones_start_from_the_date_too(backend) {
        for (fields, since, expected) in [
            ("unit: year", "2024-02-29", "2027-02-28T00:00:00Z"),
            ("unit: month, unit_multiplier: 3", "2026-10-05", "2027-04-05T00:00:00Z"),
            ("unit: month, time_zone: Asia/Tokyo", "2026-03-15T20:00:00Z", "2027-02-15T15:00:00Z"),
        ] {
            assert_eq!(end(&backend.start(&rule(fields)).await, since).await, expected);
        }
    }

    async fn the_count_lasts_over_the_first_of_the_month_and_a_change_of_date(backend) {
        for (algorithm, next_month) in [("fixed_window", 3), ("sliding_window", 0)] {
            let rig = backend.start(&rule(&format!("unit: month, algorithm: {algorithm}"))).await;
            rig.set_time("2027-02-20T00:00:00Z");
            assert_eq!(rig.passes("user=a,since=2026-03-15", 5).await, 3);
            rig.set_time("2027-03-14T23:59:59Z");
            for since in ["2026-03-15", "2026-03-14", "2026-03-20", "none", "2026-03-15 limit=3/month"] {
                assert!(!rig.allows(&format!("user=a,since={since}")).await, "{algorithm} {since}");
            }
            rig.advance(1.0);
            assert_eq!(rig.passes("user=a,since=2026-03-15", 5).await, next_month, "{algorithm}");
            rig.set_time("2027-04-14T23:00:00Z");
            assert_eq!(rig.passes("user=a,since=2026-03-15", 5).await, if next_month == 0 { 2 } else { 0 });
        }
    }

    async fn a_list_shows_such_a_counter_without_its_date(backend) {
        let rig = backend.start(&rule("unit: month")).await;
        rig.set_time("2027-02-20T00:00:00Z");
        assert_eq!(rig.passes("user=a,since=2026-03-15", 2).await, 2);
        let (mut counters, mut next) = (Vec::new(), Some(Cursor::default()));
        while let Some(cursor) = next {
            let page = rig.limiter.list(&Filter::default(), cursor, 1_000).await.unwrap();
            counters.extend(page.counters);
            next = page.next;
        }
        let [counter] = &counters[..] else { panic!("{counters:?}") };
        assert!(counter.key.ends_with("}test:user=a,since~:f1mo"), "{counter:?}");
        assert_eq!((counter.remaining, counter.reset.map(|it| it.as_secs())), (Some(1), Some(23 * DAY)));
        rig.limiter.reset(&"test".into(), &counter.descriptor).await.unwrap();
        assert_eq!(rig.passes("user=a,since=2026-03-15", 5).await, 3);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_edges_are_whole_months_from_the_date(days in 0..4_000_i32, months in 1..30_i32, nth in -5..40_i32, share in 0.0..1.0_f64) {
        let since = date(2020, 1, 1) + days.days();
        let edge = |nth: i32| TimeZone::UTC.to_timestamp((since + (nth * months).months()).to_datetime(Time::midnight())).unwrap();
        let [start, end, next_end] = [nth, nth + 1, nth + 2].map(|nth| edge(nth).as_microsecond() as u64);
        let window = Window::new(Unit::Month, months as u32, None).counted_from(since.to_string().as_bytes()).unwrap();
        for now in [start, start + ((end - start) as f64 * share) as u64, end - 1] {
            let bounds = window.bounds(now);
            prop_assert_eq!([bounds.start, bounds.end, bounds.next_end], [start, end, next_end]);
        }
    }
}
