//! What a job's usage costs.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    settings::{self, Settings},
    usage::{RequestKind, Usage},
};

/// The memory at which Lambda gives one core. A slot that is not on Lambda is priced as this much.
pub const MB_PER_CORE: u32 = 1769;
/// What a job has used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Receipt {
    /// The memory of each attempt's slot, times how long it ran.
    pub gb_seconds: f64,
    /// Requests to S3, by kind: `GET`, `HEAD`, `PUT`, `POST`, `LIST` and `DELETE`.
    pub requests: BTreeMap<String, u64>,
    /// Their cost at the job's prices, in US dollars.
    #[serde(deserialize_with = "dollars")]
    pub usd: f64,
}

/// JSON has no infinity, so release 1 stored a cost that overflowed as null.
fn dollars<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::MAX))
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = list_requests(self).unwrap_or_else(|| "no S3 requests".to_owned());
        write!(f, "${:.6} for {:.2} GB-seconds and {requests}", self.usd, self.gb_seconds)
    }
}

/// Such as `9 GET, 2 PUT`, if there are any.
pub fn list_requests(receipt: &Receipt) -> Option<String> {
    let used = receipt.requests.iter().filter(|(_, count)| **count > 0);
    Some(used.map(|(kind, count)| format!("{count} {kind}")).collect::<Vec<_>>().join(", "))
        .filter(|list| !list.is_empty())
}

impl Usage {
    /// The cost at the prices in `settings`. S3 charges nothing to delete.
    pub fn usd(&self, settings: &Settings) -> f64 {
        let price = |setting| settings.get::<f64>(setting);
        let of_thousand = |kind| match kind {
            RequestKind::Get | RequestKind::Head => price(&settings::PRICE_READS),
            RequestKind::Put | RequestKind::Post | RequestKind::List => price(&settings::PRICE_WRITES),
            RequestKind::Delete => 0.0,
        };
        let requests = self.requests().map(|(kind, count)| count as f64 / 1000.0 * of_thousand(kind));
        let usd = self.gb_seconds() * price(&settings::PRICE_GB_SECOND) + requests.sum::<f64>();
        usd.min(f64::MAX)
    }

    /// The same, for people.
    pub fn receipt(&self, settings: &Settings) -> Receipt {
        let mut receipt = Receipt::default();
        self.add_to(&mut receipt, settings);
        receipt
    }

    /// Adds it to a receipt that has the same prices.
    pub fn add_to(&self, receipt: &mut Receipt, settings: &Settings) {
        receipt.gb_seconds += self.gb_seconds();
        receipt.usd = f64::MAX.min(receipt.usd + self.usd(settings));
        for (kind, count) in self.requests() {
            *receipt.requests.entry(kind.name().to_owned()).or_default() += count;
        }
    }

    fn gb_seconds(&self) -> f64 {
        self.mb_ms as f64 / 1024.0 / 1000.0
    }
}

#[cfg(test)]
mod tests {
    use super::{RequestKind::*, *};

    #[test]
    fn list_prices_apply_unless_overridden() {
        let mut usage = Usage::of(&[(Get, 9000), (Head, 1000), (List, 1000), (Delete, 7)]);
        usage.mb_ms = 1024 * 60_000;
        let mut settings = Settings::default();
        assert_eq!(
            usage.receipt(&settings).to_string(),
            "$0.010000 for 60.00 GB-seconds and 7 DELETE, 9000 GET, 1000 HEAD, 1000 LIST"
        );
        settings.set("mayflow.price.gb.second", "1").unwrap();
        assert_eq!(format!("{:.3}", usage.usd(&settings)), "60.009");
    }

    #[test]
    fn a_cost_that_overflows_is_stored_and_read() {
        let mut usage = Usage::default();
        usage.mb_ms = 1 << 40;
        let settings = Settings::default().with("mayflow.price.gb.second", "1e308").unwrap();
        let mut receipt = usage.receipt(&settings);
        usage.add_to(&mut receipt, &settings);
        assert_eq!(receipt.usd, f64::MAX);
        let stored: Receipt = serde_json::from_str(r#"{"gb_seconds":2.0,"requests":{},"usd":null}"#).unwrap();
        assert_eq!(stored.usd, f64::MAX);
    }
}
