//! What a JobTracker that is a function does before it leads: it starts NATS if there are jobs, and stops it if not.
//!
//! Nothing here is locked. A stop that races a submit costs only time: whoever stops NATS looks for jobs again afterwards,
//! and if it dies first, the schedule wakes another.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use mayflow_io::{Clock, aws::ServiceState, bus::Bus, store::Store};
use mayflow_protocol::{
    Error, ErrorKind, Queue, Result,
    cluster::{JobTrackerFunction, Obstacle},
    time::millis,
};
use tokio::time::Instant;

use crate::retry;

/// A server that runs is reached within this time.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// How often a function that waits asks after the server, and tells clients.
const WAIT_INTERVAL: Duration = Duration::from_secs(3);
/// One that has not told them for this long is gone.
const WAITER_SILENCE: Duration = Duration::from_secs(10);
/// A function is billed while it waits, so it leaves the rest to a later one.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_WITH_A_START: Duration = Duration::from_secs(180);

/// A NATS server that can be switched on and off. A switch that failed may yet take effect.
#[async_trait]
pub trait NatsService: Send + Sync {
    /// How it is now.
    async fn state(&self) -> Result<ServiceState>;

    /// Has it start or stop, some time later.
    async fn set_wanted(&self, is_wanted: bool) -> Result<()>;
}

/// A server that runs only while there is work.
#[derive(Clone)]
pub struct OnDemand {
    /// Its switch.
    pub service: Arc<dyn NatsService>,
    /// How long it stays after the last JobTracker has led. None keeps it warm.
    pub idle_time: Option<Duration>,
}

/// One invocation of the JobTracker's function.
pub struct Wake {
    /// The cluster's store.
    pub store: Store,
    /// The time of day.
    pub clock: Clock,
    /// The function's name.
    pub name: String,
    /// None if somebody else keeps the server.
    pub nats: Option<OnDemand>,
}

impl Wake {
    /// Returns a bus that is connected, or none if there is nothing for this invocation to do. It ends within `life`.
    pub async fn run(&self, connect: impl Future<Output = Result<Bus>>, life: Duration) -> Result<Option<Bus>> {
        let patience = if self.nats.is_some() { PATIENCE_WITH_A_START } else { PATIENCE };
        let deadline = Instant::now() + patience.min(life.saturating_sub(WAIT_INTERVAL * 2));
        let has_work = self.has_jobs().await? || (self.rest().await? && self.has_jobs().await?);
        if !has_work {
            return Ok(None);
        }
        // Even if it answers: a server that has been told to stop does so for a while.
        let state = self.start_nats().await;
        let bus = connect.await?;
        if bus.await_connection(FIRST_WAIT).await {
            return Ok(Some(bus));
        }
        if self.is_another_waiting().await? {
            return Ok(None);
        }
        self.await_nats(&bus, state, deadline).await.map(|()| Some(bus))
    }

    /// Tells clients that the JobTracker is this function, and what has made it give up, if anything has.
    pub async fn declare(&self, failure: Option<&Error>) -> Result<()> {
        self.tell(failure.map(|error| Obstacle {
            is_awaited: false,
            cause: format!("{} failed, and tries again within a minute: {error}", self.name),
        }))
        .await
    }

    async fn has_jobs(&self) -> Result<bool> {
        Ok(!retry::while_unavailable(|| self.store.list_live(Queue::Cluster)).await?.is_empty())
    }

    /// Puts the server as it should be with no job. Returns whether that may have stopped it.
    async fn rest(&self) -> Result<bool> {
        let Some(OnDemand { service, idle_time }) = &self.nats else { return Ok(false) };
        let Some(idle_time) = idle_time else { return self.start_nats().await.map(|_| false) };
        if !service.state().await?.is_wanted {
            return Ok(false);
        }
        let led_ms = self.store.cluster(Queue::Cluster).await?.map_or(0, |cluster| cluster.updated_ms);
        if self.clock.now_ms() < led_ms.saturating_add(millis(*idle_time)) {
            return Ok(false);
        }
        tracing::info!("stopping NATS");
        if let Err(error) = service.set_wanted(false).await {
            tracing::warn!("NATS may go on until the next wake: {error}");
        }
        Ok(true)
    }

    /// Returns how the server was, if it is ours to start.
    async fn start_nats(&self) -> Result<Option<ServiceState>> {
        let Some(OnDemand { service, .. }) = &self.nats else { return Ok(None) };
        let state = service.state().await?;
        if !state.is_wanted {
            tracing::info!("starting NATS");
            service.set_wanted(true).await?;
        }
        Ok(Some(state))
    }

    /// A burst of submits wakes as many functions, and they would take the room that workers need.
    async fn is_another_waiting(&self) -> Result<bool> {
        let Some(JobTrackerFunction { updated_ms, obstacle: Some(obstacle), .. }) =
            self.store.job_tracker_function().await?
        else {
            return Ok(false);
        };
        Ok(obstacle.is_awaited && self.clock.now_ms().abs_diff(updated_ms) < millis(WAITER_SILENCE))
    }

    async fn await_nats(&self, bus: &Bus, mut state: Result<Option<ServiceState>>, deadline: Instant) -> Result<()> {
        loop {
            let cause = explain(&state, bus.fault());
            if Instant::now() >= deadline {
                return Err(Error::new(ErrorKind::Unavailable, cause));
            }
            self.tell(Some(Obstacle { is_awaited: true, cause })).await?;
            if bus.await_connection(WAIT_INTERVAL).await {
                return self.tell(None).await;
            }
            state = self.start_nats().await;
        }
    }

    async fn tell(&self, obstacle: Option<Obstacle>) -> Result<()> {
        let function = JobTrackerFunction { name: self.name.clone(), updated_ms: self.clock.now_ms(), obstacle };
        let file = self.store.layout.job_tracker_function();
        retry::while_unavailable(|| self.store.write(&file, &function)).await
    }
}

/// Why the bus is not connected.
fn explain(state: &Result<Option<ServiceState>>, fault: Option<String>) -> String {
    const STARTING: &str = "NATS is starting, which takes about a minute after an idle spell";
    match state {
        Err(error) => format!("NATS cannot be started: {error}"),
        Ok(Some(ServiceState { is_wanted: false, .. } | ServiceState { is_running: false, last_event: None, .. })) => {
            STARTING.to_owned()
        }
        Ok(Some(ServiceState { is_running: false, last_event: Some(event), .. })) => {
            format!("{STARTING}. ECS last said: {event}")
        }
        Ok(_) => format!(
            "the JobTracker cannot reach NATS ({}). If that lasts, check its URL, its secret and the function's network",
            fault.as_deref().unwrap_or("no answer")
        ),
    }
}
