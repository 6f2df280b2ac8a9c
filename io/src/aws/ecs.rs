//! ECS's calls, for a service that has one task or none.

use mayflow_protocol::{Error, Result, abridge};
use serde_json::json;

use super::{Api, Aws};

const TARGET: &str = "AmazonEC2ContainerServiceV20141113";

/// What ECS says of a service.
#[derive(Clone, Debug, Default)]
pub struct ServiceState {
    /// Whether it has been told to run.
    pub is_wanted: bool,
    /// Whether its task has started.
    pub is_running: bool,
    /// The last thing that happened to it, such as an image that could not be pulled.
    pub last_event: Option<String>,
}

impl Aws {
    /// `ecs:DescribeServices`.
    pub async fn describe_service(&self, arn: &str) -> Result<ServiceState> {
        let (api, cluster) = parse(arn)?;
        let failed = |error: Error| error.context(format_args!("cannot describe {arn}"));
        let request = json!({"cluster": cluster, "services": [arn]});
        let answer = self.call(api, &format!("{TARGET}.DescribeServices"), request).await.map_err(failed)?;
        let service = &answer["services"][0];
        if service["status"] != "ACTIVE" {
            return Err(failed(Error::invalid("it does not exist. Deploy again")));
        }
        Ok(ServiceState {
            is_wanted: service["desiredCount"] != 0,
            is_running: service["runningCount"] != 0,
            last_event: service["events"][0]["message"].as_str().map(|event| abridge(event, 400)),
        })
    }

    /// `ecs:UpdateService`.
    pub async fn set_service_wanted(&self, arn: &str, is_wanted: bool) -> Result<()> {
        let (api, cluster) = parse(arn)?;
        let request = json!({"cluster": cluster, "service": arn, "desiredCount": u32::from(is_wanted)});
        let answer = self.call(api, &format!("{TARGET}.UpdateService"), request).await;
        answer.map(drop).map_err(|error| error.context(format_args!("cannot update {arn}")))
    }
}

/// Also returns the service's cluster.
fn parse(arn: &str) -> Result<(Api<'_>, &str)> {
    let ecs = Api::of(arn).filter(|(api, _)| api.service == "ecs");
    let parsed = ecs.and_then(|(api, name)| Some((api, name.strip_prefix("service/")?.split_once('/')?.0)));
    parsed.ok_or_else(|| {
        Error::invalid(format!(
            "{arn:?} is no ECS service. Write it as arn:aws:ecs:REGION:ACCOUNT:service/CLUSTER/NAME"
        ))
    })
}
