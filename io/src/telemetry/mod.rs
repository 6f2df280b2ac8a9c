//! Spans and metrics, through OpenTelemetry's API. They do nothing unless the process has installed providers.

mod metrics;
mod spans;

pub use metrics::{Metrics, metrics};
pub use spans::{Span, current_span};

const SCOPE: &str = "mayflow";
