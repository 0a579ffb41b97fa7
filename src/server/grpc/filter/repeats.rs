//! Spares h2 from decoding the same headers for every call, which is about a sixth of a call's cost.
//!
//! Unless it traces, Envoy sends one header block again and again. While HPACK's table stays as it is, equal bytes mean
//! equal headers. So once the connection has kept the headers of such a block, its repeats are replaced by
//! [`STAND_IN`]. h2 then cannot check a `content-length`, which nothing here relies on.
//!
//! h2 hands streams over in order, and blocks are replaced only after their original has been handed over. So a stand-in
//! always means the headers that the connection kept last, even if h2 has turned other streams away meanwhile.

use std::{cell::Cell, ops::RangeInclusive, rc::Rc};

use h2::RecvStream;
use http::Request;

/// `POST /` with no authority and no headers, from HPACK's static table. No gRPC client sends that, and one that
/// did would only repeat its own call.
pub const STAND_IN: &[u8] = &[0x83, 0x86, 0x84];

/// The lengths of the blocks whose place a stand-in and its padding can fill.
const LENGTHS: RangeInclusive<usize> = STAND_IN.len() + 1..=STAND_IN.len() + 256;

fn is_stand_in(request: &Request<RecvStream>) -> bool {
    let uri = request.uri();
    request.headers().is_empty()
        && request.method() == http::Method::POST
        && uri.authority().is_none()
        && uri.path() == "/"
}

/// How far the block that may be repeated has got. The filter and the cache both follow it.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    None,
    /// It is on its way through h2, on this stream.
    Offered(u32),
    Cached,
}

/// What a connection's stand-ins mean.
#[derive(Default)]
pub struct HeaderCache<T> {
    state: Rc<Cell<State>>,
    cached: Option<T>,
}

impl<T: Clone> HeaderCache<T> {
    /// What `read` makes of the request's headers, or made of those that it repeats. Nothing is cached for `None`.
    pub fn get_or_read(
        &mut self,
        request: &mut Request<RecvStream>,
        read: impl FnOnce(&mut Request<RecvStream>) -> Option<T>,
    ) -> Option<T> {
        if is_stand_in(request) {
            return self.cached.clone();
        }
        let headers = read(request)?;
        if self.state.get() == State::Offered(request.body().stream_id().as_u32()) {
            self.state.set(State::Cached);
            self.cached = Some(headers.clone());
        }
        Some(headers)
    }
}

pub struct Repeats {
    block: Vec<u8>,
    state: Rc<Cell<State>>,
    /// A block for this stream or an earlier one holds trailers.
    newest_stream: u32,
}

impl Repeats {
    pub fn new<T>(cache: &HeaderCache<T>) -> Self {
        Self { block: Vec::new(), state: cache.state.clone(), newest_stream: 0 }
    }

    /// Whether the block is to be replaced. Any other must be shown to [`Repeats::saw`].
    pub fn recognise(&mut self, block: &[u8], stream: u32) -> bool {
        self.state.get() == State::Cached && self.block == block && self.opens(stream)
    }

    pub fn saw(&mut self, block: &[u8], stream: u32, changes_table: bool) {
        let is_request = self.opens(stream);
        if changes_table {
            self.state.set(State::None);
        } else if is_request && LENGTHS.contains(&block.len()) {
            block.clone_into(&mut self.block);
            self.state.set(State::Offered(stream));
        }
    }

    fn opens(&mut self, stream: u32) -> bool {
        let is_new = stream > self.newest_stream;
        self.newest_stream = self.newest_stream.max(stream);
        is_new
    }
}
