//! Running a library that blocks, on a thread of its own, while its requests are made by the caller.
//!
//! They are then counted as the caller's, and end when it is dropped.

use std::time::Duration;

use futures::future::BoxFuture;
use mayflow_protocol::{Error, Result};
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender, error::TryRecvError, unbounded_channel},
        oneshot,
    },
};

/// The libraries recurse over schemas and predicates.
const STACK_BYTES: usize = 32 << 20;
const GLANCE: Duration = Duration::from_micros(50);

type Request = BoxFuture<'static, ()>;

/// The thread's way to its caller. It has at most one request under way.
#[derive(Clone)]
pub(crate) struct Caller(UnboundedSender<Request>);

impl Caller {
    pub(crate) fn wait<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let given_up = || Error::other("the work on the table was given up");
        self.0.send(Box::pin(async move { drop(reply.send(request.await)) })).map_err(|_| given_up())?;
        answer.blocking_recv().map_err(|_| given_up())?
    }
}

/// The result of `work` must not hold its `Caller`.
pub(crate) async fn aside<T: Send + 'static>(work: impl FnOnce(Caller) -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, mut requests) = unbounded_channel();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || work(Caller(sender)));
    let thread = thread.map_err(|error| Error::io("start a thread", &error))?;
    while let Some(request) = next(&mut requests).await {
        request.await;
    }
    thread.join().map_err(|_| Error::invalid("its log holds what cannot be read. Repair the table"))?
}

/// A runtime of one thread stands still meanwhile. One on virtual time would otherwise run ahead of the work.
async fn next(requests: &mut UnboundedReceiver<Request>) -> Option<Request> {
    while Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        match requests.try_recv() {
            Err(TryRecvError::Empty) => std::thread::sleep(GLANCE),
            request => return request.ok(),
        }
    }
    requests.recv().await
}
