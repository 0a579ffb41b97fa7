//! Spares h2 from decoding the same headers for every call, which is about a sixth of a call's cost.
//!
//! Unless it traces, Envoy sends one header block again and again. While HPACK's table stays as it is, equal bytes mean
//! equal headers. So once the connection has kept the headers of such a block, its repeats are replaced by
//! [`STAND_IN`]. h2 then cannot check a `content-length`, which nothing here relies on.
//!
//! h2 hands streams over in order, and blocks are replaced only after their model has been handed over. So a stand-in
//! always means the headers that the connection kept last, even if h2 has turned other streams away meanwhile.

use std::{cell::Cell, ops::RangeInclusive, rc::Rc};

/// `POST /` with no authority and no headers, from HPACK's static table. No gRPC client sends that, and one that
/// did would only repeat its own call.
pub const STAND_IN: &[u8] = &[0x83, 0x86, 0x84];

/// The lengths of the blocks whose place a stand-in and its padding can fill.
const LENGTHS: RangeInclusive<usize> = STAND_IN.len() + 1..=STAND_IN.len() + 256;

pub fn is_stand_in<B>(request: &http::Request<B>) -> bool {
    let uri = request.uri();
    request.headers().is_empty()
        && request.method() == http::Method::POST
        && uri.authority().is_none()
        && uri.path() == "/"
}

/// Shared by a connection and its filter.
#[derive(Clone, Default)]
pub struct Known(Rc<Cell<Model>>);

#[derive(Clone, Copy, Default, PartialEq)]
enum Model {
    #[default]
    None,
    /// The block of this stream may be repeated.
    Offered(u32),
    Kept,
}

impl Known {
    /// Whether stand-ins will mean the headers of this stream from now on. If so, the caller must keep them.
    pub fn adopt(&self, stream: u32) -> bool {
        let is_offered = self.0.get() == Model::Offered(stream);
        if is_offered {
            self.0.set(Model::Kept);
        }
        is_offered
    }
}

pub struct Repeats {
    model: Vec<u8>,
    known: Known,
    /// A block for this stream or an earlier one holds trailers.
    newest_stream: u32,
}

impl Repeats {
    pub fn new(known: Known) -> Self {
        Self { model: Vec::new(), known, newest_stream: 0 }
    }

    /// Whether the block is to be replaced. Any other must be shown to [`Repeats::saw`].
    pub fn recognise(&mut self, block: &[u8], stream: u32) -> bool {
        self.known.0.get() == Model::Kept && self.model == block && self.opens(stream)
    }

    pub fn saw(&mut self, block: &[u8], stream: u32, changes_table: bool) {
        let is_request = self.opens(stream);
        if changes_table {
            self.known.0.set(Model::None);
        } else if is_request && LENGTHS.contains(&block.len()) {
            block.clone_into(&mut self.model);
            self.known.0.set(Model::Offered(stream));
        }
    }

    fn opens(&mut self, stream: u32) -> bool {
        let is_new = stream > self.newest_stream;
        self.newest_stream = self.newest_stream.max(stream);
        is_new
    }
}
