//! h2 sees the same requests through the header filter as without it, and the filter does replace repeats. On any
//! bytes at all, its output does not depend on how they are split, and needs no second repair.
#![no_main]

#[path = "../../it/server/filtered.rs"]
mod filtered;
#[path = "../../it/server/hpack.rs"]
mod hpack;

use sluicegate::server::{Filter, HeaderCache};

fn repair(input: &[u8], read_size: usize) -> Vec<u8> {
    let (mut repair, mut output) = (Filter::new(&HeaderCache::<()>::default()), Vec::new());
    for read in input.chunks(read_size) {
        let mut read = read.to_vec();
        let passed = repair.feed(&mut read);
        output.extend(&read[..passed]);
        output.extend(repair.take(usize::MAX));
    }
    output
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (read_size, frames) = input;
    filtered::compare(frames);
    let input = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", frames].concat();
    let output = repair(&input, usize::MAX);
    assert_eq!(repair(&input, usize::from(read_size) + 1), output);
    assert_eq!(repair(&output, usize::MAX), output);
});
