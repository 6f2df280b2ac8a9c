//! Spans, which are written once their times are known.

use std::{
    fmt,
    str::FromStr,
    time::{Duration, SystemTime},
};

use opentelemetry::{
    Context, KeyValue,
    global::{self, BoxedSpan},
    trace::{Span as _, SpanContext, Status, TraceContextExt, TraceFlags, TraceState, Tracer},
};

use super::SCOPE;
use crate::Error;

/// A span that others hang from, written as W3C's `traceparent`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceParent {
    trace: u128,
    span: u64,
    flags: u8,
}

impl TraceParent {
    fn of(span: &SpanContext) -> Option<Self> {
        let (trace, id) = (span.trace_id().to_bytes(), span.span_id().to_bytes());
        let flags = span.trace_flags().to_u8();
        span.is_valid().then(|| Self { trace: u128::from_be_bytes(trace), span: u64::from_be_bytes(id), flags })
    }

    /// The caller's active span, if it has one.
    pub fn current() -> Option<Self> {
        Self::of(Context::current().span().span_context())
    }

    /// The trace's ID, for logs.
    pub fn trace_id(self) -> String {
        format!("{:032x}", self.trace)
    }

    /// Starts a span under this one; or, under the default, a new trace.
    pub fn start(self, name: &'static str, start_ms: u64) -> Span {
        let flags = TraceFlags::new(self.flags);
        let parent = SpanContext::new(self.trace.into(), self.span.into(), flags, true, TraceState::NONE);
        let context = if parent.is_valid() { Context::new().with_remote_span_context(parent) } else { Context::new() };
        let tracer = global::tracer(SCOPE);
        Span(tracer.span_builder(name).with_start_time(time(start_ms)).start_with_context(&tracer, &context))
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }
}

impl FromStr for TraceParent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || match text.trim().split('-').collect::<Vec<_>>()[..] {
            [_, trace, span, flags, ..] if (trace.len(), span.len()) == (32, 16) => Some(Self {
                trace: u128::from_str_radix(trace, 16).ok()?,
                span: u64::from_str_radix(span, 16).ok()?,
                flags: u8::from_str_radix(flags, 16).ok()?,
            }),
            _ => None,
        };
        parse().ok_or_else(|| Error::invalid(format!("{text:?} is not a traceparent: 00-<32 digits>-<16 digits>-01")))
    }
}

crate::serde_as_text!(TraceParent);

/// A span that has started.
pub struct Span(BoxedSpan);

impl Span {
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
        TraceParent::of(self.0.span_context()).unwrap_or_else(made_up)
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
