//! A multipart upload that is being written.

use std::collections::VecDeque;

use async_trait::async_trait;
use mayflow_protocol::{Error, Result, file::PendingUpload};
use object_store::{aws::AmazonS3, multipart::MultipartStore};
use tokio_util::task::AbortOnDropHandle;

use super::S3;
use crate::{
    Meter,
    fs::{PART_BYTES, StagedUpload, UploadOptions},
};

const PARTS_IN_FLIGHT: usize = 3;
/// Larger parts than usual have fewer beside them in memory.
const LARGE_PARTS_IN_FLIGHT: usize = 2;
/// S3's own limit.
const MAX_PARTS: u64 = 10_000;
/// Some stores want all parts of one size, so those of a file of unknown size grow only past this many (39 GiB).
const FIXED_SIZE_PARTS: usize = 5_000;
/// They then double after each this many.
const PARTS_PER_DOUBLING: usize = 1_000;
const MOST_DOUBLINGS: usize = 5;

pub(super) struct MultipartUpload {
    s3: S3,
    /// It has the IDs of the parts that have arrived.
    pending: PendingUpload,
    final_size: Option<u64>,
    least_part_bytes: u64,
    in_flight: VecDeque<AbortOnDropHandle<Result<String>>>,
}

impl MultipartUpload {
    pub(super) fn new(s3: S3, pending: PendingUpload, options: &UploadOptions) -> Self {
        Self { s3, pending, final_size: options.size, least_part_bytes: options.part_bytes, in_flight: VecDeque::new() }
    }

    /// The number of the next part, from 0.
    fn next_part(&self) -> usize {
        self.pending.parts.len() + self.in_flight.len()
    }

    async fn await_oldest(&mut self) -> Result<()> {
        if let Some(part) = self.in_flight.pop_front() {
            let id = part.await.map_err(|error| Error::other(format!("an upload was cut short: {error}")))??;
            self.pending.parts.push(id);
        }
        Ok(())
    }
}

#[async_trait]
impl StagedUpload for MultipartUpload {
    fn pending(&self) -> &PendingUpload {
        &self.pending
    }

    fn part_bytes(&self) -> usize {
        if let Some(size) = self.final_size {
            return self.least_part_bytes.max(size.div_ceil(MAX_PARTS)) as usize;
        }
        let doublings = self.next_part().saturating_sub(FIXED_SIZE_PARTS).div_ceil(PARTS_PER_DOUBLING);
        self.least_part_bytes.max(PART_BYTES << doublings.min(MOST_DOUBLINGS)) as usize
    }

    async fn append(&mut self, part: Vec<u8>) -> Result<Vec<u8>> {
        let most_in_flight = if self.least_part_bytes > PART_BYTES { LARGE_PARTS_IN_FLIGHT } else { PARTS_IN_FLIGHT };
        if self.in_flight.len() == most_in_flight {
            self.await_oldest().await?;
        }
        let is_last = part.len() < self.part_bytes();
        self.pending.size += part.len() as u64;
        let index = self.next_part();
        let s3 = self.s3.clone();
        let file = self.pending.location.clone();
        let id = self.pending.id.clone();
        let send = async move {
            let put = async |bucket: AmazonS3, key| bucket.put_part(&key, &id, index, part.into()).await;
            Ok(s3.store("write", &file, put).await?.content_id)
        };
        self.in_flight.push_back(AbortOnDropHandle::new(tokio::spawn(Meter::current().measure(send))));
        Ok(Vec::with_capacity(if is_last { 0 } else { self.part_bytes() }))
    }

    async fn finish(mut self: Box<Self>, _sync: bool) -> Result<PendingUpload> {
        while !self.in_flight.is_empty() {
            self.await_oldest().await?;
        }
        Ok(self.pending)
    }
}
