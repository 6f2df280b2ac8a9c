//! Retrying store calls that are safe to repeat.

use std::{sync::OnceLock, time::Duration};

use futures::TryFutureExt;
use mayflow_protocol::{Error, ErrorKind, Result};

/// With the delays below, about fifteen seconds beyond the calls themselves.
const TRIES: u32 = 12;
const FIRST_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(2);

/// Repeats `call` while the store is unavailable.
pub(crate) async fn while_unavailable<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    on(&[ErrorKind::Unavailable], call).await
}

/// Repeats `call` while it fails with one of `kinds`, a bounded number of times.
pub(crate) async fn on<T, F: Future<Output = Result<T>>>(kinds: &[ErrorKind], call: impl Fn() -> F) -> Result<T> {
    let mut delay = FIRST_DELAY;
    for _ in 1..TRIES {
        match call().await {
            Err(error) if kinds.contains(&error.kind()) => tracing::warn!("will retry: {error}"),
            done => return done,
        }
        tokio::time::sleep(delay).await;
        delay = MAX_DELAY.min(delay * 2);
    }
    call().await
}

/// As [`while_unavailable`], but a later error does not hide an outage, in which a write may have been left on its way.
pub(crate) async fn keeping_doubt<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let outage = OnceLock::new();
    let note = |error: &Error| {
        if error.kind() == ErrorKind::Unavailable {
            outage.get_or_init(|| error.clone());
        }
    };
    let result = while_unavailable(|| call().inspect_err(note)).await;
    result.map_err(|error| outage.into_inner().unwrap_or(error))
}

/// Logs any error but an outage, which is worth waiting out.
pub(crate) fn unless_refused(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != ErrorKind::Unavailable => {
            tracing::warn!("could not tidy up: {error}");
            Ok(())
        }
        result => result,
    }
}
