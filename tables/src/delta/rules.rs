//! What a table asks of its writers. It is refused only for a rule that it has, and not for one that it merely may have.

use mayflow_protocol::Result;
use serde_json::Value;

use super::{Delta, schema::fields_in};
use crate::layout::unkept;

const WRITER_VERSION: u64 = 7;
/// Those that a commit keeps, or whose use is looked for.
const KNOWN_FEATURES: [&str; 19] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "clustering",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "inCommitTimestamp",
    "invariants",
    "rowTracking",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
];
/// How a key in a column's metadata starts, and what that means.
const COLUMN_RULES: [(&str, &str); 3] = [
    ("delta.invariants", "an invariant on"),
    ("delta.generationExpression", "the generated column"),
    ("delta.identity.", "the identity column"),
];

impl Delta {
    pub(super) fn check_rules(&self, replaces_rows: bool) -> Result<()> {
        let version = self.protocol["minWriterVersion"].as_u64().filter(|version| *version > WRITER_VERSION);
        let mut features = self.protocol["writerFeatures"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut settings = self.metadata["configuration"].as_object().into_iter().flatten();
        let rules = [
            version.map(|version| format!("the writer version {version}")),
            features.find(|name| !KNOWN_FEATURES.contains(name)).map(|name| format!("the feature {name}")),
            settings
                .find_map(|(key, _)| Some(format!("the check constraint {}", key.strip_prefix("delta.constraints.")?))),
            rule_in(&self.schema),
            (replaces_rows && self.is_set("delta.appendOnly")).then(|| "the rule that it is only appended to".into()),
        ];
        rules.into_iter().flatten().next().map_or(Ok(()), |rule| Err(unkept(rule)))
    }

    pub(super) fn is_set(&self, name: &str) -> bool {
        self.setting(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

fn rule_in(kind: &Value) -> Option<String> {
    let of_field = |field: &Value| {
        let keys = || field["metadata"].as_object().into_iter().flatten().map(|(key, _)| key);
        let own = COLUMN_RULES.iter().find(|(start, _)| keys().any(|key| key.starts_with(start)));
        // Spark keeps the length of such a column here, and checks it as it writes.
        let length =
            field["metadata"]["__CHAR_VARCHAR_TYPE_STRING"].as_str().map(|kind| format!("the limit {kind} on"));
        let own = own.map(|(_, rule)| (*rule).to_owned()).or(length);
        own.map(|rule| format!("{rule} {}", field["name"])).or_else(|| rule_in(&field["type"]))
    };
    let variant = (kind == "variant").then(|| "the type variant".to_owned());
    let mut parts = ["elementType", "keyType", "valueType"].into_iter().filter_map(|key| kind.get(key));
    variant.or_else(|| fields_in(kind).iter().find_map(of_field)).or_else(|| parts.find_map(rule_in))
}
