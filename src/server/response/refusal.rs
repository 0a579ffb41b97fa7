//! What a refusal says of itself: the rule and limit that refused, and the body that the rules give it.

use std::{
    cell::RefCell,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use prost_types::{Struct, value::Kind};

use super::{figures, headers::header};
use crate::{
    call::Call,
    limit::Limit,
    limiter::{Answer, Reading, Status},
    proto::{metadata_field, rls::RateLimitResponse},
    rules::{RefusalValues, Rules},
};

/// Rules whose ids differ by a multiple of this take turns at one place.
const PLACES: usize = 32;

/// The `refused_by` that rules last gave. A flood is refused for the same cause again and again.
#[derive(Default)]
pub struct Causes(Box<RefCell<[Option<Cause>; PLACES]>>);

struct Cause {
    rules: Weak<Rules>,
    rule: Option<usize>,
    limit: Limit,
    encoded: Bytes,
}

impl Causes {
    /// `wait` is the response's `Retry-After`.
    pub fn explain(&self, response: &mut RateLimitResponse, call: &Call, answer: &Answer, wait: Option<u64>) {
        let Some((status, Reading { limit, .. })) = cause(answer) else { return };
        let own = answer.rule(status).and_then(|rule| rule.refusal.as_deref());
        if let Some(refusal) = own.or_else(|| answer.rules.domain(&call.domain)?.refusal()) {
            response.raw_body =
                refusal.body(&RefusalValues { name: &figures::name(limit), limit: limit.rate, wait }).into();
            response.response_headers_to_add.push(header("Content-Type", refusal.content_type()));
        }
        response.add_metadata(self.refused_by(&answer.rules, status.rule, limit));
    }

    fn refused_by(&self, rules: &Arc<Rules>, rule: Option<usize>, limit: &Limit) -> Bytes {
        let place = &mut self.0.borrow_mut()[rule.unwrap_or(0) % PLACES];
        place.take_if(|it| it.rules.as_ptr() != Arc::as_ptr(rules) || it.rule != rule || it.limit != *limit);
        let cause = place.get_or_insert_with(|| {
            let path = rule.map(|id| ("rule".to_owned(), rules.all()[id].path_text().into()));
            let fields =
                path.into_iter().chain([("limit".to_owned(), figures::name(limit).into_owned().into())]).collect();
            let encoded = metadata_field("refused_by", Kind::StructValue(Struct { fields }));
            Cause { rules: Arc::downgrade(rules), rule, limit: limit.clone(), encoded }
        });
        cause.encoded.clone()
    }
}

/// Of the limits that are over, the first with the longest wait. One in `quota_mode` may be over without refusing, so
/// any other comes before it.
fn cause(answer: &Answer) -> Option<(&Status, &Reading)> {
    let over = answer.statuses.iter().filter(|it| it.refused).filter_map(|it| Some((it, it.reading.as_ref()?)));
    over.rev().max_by_key(|(status, reading)| (!status.quota, figures::wait(reading).unwrap_or(u64::MAX)))
}
