//! The role that tasks run as, in place of their worker's.

use std::time::Duration;

use mayflow_io::aws::Aws;
use mayflow_protocol::Result;
use tokio::{sync::Mutex, time::Instant};

/// Keys last an hour, and an attempt must start with most of that left. So neither keys nor a child are reused for longer.
pub(crate) const REUSE_KEYS_FOR: Duration = Duration::from_secs(300);

/// Keys, as environment variables.
pub(crate) type Variables = Vec<(&'static str, String)>;

/// A role, and its latest keys.
pub struct TaskRole {
    aws: Aws,
    arn: String,
    keys: Mutex<Keys>,
}

struct Keys {
    variables: Variables,
    fetched: Instant,
}

impl TaskRole {
    /// Assumes the role now, so that a worker which may not fails before it takes anyone's task.
    pub async fn assume(arn: &str) -> Result<Self> {
        let aws = Aws::load().await?;
        let keys = Keys::fetch(&aws, arn).await?;
        Ok(Self { aws, arn: arn.to_owned(), keys: Mutex::new(keys) })
    }

    pub(crate) async fn variables(&self) -> Result<Variables> {
        let mut keys = self.keys.lock().await;
        if keys.fetched.elapsed() > REUSE_KEYS_FOR {
            *keys = Keys::fetch(&self.aws, &self.arn).await?;
        }
        Ok(keys.variables.clone())
    }
}

impl Keys {
    async fn fetch(aws: &Aws, arn: &str) -> Result<Self> {
        Ok(Self { variables: aws.assume_role(arn).await?, fetched: Instant::now() })
    }
}
