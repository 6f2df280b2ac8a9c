//! Which listed objects are archived. `object_store` drops a listing's storage classes, but keeps its ETags.

use bytes::Bytes;

/// These two cannot be read until they are restored. The others can, `GLACIER_IR` too.
const CLASSES: [&str; 2] = [">GLACIER</StorageClass>", ">DEEP_ARCHIVE</StorageClass>"];
const ETAG_START: &str = "<ETag>";
/// No ETag starts so.
const FLAG: &str = "archived:";

/// Flags the ETag of each archived object in the body of a listing. No key can hold these tags unescaped.
pub(super) fn flag_in_listing(body: Bytes) -> Bytes {
    let is_archived = |xml: &str| CLASSES.iter().any(|class| xml.contains(class));
    let Some(xml) = str::from_utf8(&body).ok().filter(|xml| is_archived(xml)) else { return body };
    let flagged = |object: &str| match is_archived(object) {
        true => object.replacen(ETAG_START, &format!("{ETAG_START}{FLAG}"), 1),
        false => object.to_owned(),
    };
    xml.split_inclusive("</Contents>").map(flagged).collect::<String>().into()
}

/// The true ETag of a listed object, if it was flagged.
pub(super) fn unflag(etag: &str) -> Option<&str> {
    etag.strip_prefix(FLAG)
}
