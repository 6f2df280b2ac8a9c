//! A stand-in for Lambda: its Runtime API for one function, and the calls that a JobTracker makes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use mayflow_io::Clock;
use mayflow_protocol::time::millis;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{process::Process, sandbox::Sandbox};

/// What each function says that is invoked through it.
pub const FAILURE: &str = "cannot assume the role";

pub struct Lambda {
    address: String,
    /// How long the next invocation may run.
    pub life: Duration,
    /// Each is the life of an invocation.
    events: mpsc::Sender<Duration>,
    shared: Arc<Shared>,
}

struct Shared {
    events: tokio::sync::Mutex<mpsc::Receiver<Duration>>,
    /// Called when the function answers, which is when Lambda would freeze it.
    on_answer: Box<dyn Fn(&str) + Send + Sync>,
    concurrency: u32,
    invoked: Mutex<Vec<String>>,
}

impl Lambda {
    /// For an account that may run `concurrency` functions. `on_answer` gets `response` or `error`.
    pub fn start(sandbox: &Sandbox, concurrency: u32, on_answer: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let (events, receiver) = mpsc::channel(64);
        let shared = Arc::new(Shared {
            events: receiver.into(),
            on_answer: Box::new(on_answer),
            concurrency,
            invoked: Mutex::default(),
        });
        let routes = Router::new()
            .route("/2018-06-01/runtime/invocation/next", get(next))
            .route("/2018-06-01/runtime/invocation/{id}/{answer}", post(answer))
            .route("/2016-08-19/account-settings", get(account_settings))
            .route("/2015-03-31/functions/{name}/invocations", post(invoke))
            .with_state(shared.clone());
        let listener = sandbox.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        sandbox.runtime.spawn(axum::serve(listener, routes).into_future());
        Self { address, life: Duration::from_secs(300), events, shared }
    }

    /// Starts the function of `role`, under Lambda's filter, and gives it one event.
    pub fn run(&self, sandbox: &Sandbox, role: &str, variables: &[(&str, &str)]) -> Process {
        self.events.blocking_send(self.life).unwrap();
        let mut function = sandbox.restricted(&[]);
        function.env("AWS_ENDPOINT_URL", format!("http://{}", self.address)).envs(variables.iter().copied()).envs([
            ("AWS_LAMBDA_RUNTIME_API", self.address.as_str()),
            ("AWS_LAMBDA_FUNCTION_NAME", role),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1769"),
            ("MAYFLOW_ROLE", role),
        ]);
        sandbox.spawn(&mut function)
    }

    /// Gives the function more events, each of which it takes once it has answered the last.
    pub fn repeat(&self, events: usize) {
        (0..events).for_each(|_| self.events.blocking_send(self.life).unwrap());
    }

    /// The functions that have been invoked through it. None of them runs.
    pub fn invoked(&self) -> Vec<String> {
        self.shared.invoked.lock().unwrap().clone()
    }
}

async fn next(State(shared): State<Arc<Shared>>) -> ([(&'static str, String); 2], Json<Value>) {
    let life = shared.events.lock().await.recv().await.unwrap_or_default();
    let deadline_ms = Clock::system().now_ms() + millis(life);
    (
        [
            ("lambda-runtime-aws-request-id", "request".to_owned()),
            ("lambda-runtime-deadline-ms", deadline_ms.to_string()),
        ],
        Json(json!({})),
    )
}

async fn answer(State(shared): State<Arc<Shared>>, Path((_, answer)): Path<(String, String)>) -> StatusCode {
    (shared.on_answer)(&answer);
    StatusCode::ACCEPTED
}

async fn account_settings(State(shared): State<Arc<Shared>>) -> Json<Value> {
    Json(json!({"AccountLimit": {"UnreservedConcurrentExecutions": shared.concurrency}}))
}

/// A function that is waited for fails, and as on Lambda only a header shows it.
async fn invoke(State(shared): State<Arc<Shared>>, Path(name): Path<String>, headers: HeaderMap) -> Response {
    if headers["x-amz-invocation-type"] != "Event" {
        return ([("x-amz-function-error", "Unhandled")], Json(json!({"errorMessage": FAILURE}))).into_response();
    }
    shared.invoked.lock().unwrap().push(name);
    StatusCode::ACCEPTED.into_response()
}
