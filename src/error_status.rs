//! The kinds of error that a caller can get, as gRPC and HTTP each say them.

use http::StatusCode;
use tonic::Code;

pub struct ErrorStatus {
    pub grpc: Code,
    pub grpc_name: &'static str,
    pub http: StatusCode,
}

impl ErrorStatus {
    pub const INVALID: Self = Self::new(Code::InvalidArgument, "INVALID_ARGUMENT", StatusCode::BAD_REQUEST);
    pub const TOO_LARGE: Self = Self::new(Code::ResourceExhausted, "RESOURCE_EXHAUSTED", StatusCode::PAYLOAD_TOO_LARGE);
    pub const TOO_SLOW: Self = Self::new(Code::DeadlineExceeded, "DEADLINE_EXCEEDED", StatusCode::REQUEST_TIMEOUT);
    pub const UNAVAILABLE: Self = Self::new(Code::Unavailable, "UNAVAILABLE", StatusCode::SERVICE_UNAVAILABLE);

    const fn new(grpc: Code, grpc_name: &'static str, http: StatusCode) -> Self {
        Self { grpc, grpc_name, http }
    }
}
