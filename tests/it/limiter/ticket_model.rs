//! Random calls and closing calls on two replicas, against a list of who holds what.

use rand::{RngExt, SeedableRng, rngs::StdRng};

const PLACES: usize = 4;
const TOKENS: u64 = 1_000;
const RESERVE: u64 = 150;
const WEIGHT: u64 = 2;
/// In seconds, like every time here.
const TIMEOUT: u64 = 40;

struct Request {
    ticket: String,
    user: usize,
    team: usize,
    at: u64,
    reserved: u64,
    closed: bool,
}

#[derive(Default)]
struct Model {
    now: u64,
    requests: Vec<Request>,
    /// Each with its team and time.
    usage: Vec<(usize, u64, u64)>,
}

impl Model {
    fn is_open(&self, request: &Request) -> bool {
        !request.closed && self.now < request.at + TIMEOUT
    }

    fn places(&self, user: usize) -> usize {
        self.requests.iter().filter(|it| it.user == user && self.is_open(it)).count()
    }

    /// What a team has spent in this minute, and what it still holds.
    fn tokens(&self, team: usize) -> (u64, u64) {
        let usage = self.usage.iter().filter(|(its, at, _)| *its == team && at / 60 == self.now / 60);
        let charged = self.requests.iter().filter(|it| it.team == team && it.at / 60 == self.now / 60 && !it.closed);
        let reserved = |open| charged.clone().filter(|it| self.is_open(it) == open).map(|it| it.reserved).sum::<u64>();
        (usage.map(|(.., cost)| cost).sum::<u64>() + reserved(false), reserved(true))
    }
}

cases! {
    async fn places_and_reservations_follow_the_model(backend) {
        let rules = format!(
            "[{{key: user, rate_limit: {{algorithm: in_flight, max: {PLACES}, timeout: {TIMEOUT}s}}}}, {{key: team, rate_limit: \
             {{requests_per_unit: {}, unit: minute, reserve: {RESERVE}, weight: {WEIGHT}, timeout: {TIMEOUT}s}}}}]",
            TOKENS * WEIGHT
        );
        let rig = backend.start(&rules).await;
        let peer = rig.peer(&backend, &rules).await;
        let (mut model, mut random, mut refusals) = (Model::default(), StdRng::seed_from_u64(1), [0, 0]);
        for step in 0..800 {
            let replica = if random.random() { &rig } else { &peer };
            let (mut user, mut team) = (random.random_range(0..3), random.random_range(0..3));
            match random.random_range(0..10) {
                0 => {
                    let seconds = random.random_range(1..12);
                    model.now += seconds;
                    rig.advance(seconds as f64);
                }
                // A recent ticket, which may have been closed before or be too old.
                1..=4 if !model.requests.is_empty() => {
                    let count = model.requests.len();
                    let (at, used) = (random.random_range(count.saturating_sub(16)..count), random.random_range(0..120));
                    (user, team) = (model.requests[at].user, model.requests[at].team);
                    replica.close(&model.requests[at].ticket, &format!("team={team} cost={used}")).await;
                    model.requests[at].closed |= model.is_open(&model.requests[at]);
                    model.usage.push((team, model.now, used));
                }
                _ => {
                    let stated = if random.random() { 0 } else { random.random_range(1..400) };
                    let (reserved, (spent, held)) = (if stated == 0 { RESERVE } else { stated }, model.tokens(team));
                    let over = [model.places(user) == PLACES, spent + held + reserved > TOKENS];
                    let answer = replica.ask(&format!("user={user}; team={team} cost={stated}")).await;
                    assert_eq!([answer.statuses[0].refused, answer.statuses[1].refused], over, "step {step}");
                    assert_eq!(answer.ticket.is_none(), answer.refused);
                    refusals = [0, 1].map(|i| refusals[i] + usize::from(over[i] && !over[1 - i]));
                    let request = |ticket| Request { ticket, user, team, at: model.now, reserved, closed: false };
                    model.requests.extend(answer.ticket.map(request));
                }
            }
            // Looking removes expired holders, so most steps must get along without it.
            if step % 5 == 0 {
                let (places, tokens, (spent, held)) = (format!("user={user}"), format!("team={team}"), model.tokens(team));
                let found = [rig.held(&places).await, rig.used(&tokens).await, rig.held(&tokens).await];
                assert_eq!(found, [[model.places(user) as u64], [spent * WEIGHT], [held * WEIGHT]], "step {step}");
            }
        }
        assert!(refusals.iter().all(|count| *count > 10) && model.requests.len() > 100, "{refusals:?} prove little");
    }
}
