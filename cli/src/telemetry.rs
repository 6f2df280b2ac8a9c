//! OpenTelemetry's providers. The standard `OTEL_` variables turn on export; without them nothing leaves the process.

use std::{sync::mpsc, time::Duration};

use mayflow_protocol::{BoxError, Error, Result};
use opentelemetry::global;
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::{Resource, metrics::SdkMeterProvider, trace::SdkTracerProvider};

/// The longest that a dead collector can hold up the end of a process or an invocation.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone, Default)]
pub(crate) struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
    registry: prometheus::Registry,
}

impl Telemetry {
    /// A server also keeps its metrics for Prometheus. A fault costs only the telemetry.
    pub(crate) fn install(is_server: bool) -> Self {
        Self::try_install(is_server).unwrap_or_else(|error| {
            tracing::warn!("telemetry is off; check the OTEL_ variables: {error}");
            Self::default()
        })
    }

    fn try_install(is_server: bool) -> Result<Self, BoxError> {
        let mut telemetry = Self::default();
        let [has_traces, has_metrics] = ["TRACES", "METRICS"].map(is_exported);
        if !(is_server || has_traces || has_metrics) {
            return Ok(telemetry);
        }
        mayflow_io::process::install_tls();
        let resource =
            Resource::builder().with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or("mayflow".into())).build();
        if has_traces {
            let provider =
                SdkTracerProvider::builder().with_batch_exporter(SpanExporter::builder().with_http().build()?);
            global::set_tracer_provider(
                telemetry.traces.insert(provider.with_resource(resource.clone()).build()).clone(),
            );
        }
        let mut provider = SdkMeterProvider::builder().with_resource(resource);
        if has_metrics {
            provider = provider.with_periodic_exporter(MetricExporter::builder().with_http().build()?);
        }
        let reader = opentelemetry_prometheus::exporter().with_registry(telemetry.registry.clone()).build()?;
        global::set_meter_provider(telemetry.metrics.insert(provider.with_reader(reader).build()).clone());
        Ok(telemetry)
    }

    /// The metrics, as Prometheus scrapes them.
    pub(crate) fn prometheus(&self) -> Result<String> {
        prometheus::TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .map_err(|error| Error::other(error.to_string()))
    }

    /// Exports what is waiting, for a short time at most. It blocks.
    pub(crate) fn flush(&self) {
        let Self { traces, metrics, .. } = self.clone();
        let (done, ended) = mpsc::channel();
        if traces.is_none() && metrics.is_none() {
            return;
        }
        let flush = move || {
            done.send(
                traces
                    .iter()
                    .try_for_each(SdkTracerProvider::force_flush)
                    .and(metrics.iter().try_for_each(SdkMeterProvider::force_flush)),
            )
        };
        if std::thread::Builder::new().spawn(flush).is_err() || !matches!(ended.recv_timeout(FLUSH_TIMEOUT), Ok(Ok(())))
        {
            tracing::warn!("some telemetry was not exported: check that the collector is up");
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_exported(signal: &str) -> bool {
    let has_endpoint = variable("OTEL_EXPORTER_OTLP_ENDPOINT")
        .or(variable(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")))
        .is_some();
    let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    !is_disabled
        && variable(&format!("OTEL_{signal}_EXPORTER")).map_or(has_endpoint, |exporter| exporter.contains("otlp"))
}
