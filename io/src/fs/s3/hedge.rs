//! Sends a read again when it is far slower than others of its size. One slow request would hold up its whole task.

use std::{pin::pin, sync::Mutex, time::Duration};

use mayflow_protocol::lock;
use tokio::time::{Instant, timeout};

const SLOW_FACTOR: u32 = 4;
const MIN_WAIT: Duration = Duration::from_millis(100);
/// The wait while nothing is known of a size.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// Each read earns one credit and a hedge spends this many, so a store that is slow for everyone gets 4% more load.
const HEDGE_COST: u32 = 25;
const MAX_CREDITS: u32 = 4 * HEDGE_COST;

#[derive(Default)]
pub(super) struct Hedger(Mutex<State>);

#[derive(Default)]
struct State {
    /// A moving mean for reads under 64 KiB, under 1 MiB, and larger.
    usual: [Option<Duration>; 3],
    /// Credits that are spent and not yet earned back.
    debt: u32,
}

impl Hedger {
    /// Returns the first answer of one or two calls of `read`.
    pub(super) async fn run<F: Future>(&self, bytes: u64, read: impl Fn() -> F) -> F::Output {
        let class = usize::from(bytes >= 64 << 10) + usize::from(bytes >= 1 << 20);
        let wait = lock(&self.0).usual[class].map_or(FIRST_WAIT, |usual| MIN_WAIT.max(usual * SLOW_FACTOR));
        let started = Instant::now();
        let mut first = pin!(read());
        let answer = match timeout(wait, &mut first).await {
            Ok(answer) => answer,
            Err(_) if self.spend() => tokio::select! {
                answer = first => answer,
                answer = read() => answer,
            },
            Err(_) => first.await,
        };
        let mut state = lock(&self.0);
        let took = started.elapsed();
        state.usual[class] = Some(state.usual[class].map_or(took, |usual| (usual * 7 + took) / 8));
        state.debt = state.debt.saturating_sub(1);
        answer
    }

    fn spend(&self) -> bool {
        let debt = &mut lock(&self.0).debt;
        let affordable = *debt + HEDGE_COST <= MAX_CREDITS;
        *debt += if affordable { HEDGE_COST } else { 0 };
        affordable
    }
}
