//! Spans, which are written once their times are known.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use mayflow_protocol::trace::TraceParent;
use opentelemetry::{
    Context, KeyValue,
    global::{self, BoxedSpan},
    trace::{Span as _, SpanContext, Status, TraceContextExt, TraceFlags, TraceState, Tracer},
};

use super::SCOPE;

/// The caller's active span, if it has one.
pub fn current_span() -> Option<TraceParent> {
    as_parent(Context::current().span().span_context())
}

fn as_parent(span: &SpanContext) -> Option<TraceParent> {
    span.is_valid().then(|| TraceParent {
        trace: u128::from_be_bytes(span.trace_id().to_bytes()),
        span: u64::from_be_bytes(span.span_id().to_bytes()),
        flags: span.trace_flags().to_u8(),
    })
}

/// A span that has started.
pub struct Span(BoxedSpan);

impl Span {
    /// Starts a span under `parent`; or, under the default, a new trace.
    pub fn start(parent: TraceParent, name: &'static str, start_ms: u64) -> Self {
        let flags = TraceFlags::new(parent.flags);
        let parent = SpanContext::new(parent.trace.into(), parent.span.into(), flags, true, TraceState::NONE);
        let context = if parent.is_valid() { Context::new().with_remote_span_context(parent) } else { Context::new() };
        let tracer = global::tracer(SCOPE);
        Self(tracer.span_builder(name).with_start_time(time(start_ms)).start_with_context(&tracer, &context))
    }

    /// Adds an attribute.
    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        if self.0.is_recording() {
            self.0.set_attribute(KeyValue::new(name, value.to_string()));
        }
        self
    }

    /// This span as a parent. If this process records none, an ID is made up, so that others still share one trace.
    pub fn id(&self) -> TraceParent {
        let made_up = || TraceParent { trace: fastrand::u128(1..), span: fastrand::u64(1..), flags: 1 };
        as_parent(self.0.span_context()).unwrap_or_else(made_up)
    }

    /// Ends it, as a failure if there is an `error`.
    pub fn end(mut self, end_ms: u64, error: Option<&str>) {
        if let Some(error) = error {
            self.0.set_status(Status::error(error.to_owned()));
        }
        self.0.end_with_timestamp(time(end_ms));
    }
}

fn time(time_ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms)
}
