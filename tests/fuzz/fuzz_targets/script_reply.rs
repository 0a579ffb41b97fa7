//! Whatever Redis sends back, a reply that is accepted has one outcome for each step.
#![no_main]

use sluicegate::store::Reply;

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (steps, bytes) = input;
    if let Some(Reply::Decided(outcomes)) = Reply::decode(bytes, steps.into()) {
        assert_eq!(outcomes.len(), usize::from(steps));
    }
});
