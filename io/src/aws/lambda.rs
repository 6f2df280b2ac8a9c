//! Lambda's calls.

use bytes::Bytes;
use mayflow_protocol::{BoxError, Error, Result, abridge};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Api, Aws};

impl Aws {
    /// `lambda:InvokeFunction`, without waiting for the function.
    pub async fn invoke(&self, function: &str, event: impl Serialize) -> Result<()> {
        self.send_invoke(function, "Event", json!(event)).await.map(drop)
    }

    /// `lambda:InvokeFunction`, which fails if the function does.
    pub async fn invoke_and_wait(&self, function: &str, event: impl Serialize) -> Result<()> {
        let answer = self.send_invoke(function, "RequestResponse", json!(event)).await?;
        // The status is 200 all the same.
        if !answer.headers().contains_key("x-amz-function-error") {
            return Ok(());
        }
        let failure: Value = serde_json::from_slice(answer.body()).map_err(BoxError::from)?;
        let said = failure["errorMessage"].as_str().unwrap_or("it does not say why");
        Err(Error::other(format!("{function} fails: {}", abridge(said, 1000))))
    }

    /// `lambda:GetAccountSettings`: how many functions that have reserved nothing may run at once, all together.
    pub async fn unreserved_concurrency(&self) -> Result<u32> {
        let request = http::Request::get(self.url(self.lambda(), "/2016-08-19/account-settings"));
        let answer = self.send(self.lambda(), request, String::new()).await?;
        let settings: Value = serde_json::from_slice(answer.body()).map_err(BoxError::from)?;
        let limit = settings["AccountLimit"]["UnreservedConcurrentExecutions"].as_u64();
        limit.and_then(|limit| limit.try_into().ok()).ok_or_else(|| Error::other("the answer names no limit"))
    }

    async fn send_invoke(&self, function: &str, kind: &str, event: Value) -> Result<http::Response<Bytes>> {
        if !function.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(Error::invalid(format!("{function:?} is not a function's name. Give the name, not the ARN")));
        }
        let path = format!("/2015-03-31/functions/{function}/invocations");
        let request = http::Request::post(self.url(self.lambda(), &path)).header("x-amz-invocation-type", kind);
        let answer = self.send(self.lambda(), request, event.to_string()).await;
        answer.map_err(|error| error.context(format_args!("cannot invoke {function}")))
    }

    fn lambda(&self) -> Api<'_> {
        Api { service: "lambda", region: &self.credentials.region }
    }
}
